"""Updates of one flat array of weights, and the learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from seqtrain.kernels.jit import loop_kernel
from seqtrain.kernels.scalar import f32
from seqtrain.runtime.threads import Team
from seqtrain.util.arrays import Floats
from seqtrain.util.settings import BelowOne, NonNegative, Positive, Settings, Share

_ADAM_EPSILON = 1e-8


class OptimiserSettings(Settings, frozen=True):
    name: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 2e-3
    momentum: BelowOne = 0.9  # Adam's beta 1 too
    beta2: BelowOne = 0.99
    weight_decay: NonNegative = 0.01  # apart from the gradient, as in AdamW
    clip: NonNegative = 1.0  # the largest norm of the gradient per frame; 0 for no limit
    warmup: Share = 0.1  # of the run
    decay: Literal["cosine", "linear", "none"] = "cosine"
    final_share: Share = 0.01  # of the learning rate, at the end of the decay

    def rate_at(self, progress: float) -> float:
        """`progress` runs from 0 to 1 over the run."""
        if progress < self.warmup:
            return self.learning_rate * progress / self.warmup
        left = (1 - progress) / (1 - self.warmup) if self.warmup < 1 else 1.0
        height = {"cosine": math.sin(left * math.pi / 2) ** 2, "linear": left, "none": 1.0}[self.decay]
        return self.learning_rate * (self.final_share + (1 - self.final_share) * height)


class Optimiser:
    def __init__(self, settings: OptimiserSettings, weights: Floats, team: Team | None = None) -> None:
        self._settings = settings
        self._weights = weights
        self._team = team or Team(1)
        self.steps = 0
        self.moments = {name: np.zeros_like(weights) for name in ("mean", "square")[: 1 + (settings.name == "adam")]}

    def update(self, gradient: Floats, frames: int, progress: float) -> bool:
        """Step along `gradient`, a sum over `frames`. If it is not finite, change nothing and return False."""
        settings = self._settings
        with np.errstate(all="ignore"):
            norm = math.sqrt(np.dot(gradient, gradient)) / frames
        if not math.isfinite(norm):
            return False
        scale = (settings.clip / norm if norm > settings.clip > 0 else 1) / frames
        rate = settings.rate_at(progress)
        shrink = 1 - rate * settings.weight_decay
        self.steps += 1
        step = rate / (1 - settings.momentum**self.steps)
        unbias = (1 - settings.beta2**self.steps) ** -0.5
        kernel: Callable[..., None] = _adam if settings.name == "adam" else _sgd
        middle = (settings.beta2, unbias, step) if settings.name == "adam" else (rate,)
        arrays = self._weights, gradient, *self.moments.values()
        factors = [f32(each) for each in (scale, settings.momentum, *middle, shrink)]
        self._team.on_parts(lambda part: kernel(*(each[part] for each in arrays), *factors), len(gradient))
        return True


@loop_kernel
def _sgd(
    weights: Floats, gradient: Floats, velocity: Floats, scale: f32, momentum: f32, rate: f32, shrink: f32
) -> None:
    for i in range(len(weights)):
        velocity[i] = momentum * velocity[i] + scale * gradient[i]
        weights[i] = shrink * weights[i] - rate * velocity[i]


@loop_kernel
def _adam(
    weights: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    scale: f32,
    beta1: f32,
    beta2: f32,
    unbias: f32,
    step: f32,
    shrink: f32,
) -> None:
    for i in range(len(weights)):
        g = scale * gradient[i] + f32(1e-16)  # or a dead unit's moments would decay into slow subnormal numbers
        mean[i] += (f32(1) - beta1) * (g - mean[i])
        square[i] += (f32(1) - beta2) * (g * g - square[i])
        weights[i] = shrink * weights[i] - step * mean[i] / (np.sqrt(square[i]) * unbias + f32(_ADAM_EPSILON))
