"""The updates of `numba_optimiser.py` by `torch.optim`, on one flat tensor of weights that stays on its device."""

import math

import torch
from torch import Tensor

from seqtrain.engines.settings import ADAM_EPSILON, GRADIENT_OFFSET, OptimiserSettings


class TorchOptimiser:
    def __init__(self, settings: OptimiserSettings, weights: Tensor, gradient: Tensor) -> None:
        self.moments = {name: torch.zeros_like(weights) for name in settings.moments}
        self.steps = 0
        self._settings = settings
        self._weights = weights
        self._gradient = gradient
        weights.grad = gradient

        self._adam_steps = weights.new_zeros(())
        if settings.name == "adam":
            betas = settings.momentum, settings.beta2
            decay = settings.weight_decay
            self._inner = torch.optim.AdamW([weights], betas=betas, eps=ADAM_EPSILON, weight_decay=decay, fused=True)
            state = {"step": self._adam_steps, "exp_avg": self.moments["mean"], "exp_avg_sq": self.moments["square"]}
        else:
            self._inner = torch.optim.SGD([weights], momentum=settings.momentum)
            state = {"momentum_buffer": self.moments["mean"]}
        self._inner.state[weights] = state

    def update(self, frames: int, progress: float) -> bool:
        """Step along the gradient, a sum over `frames`. If it is not finite, change nothing and return False."""
        settings = self._settings
        norm = math.sqrt(self._gradient.dot(self._gradient))
        if not math.isfinite(norm):
            return False
        self._gradient.mul_(settings.gradient_scale(norm, frames))
        if self._gradient.is_cpu:
            self._gradient.add_(GRADIENT_OFFSET)

        rate = settings.rate_at(progress)
        self._inner.param_groups[0]["lr"] = rate
        if settings.name == "adam":
            self._adam_steps.fill_(self.steps)
        else:
            self._weights.mul_(1 - rate * settings.weight_decay)  # torch.optim.SGD would add it to the gradient
        self._inner.step()
        self.steps += 1
        return True
