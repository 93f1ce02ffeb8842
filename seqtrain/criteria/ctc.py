"""Connectionist temporal classification. Column 0 is blank."""

import math
from collections.abc import Sequence

import numpy as np

from seqtrain.criteria.ctc_loss import frames_needed, utterance_loss
from seqtrain.criteria.protocol import FLAT_START, Criterion, Derivative, ErrorCount, TrainingData
from seqtrain.decoding.error_rate import edit_distance
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.fsa.graph_sum import check_trellis
from seqtrain.fsa.targets import Targets
from seqtrain.graphs.units import Units
from seqtrain.kernels.softmax import log_softmax
from seqtrain.runtime.device import Array, Tensor
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip, located

BLANK = 0


class Ctc(Criterion[Ints]):
    """An utterance's supervision is its labels."""

    takes_logits = True
    is_stateless = True
    reads = ("labels", "units", "lexicon", "num_pieces", "bpe_model", "text")
    aligns_itself = True
    training_defaults = FLAT_START

    def __init__(self, sources: Sources) -> None:
        if sources.units is None:
            sources.require("labels")
        self._sources = sources

    def prepare(self, key: str, num_frames: int) -> Ints | Skip:
        labels = self._sources.labels(key)
        if isinstance(labels, Skip):
            return labels
        needed = frames_needed(labels)
        if needed > num_frames:
            detail = f"{len(labels)} labels need {needed} frames, and there are {num_frames} after subsampling"
            return Skip("more labels than frames", detail)
        with located(key):
            check_trellis(num_frames, len(labels))
        return labels

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        return [
            _result(*utterance_loss(np.ascontiguousarray(logits, np.float32), labels, BLANK))
            for logits, labels in zip(scores, supervisions, strict=True)
        ]

    def compute_on_gpu(self, scores: Sequence[Tensor], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        from seqtrain.cuda.batch import Batch
        from seqtrain.cuda.ctc import ctc

        batch = Batch.of(scores)
        losses, grad = ctc(batch.scores, batch.first_rows, 1, batch.frames, Targets.joining(supervisions), BLANK)
        return list(map(_result, losses.tolist(), batch.split(grad)))

    def fits(self, supervision: Ints, num_frames: int) -> bool:
        return frames_needed(supervision) <= num_frames

    def outputs_after(self, before: Outputs, data: TrainingData) -> Outputs:
        return before.as_ctc()

    def occupancies_by_name(self, scores: Floats, supervision: Ints) -> dict[str, Floats]:
        _, grad = utterance_loss(scores, supervision, BLANK)
        return {"occupancies": np.exp(log_softmax(scores)) - grad}

    def count_errors(self, scores: Floats, supervision: Ints) -> ErrorCount:
        return label_errors(self._sources.units, supervision, greedy_labels(scores))


def label_errors(units: Units | None, reference: Ints, guess: Ints) -> ErrorCount:
    unit = "label" if units is None else {"char": "character", "bpe": "piece"}.get(units.kind, units.kind)
    return ErrorCount(unit, edit_distance(reference, guess), len(reference))


def _result(loss: float, grad: Array) -> Derivative | Skip:
    return Skip("no path") if loss == math.inf else Derivative(loss, grad)
