"""Audio as a scorer takes it: a [samples, 1] matrix, on the scale of -1 to 1."""

import numpy as np

from seqtrain.util.arrays import Floats

FULL_SCALE = 32768  # audio is read on the scale of 16-bit integers, as in Kaldi
VARIANCE_OFFSET = 1e-7  # as wav2vec2 was trained with


def as_waveform(samples: Floats) -> Floats:
    return samples[:, None] / np.float32(FULL_SCALE)


def normalised_waveform(waveform: Floats, cmvn: str) -> Floats:
    """Round as transformers does. wav2vec2 can turn a last bit here into a thousandth in its scores."""
    if cmvn == "none":
        return waveform
    centred = waveform - waveform.mean()
    if cmvn == "mean-var":
        centred /= np.sqrt(waveform.var() + VARIANCE_OFFSET)
    return centred
