"""Softmax cross-entropy on alignments."""

from collections.abc import Sequence

import numpy as np

from seqtrain.criteria.protocol import Derivative
from seqtrain.criteria.softmax import log_softmax
from seqtrain.data.sources import Sources
from seqtrain.util.arrays import Floats, Ints, one_hot
from seqtrain.util.errors import Skip


class CrossEntropy:
    takes_logits = True
    is_stateless = True
    reads = ("alignments", "transition_model")

    def __init__(self, sources: Sources) -> None:
        sources.require("alignments")
        self._sources = sources

    def prepare(self, key: str, num_frames: int) -> Ints | Skip:
        return self._sources.alignment(key, num_frames)

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        return [_cross_entropy(logits, pdfs) for logits, pdfs in zip(scores, supervisions, strict=True)]

    def occupancies_by_name(self, logits: Floats, pdfs: Ints) -> dict[str, Floats]:
        return {"alignment": one_hot(pdfs, logits.shape[1])}


def _cross_entropy(logits: Floats, pdfs: Ints) -> Derivative:
    log_probs = log_softmax(logits)
    targets = (np.arange(len(pdfs)), pdfs)
    grad = np.exp(log_probs)
    grad[targets] -= 1
    correct = np.count_nonzero(logits.argmax(axis=1) == pdfs)
    return Derivative(-float(log_probs[targets].sum(dtype=np.float64)), grad, {"accuracy": float(correct)})
