"""AdamW and SGD with momentum, each one pass over a flat array of weights."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from seqtrain.engines.settings import ADAM_EPSILON, ALL_ALIKE, GRADIENT_OFFSET, OptimiserSettings, ParameterGroup
from seqtrain.kernels.jit import loop_kernel
from seqtrain.kernels.scalar import f32
from seqtrain.runtime.threads import Team
from seqtrain.util.arrays import Floats


class NumbaOptimiser:
    def __init__(
        self,
        settings: OptimiserSettings,
        weights: Floats,
        team: Team | None = None,
        groups: Sequence[ParameterGroup] = ALL_ALIKE,
    ) -> None:
        self.moments = {name: np.zeros_like(weights) for name in settings.moments}
        self.steps = 0
        self._settings = settings
        self._weights = weights
        self._team = team or Team(1)
        self._groups = groups

    def update(self, gradient: Floats, frames: int, progress: float) -> bool:
        """Step along `gradient`, a sum over `frames`. If it is not finite, change nothing and return False."""
        learning = [group for group in self._groups if group.first_step <= self.steps]
        with np.errstate(all="ignore"):
            norm = math.sqrt(sum(np.dot(gradient[group.part], gradient[group.part]) for group in learning))
        if not math.isfinite(norm):
            return False
        self.steps += 1
        scale = self._settings.gradient_scale(norm, frames)
        for group in learning:
            self._update_group(group, gradient, scale, self._settings.rate_at(progress) * group.rate_factor)
        return True

    def _update_group(self, group: ParameterGroup, gradient: Floats, scale: float, rate: float) -> None:
        settings = self._settings
        arrays = [array[group.part] for array in (self._weights, gradient, *self.moments.values())]
        shrink = 1 - rate * settings.weight_decay
        if settings.name == "adam":
            steps = self.steps - group.first_step
            step = rate / (1 - settings.momentum**steps)
            unbias = (1 - settings.beta2**steps) ** -0.5
            self._apply(_adam, arrays, scale, settings.momentum, settings.beta2, unbias, step, shrink)
        else:
            self._apply(_sgd, arrays, scale, settings.momentum, rate, shrink)

    def _apply(self, kernel: Callable[..., None], arrays: Sequence[Floats], *factors: float) -> None:
        def on_part(part: slice) -> None:
            kernel(*(array[part] for array in arrays), *map(f32, factors))

        self._team.on_parts(on_part, len(arrays[0]))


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
