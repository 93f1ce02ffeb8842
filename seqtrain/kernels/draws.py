"""Random numbers inside kernels, from a state that the caller owns, so that threads neither share nor wait."""

import numpy as np

from seqtrain.kernels.jit import inline
from seqtrain.util.arrays import Ints

u64 = np.uint64


def generator(*seed: int) -> Ints:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@inline
def uniform(state: Ints) -> float:
    """Draw a number in [0, 1), by SplitMix64."""
    state[0] += u64(0x9E3779B97F4A7C15)
    x: np.uint64 = state[0]
    x = (x ^ (x >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> u64(27))) * u64(0x94D049BB133111EB)
    return np.int64((x ^ (x >> u64(31))) >> u64(11)) * 2.0**-53
