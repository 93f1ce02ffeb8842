"""Blockwise model-update filtering (BMUF; Chen and Huo, 2016), with Nesterov's momentum.

Each rank trains alone from the weights W for a block of windows. With G the mean of their changes:

    velocity = momentum * velocity + rate * G
    W += rate * G + momentum * velocity

The optimisers' moments are averaged too, so that between blocks every rank has the same state.
"""

import numpy as np

from seqtrain.engines.engine import EngineState
from seqtrain.runtime.ranks import Ranks
from seqtrain.training.config import BmufSettings
from seqtrain.util.arrays import Floats


class BlockMomentum:
    def __init__(self, settings: BmufSettings, num_weights: int, ranks: Ranks) -> None:
        self.velocity = np.zeros(num_weights, np.float32)
        self._ranks = ranks
        self._rate = settings.rate
        self._momentum = 1 - 1 / ranks.count if settings.momentum is None else settings.momentum

    def merge(self, start: EngineState, end: EngineState) -> EngineState:
        """Merge each rank's state at the end of a block. A rank that made no update counts for nothing."""
        updates = self._ranks.gather(end.optimiser_steps - start.optimiser_steps, int)
        arrays = dict(end.arrays)
        if "buffers" in arrays:
            self._ranks.copy_first(arrays["buffers"])
        if not any(updates):
            return EngineState(arrays, start.optimiser_steps)

        own_share = 1 / np.count_nonzero(updates) if updates[self._ranks.index] else 0.0
        change = self._rate * self._mean(arrays["weights"] - start.arrays["weights"], own_share)
        self.velocity *= self._momentum
        self.velocity += change
        arrays["weights"] = start.arrays["weights"] + change + self._momentum * self.velocity
        for moment in "mean", "square":
            if moment in arrays:
                arrays[moment] = self._mean(arrays[moment], own_share)
        return EngineState(arrays, start.optimiser_steps + max(updates))

    def _mean(self, own: Floats, own_share: float) -> Floats:
        weighted = own * np.float32(own_share)
        self._ranks.sum(weighted)
        return weighted
