"""Connectionist temporal classification. Column 0 is blank."""

import math
from collections.abc import Sequence

import numpy as np

from seqtrain.criteria.ctc_loss import frames_needed, utterance_loss
from seqtrain.criteria.protocol import Derivative
from seqtrain.criteria.softmax import log_softmax
from seqtrain.data.sources import Sources
from seqtrain.fsa.graph_sum import check_trellis
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip, located


class Ctc:
    takes_logits = True
    is_stateless = True
    reads = ("labels", "units", "lexicon")

    def __init__(self, sources: Sources) -> None:
        if sources.units is None:
            sources.require("labels")
        self._sources = sources

    def prepare(self, key: str, num_frames: int) -> Ints | Skip:
        if isinstance(labels := self._sources.labels(key), Skip):
            return labels
        if (needed := frames_needed(labels)) > num_frames:
            detail = f"{len(labels)} labels need {needed} frames, and there are {num_frames} after subsampling"
            return Skip("more labels than frames", detail)
        with located(key):
            check_trellis(num_frames, len(labels))
        return labels

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        pairs = zip(scores, supervisions, strict=True)
        results = (utterance_loss(np.ascontiguousarray(x, np.float32), labels, 0) for x, labels in pairs)
        return [Derivative(loss, grad) if loss < math.inf else Skip("no path") for loss, grad in results]

    def occupancies_by_name(self, logits: Floats, labels: Ints) -> dict[str, Floats]:
        return {"occupancies": np.exp(log_softmax(logits)) - utterance_loss(logits, labels, 0)[1]}
