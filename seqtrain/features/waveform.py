"""Audio as a scorer takes it: a [samples, 1] matrix, on the scale of -1 to 1."""

import numpy as np

from seqtrain.util.arrays import Floats

FULL_SCALE = 32768  # audio is read on the scale of 16-bit integers, as in Kaldi
VARIANCE_OFFSET = 1e-7  # as wav2vec2 was trained with


def as_waveform(samples: Floats) -> Floats:
    return samples[:, None] / np.float32(FULL_SCALE)


def normalised_waveform(waveform: Floats, cmvn: str) -> Floats:
    if cmvn == "none":
        return waveform
    centred = waveform - np.float32(waveform.mean(dtype=np.float64))
    if cmvn == "mean-var":
        centred /= np.float32(np.sqrt(waveform.var(dtype=np.float64) + VARIANCE_OFFSET))
    return centred
