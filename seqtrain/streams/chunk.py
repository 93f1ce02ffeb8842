"""The minibatch: what the streams hand to a scorer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqtrain.util.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Chunk:
    """T frames of S streams. Each stream holds a piece of one utterance, from frame 0, and then a gap."""

    inputs: Floats  # [T, S, D] in C order: frame t of stream s is row t * S + s
    lengths: Ints  # [S], the frames before the gap
    reset: Flags  # [S], where the state from the chunk before does not apply
    noise: Ints | None = None  # [T, S] uint32, a dropout key for each frame; None outside training

    @cached_property
    def filled(self) -> Flags:
        """[T, S], false in gaps."""
        return np.arange(len(self.inputs))[:, None] < self.lengths
