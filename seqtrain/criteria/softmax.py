"""The normalisation that turns logits into log-probabilities."""

import numpy as np

from seqtrain.util.arrays import Floats


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted
