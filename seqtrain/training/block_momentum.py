"""Blockwise model-update filtering (BMUF; Chen and Huo, 2016), with Nesterov's momentum.

Each rank trains alone from the weights W for a block of windows. With G the mean of their changes:

    velocity = momentum * velocity + rate * G
    W += rate * G + momentum * velocity

The optimisers' moments are averaged too, so that between blocks every rank has the same state.
"""

import numpy as np

from seqtrain.engines.optimisers import Optimiser
from seqtrain.runtime.ranks import Ranks
from seqtrain.util.arrays import Floats
from seqtrain.util.settings import BelowOne, Natural, Positive, Settings


class BmufSettings(Settings, frozen=True):
    windows: Natural = 0  # in each rank's job; with 0, gradients are summed instead
    momentum: BelowOne | None = None  # by default 1 - 1 / ranks
    rate: Positive = 1.0


class BlockMomentum:
    def __init__(self, settings: BmufSettings, weights: Floats, optimiser: Optimiser, ranks: Ranks) -> None:
        self._weights = weights
        self._optimiser = optimiser
        self._ranks = ranks
        self._rate = settings.rate
        self._momentum = 1 - 1 / ranks.count if settings.momentum is None else settings.momentum
        self._start = np.empty_like(weights)
        self.velocity = np.zeros_like(weights)

    def begin(self) -> None:
        self._start[:] = self._weights

    def merge(self, updates: list[int]) -> None:
        """`updates` is how many each rank made. A rank that had no job counts for nothing."""
        own = updates[self._ranks.index]
        change = self._weights - self._start
        if busy := np.count_nonzero(updates):
            for array in (change, *self._optimiser.moments.values()):
                array *= np.float32(bool(own) / busy)
                self._ranks.sum(array)
            self._optimiser.steps += max(updates) - own
            change *= self._rate
            self.velocity *= self._momentum
            self.velocity += change
            self._weights[:] = self._start + change + self._momentum * self.velocity
