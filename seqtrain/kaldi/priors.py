"""Priors from Kaldi's class frame counts."""

import numpy as np

from seqtrain.kaldi.matrices import VECTOR
from seqtrain.kaldi.tables import read_object
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError

_FLOOR = 1e-10
# Kaldi switches off a pdf below the floor with a log prior of 2e19. This does the same, and leaves sums their digits.
_SWITCHED_OFF = 1e3


def read_log_priors(name: str, num_pdfs: int) -> Floats:
    counts = read_object(name, VECTOR).astype(np.float64)
    if len(counts) != num_pdfs:
        raise InputError(f"{name}: it has {len(counts)} counts, but there are {num_pdfs} outputs")
    if not (counts.min() >= 0 and 0 < counts.sum() < np.inf):
        raise InputError(f"{name}: counts must be finite, not negative, and not all zero")
    priors = counts / counts.sum()
    return np.where(priors < _FLOOR, _SWITCHED_OFF, np.log(np.maximum(priors, _FLOOR))).astype(np.float32)
