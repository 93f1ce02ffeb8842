"""The weights of a PyTorch module, without its code."""

from dataclasses import dataclass

import numpy as np

from seqtrain.scorers.settings import ScorerSettings
from seqtrain.util.arrays import Floats


@dataclass(frozen=True)
class StoredModule:
    """Enough to describe or copy a model. Running it takes a factory that the user names."""

    settings: ScorerSettings
    inputs: int
    outputs: int
    arrays: dict[str, Floats]  # by parameter
    buffers: np.ndarray  # the bytes of the rest of its state

    @property
    def weights(self) -> Floats:
        return np.concatenate([each.ravel() for each in self.arrays.values()])
