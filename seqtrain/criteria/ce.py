"""Softmax cross-entropy on alignments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from seqtrain.criteria.protocol import Derivative, ErrorCount, TrainingData
from seqtrain.criteria.searching import Searching, aligned_ids
from seqtrain.kernels.softmax import log_softmax
from seqtrain.runtime.device import Tensor
from seqtrain.supervision.options import GRAPH_OPTIONS
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.search_space import Transcript
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats, Ints, one_hot
from seqtrain.util.errors import Skip


class CrossEntropy(Searching[Ints | Transcript]):
    """An utterance's supervision is the pdf of each frame. With a graph, those come from aligning it on the fly."""

    takes_logits = True
    is_stateless = True
    reads = ("alignments", *GRAPH_OPTIONS)

    def __init__(self, sources: Sources) -> None:
        self._aligns = sources.settings.graph is not None
        if not self._aligns:
            sources.require("alignments")
        self._sources = sources

    def prepare(self, key: str, num_frames: int) -> Ints | Transcript | Skip:
        if self._aligns:
            return self._sources.transcript(key, num_frames)
        return self._sources.alignment(key, num_frames)

    def search(self, scores: Floats, supervision: Ints | Transcript) -> Ints | Skip:
        if not isinstance(supervision, Transcript):
            return supervision
        sources = self._sources
        assert sources.transitions is not None
        outputs = sources.outputs or Outputs(sources.num_outputs)  # new ones, which another criterion starts
        ids = aligned_ids(sources, supervision, outputs.less_priors(scores), outputs.acoustic_scale)
        return ids if isinstance(ids, Skip) else sources.transitions.pdf[ids]

    def derivative(self, scores: Floats, complete: Ints | Transcript) -> Derivative:
        assert not isinstance(complete, Transcript)
        return _cross_entropy(scores, complete)

    def compute_on_gpu(
        self, scores: Sequence[Tensor], supervisions: Sequence[Ints | Transcript]
    ) -> Sequence[Derivative | Skip]:
        if self._aligns:
            return super().compute_on_gpu(scores, supervisions)
        from seqtrain.cuda.batch import Batch
        from seqtrain.cuda.softmax import cross_entropy

        batch = Batch.of(scores)
        by_frame = cross_entropy(batch.scores, np.concatenate(cast(Sequence[Ints], supervisions)))
        results = zip(
            batch.sums(by_frame.nll), batch.split(by_frame.grad), batch.sums(~by_frame.is_mistake), strict=True
        )
        return [Derivative(loss, grad, {"accuracy": correct}) for loss, grad, correct in results]

    def outputs_after(self, before: Outputs, data: TrainingData) -> Outputs:
        """A model that learns from its own alignments keeps the scale that made them, and a CTC model stays one."""
        if self._aligns and before.has_blank:
            return before
        after = before.as_posteriors(data.count_priors(), data.frame_seconds)
        return replace(after, acoustic_scale=before.acoustic_scale) if self._aligns else after

    def occupancies_by_name(self, scores: Floats, supervision: Ints | Transcript) -> dict[str, Floats]:
        pdfs = self.search(scores, supervision)
        return {} if isinstance(pdfs, Skip) else {"alignment": one_hot(pdfs, scores.shape[1])}

    def count_errors(self, scores: Floats, supervision: Ints | Transcript) -> ErrorCount | None:
        if isinstance(supervision, Transcript):
            return None
        return ErrorCount("frame", int(np.count_nonzero(scores.argmax(axis=1) != supervision)), len(supervision))


def _cross_entropy(logits: Floats, pdfs: Ints) -> Derivative:
    log_probs = log_softmax(logits)
    aligned = np.arange(len(pdfs)), pdfs
    loss = -float(log_probs[aligned].sum(dtype=np.float64))
    grad = np.exp(log_probs)
    grad[aligned] -= 1
    correct = np.count_nonzero(logits.argmax(axis=1) == pdfs)
    return Derivative(loss, grad, {"accuracy": float(correct)})
