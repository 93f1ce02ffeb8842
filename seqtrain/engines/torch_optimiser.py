"""The updates of `numba_optimiser.py` by `torch.optim`, on one flat tensor of weights that stays on its device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from seqtrain.engines.settings import ADAM_EPSILON, GRADIENT_OFFSET, OptimiserSettings, ParameterGroup


class TorchOptimiser:
    def __init__(
        self, settings: OptimiserSettings, weights: Tensor, gradient: Tensor, groups: Sequence[ParameterGroup]
    ) -> None:
        self.moments = {name: torch.zeros_like(weights) for name in settings.moments}
        self.steps = 0
        self._settings = settings
        self._gradient = gradient
        self._by_group = {group: self._optimiser_of(weights, group.part) for group in groups}

    @property
    def frozen_parts(self) -> list[slice]:
        """The stretches of the weights that the next update leaves alone. Their gradient must be zero."""
        return [group.part for group in self._by_group if group.first_step > self.steps]

    def update(self, frames: int, progress: float) -> bool:
        """Step along the gradient, a sum over `frames`. If it is not finite, change nothing and return False."""
        settings = self._settings
        norm = math.sqrt(self._gradient.dot(self._gradient))
        if not math.isfinite(norm):
            return False
        self._gradient.mul_(settings.gradient_scale(norm, frames))
        if self._gradient.is_cpu:
            self._gradient.add_(GRADIENT_OFFSET)

        for group, optimiser in self._by_group.items():
            if group.first_step <= self.steps:
                self._step(optimiser, settings.rate_at(progress) * group.rate_factor, self.steps - group.first_step)
        self.steps += 1
        return True

    def _optimiser_of(self, all_weights: Tensor, part: slice) -> torch.optim.Optimizer:
        settings = self._settings
        weights = all_weights[part]
        weights.grad = self._gradient[part]
        mean = self.moments["mean"][part]
        if settings.name == "adam":
            betas = settings.momentum, settings.beta2
            decay = settings.weight_decay
            optimiser = torch.optim.AdamW([weights], betas=betas, eps=ADAM_EPSILON, weight_decay=decay, fused=True)
            state = {"step": weights.new_zeros(()), "exp_avg": mean, "exp_avg_sq": self.moments["square"][part]}
        else:
            optimiser = torch.optim.SGD([weights], momentum=settings.momentum)
            state = {"momentum_buffer": mean}
        optimiser.state[weights] = state
        return optimiser

    def _step(self, optimiser: torch.optim.Optimizer, rate: float, steps_so_far: float) -> None:
        ((weights, state),) = optimiser.state.items()
        optimiser.param_groups[0]["lr"] = rate
        if self._settings.name == "adam":
            state["step"].fill_(steps_so_far)
        else:
            weights.mul_(1 - rate * self._settings.weight_decay)  # torch.optim.SGD would add it to the gradient
        optimiser.step()
