"""Log-softmax and its gradient, for numpy's arrays and PyTorch's tensors."""

import numpy as np

from seqtrain.runtime.device import Array


def log_softmax(logits: Array) -> Array:
    """Normalise along the last axis."""
    if not isinstance(logits, np.ndarray):
        return logits.log_softmax(-1)
    shifted = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def through_log_softmax(grad: Array, log_probs: Array) -> Array:
    """Turn a gradient with respect to `[T, V]` log-probabilities into one with respect to their logits."""
    probabilities = np.exp(log_probs) if isinstance(log_probs, np.ndarray) else log_probs.exp()
    return grad - probabilities * grad.sum(1, keepdims=True)
