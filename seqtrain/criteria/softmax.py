"""The normalisation that turns logits into log-probabilities, and those into log-likelihoods."""

from dataclasses import dataclass

import numpy as np

from seqtrain.runtime.device import Array, beside
from seqtrain.util.arrays import Floats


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


@dataclass(frozen=True, eq=False)
class Normalisation:
    """How a scorer's outputs become log-likelihoods: by log-softmax if they are logits, and less any log priors."""

    softmax: bool = False
    log_priors: Floats | None = None

    def less_priors(self, scores: Array) -> Array:
        return scores if self.log_priors is None else scores - beside(scores, self.log_priors, np.float32)

    def log_likelihoods(self, outputs: Array) -> Array:
        return self.less_priors(log_softmax(outputs) if self.softmax else outputs)
