"""Softmax cross-entropy on alignments."""

from collections.abc import Sequence

import numpy as np

from seqtrain.criteria.protocol import Criterion, Derivative, ErrorCount
from seqtrain.criteria.softmax import log_softmax
from seqtrain.data.sources import Sources
from seqtrain.runtime.device import Tensor
from seqtrain.util.arrays import Floats, Ints, one_hot
from seqtrain.util.errors import Skip


class CrossEntropy(Criterion[Ints]):
    """An utterance's supervision is the pdf of each frame."""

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

    def compute_on_gpu(self, scores: Sequence[Tensor], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        from seqtrain.cuda.batch import Batch
        from seqtrain.cuda.softmax import cross_entropy

        batch = Batch.of(scores)
        by_frame = cross_entropy(batch.scores, np.concatenate(supervisions))
        results = zip(
            batch.sums(by_frame.nll), batch.split(by_frame.grad), batch.sums(~by_frame.is_mistake), strict=True
        )
        return [Derivative(loss, grad, {"accuracy": correct}) for loss, grad, correct in results]

    def occupancies_by_name(self, scores: Floats, supervision: Ints) -> dict[str, Floats]:
        return {"alignment": one_hot(supervision, scores.shape[1])}

    def count_errors(self, scores: Floats, supervision: Ints) -> ErrorCount:
        return ErrorCount("frame", int(np.count_nonzero(scores.argmax(axis=1) != supervision)), len(supervision))


def _cross_entropy(logits: Floats, pdfs: Ints) -> Derivative:
    log_probs = log_softmax(logits)
    aligned = np.arange(len(pdfs)), pdfs
    loss = -float(log_probs[aligned].sum(dtype=np.float64))
    grad = np.exp(log_probs)
    grad[aligned] -= 1
    correct = np.count_nonzero(logits.argmax(axis=1) == pdfs)
    return Derivative(loss, grad, {"accuracy": float(correct)})
