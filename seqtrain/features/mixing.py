"""Several channels as one."""

import numpy as np

from seqtrain.util.arrays import Floats

_CANCELLED = 0.2  # of the energy that a mix of unrelated channels would have
_FEWEST_SAMPLES = 200  # fewer may cancel by chance


def mixed(block: Floats) -> Floats:
    """Take the mean of `[samples, channels]`. Where they cancel, as with a swapped wire, take the first loud one."""
    channels = block.shape[1]
    if channels == 1:
        return block[:, 0]
    mean: Floats = block @ np.full(channels, 1 / channels, np.float32)
    energies = np.einsum("sc,sc->c", block, block)
    if len(block) >= _FEWEST_SAMPLES and mean @ mean < _CANCELLED * energies.mean() / channels:
        return block[:, np.argmax(energies >= energies.max() / 2)]
    return mean
