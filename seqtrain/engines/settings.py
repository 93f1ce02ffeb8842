"""What an engine needs to know: how to lay out a window, and how to update."""

import math
from dataclasses import dataclass
from typing import Literal

from seqtrain.util.settings import BelowOne, NonNegative, Positive, Settings, Share

ADAM_EPSILON = 1e-8
GRADIENT_OFFSET = 1e-16  # on a CPU; or a dead unit's moments would decay into slow subnormal numbers


class OptimiserSettings(Settings, frozen=True):
    """The TOML table `[optimiser]`."""

    name: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 2e-3
    momentum: BelowOne = 0.9  # Adam's beta 1 too
    beta2: BelowOne = 0.99
    weight_decay: NonNegative = 0.01  # apart from the gradient, as in AdamW, and for SGD too
    clip: NonNegative = 1.0  # the largest norm of the gradient per frame; 0 for no limit
    warmup: Share = 0.1  # of the run
    decay: Literal["cosine", "linear", "none"] = "cosine"
    final_share: Share = 0.01  # of the learning rate, at the end of the decay

    @property
    def moments(self) -> tuple[str, ...]:
        """The names of the optimiser's arrays in a checkpoint. SGD's `mean` is its velocity."""
        return ("mean", "square") if self.name == "adam" else ("mean",)

    def rate_at(self, progress: float) -> float:
        """Compute the learning rate. `progress` runs from 0 to 1 over the run."""
        if progress < self.warmup:
            return self.learning_rate * progress / self.warmup
        left = (1 - progress) / (1 - self.warmup) if self.warmup < 1 else 1.0
        height = {"cosine": math.sin(left * math.pi / 2) ** 2, "linear": left, "none": 1.0}[self.decay]
        return self.learning_rate * (self.final_share + (1 - self.final_share) * height)

    def gradient_scale(self, norm: float, frames: int) -> float:
        """Compute the factor that turns a gradient of this norm, summed over `frames`, into a clipped one per frame."""
        norm_per_frame = norm / frames
        clipping = self.clip / norm_per_frame if norm_per_frame > self.clip > 0 else 1
        return clipping / frames


@dataclass(frozen=True)
class ParameterGroup:
    """A stretch of the flat weights that learns in one way."""

    start: int = 0
    stop: int | None = None
    first_step: float = 0  # it is frozen until so many updates have been made
    rate_factor: float = 1.0

    @property
    def part(self) -> slice:
        return slice(self.start, self.stop)


ALL_ALIKE = (ParameterGroup(),)


@dataclass(frozen=True)
class EngineSettings:
    """The sizes are for this rank's share of a window."""

    optimiser: OptimiserSettings
    utterances: int  # the most in a share
    streams: int
    chunk_frames: int
    tape_bytes: int  # activations up to this size are kept for the backward pass
    updates_by_chunk: bool = False
    threads: int = 1
    groups: tuple[ParameterGroup, ...] = ALL_ALIKE
    ranks_sharing: int = 1  # a window
