"""The weights of a PyTorch module, without its code."""

from dataclasses import dataclass

import numpy as np

from seqtrain.scorers.settings import ScorerSettings
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.util.arrays import Floats


@dataclass(frozen=True)
class StoredModule:
    """Enough to describe or copy a model. Running it takes PyTorch, and any factory must be named by the user."""

    settings: ScorerSettings
    inputs: int
    outputs: int
    arrays: dict[str, Floats]  # by parameter
    buffers: np.ndarray  # the bytes of the rest of its state
    subsampling: Subsampling = NO_SUBSAMPLING

    @property
    def weights(self) -> Floats:
        return np.concatenate([each.ravel() for each in self.arrays.values()])
