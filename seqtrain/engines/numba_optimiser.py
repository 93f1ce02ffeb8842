"""AdamW and SGD with momentum, each one pass over a flat array of weights."""

import math
from collections.abc import Callable

import numpy as np

from seqtrain.engines.settings import ADAM_EPSILON, GRADIENT_OFFSET, OptimiserSettings
from seqtrain.kernels.jit import loop_kernel
from seqtrain.kernels.scalar import f32
from seqtrain.runtime.threads import Team
from seqtrain.util.arrays import Floats


class NumbaOptimiser:
    def __init__(self, settings: OptimiserSettings, weights: Floats, team: Team | None = None) -> None:
        self.moments = {name: np.zeros_like(weights) for name in settings.moments}
        self.steps = 0
        self._settings = settings
        self._weights = weights
        self._team = team or Team(1)

    def update(self, gradient: Floats, frames: int, progress: float) -> bool:
        """Step along `gradient`, a sum over `frames`. If it is not finite, change nothing and return False."""
        settings = self._settings
        with np.errstate(all="ignore"):
            norm = math.sqrt(np.dot(gradient, gradient))
        if not math.isfinite(norm):
            return False
        self.steps += 1
        scale = settings.gradient_scale(norm, frames)
        rate = settings.rate_at(progress)
        shrink = 1 - rate * settings.weight_decay
        if settings.name == "adam":
            step = rate / (1 - settings.momentum**self.steps)
            unbias = (1 - settings.beta2**self.steps) ** -0.5
            self._apply(_adam, gradient, scale, settings.momentum, settings.beta2, unbias, step, shrink)
        else:
            self._apply(_sgd, gradient, scale, settings.momentum, rate, shrink)
        return True

    def _apply(self, kernel: Callable[..., None], gradient: Floats, *factors: float) -> None:
        arrays = self._weights, gradient, *self.moments.values()

        def on_part(part: slice) -> None:
            kernel(*(array[part] for array in arrays), *map(f32, factors))

        self._team.on_parts(on_part, len(gradient))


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
        g = scale * gradient[i] + f32(GRADIENT_OFFSET)
        mean[i] += (f32(1) - beta1) * (g - mean[i])
        square[i] += (f32(1) - beta2) * (g * g - square[i])
        weights[i] = shrink * weights[i] - step * mean[i] / (np.sqrt(square[i]) * unbias + f32(ADAM_EPSILON))
