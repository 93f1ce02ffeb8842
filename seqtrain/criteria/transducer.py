"""The transducer losses. The scores are the encoder's vectors, and the model's joint makes the logits from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from seqtrain.criteria.ctc import Ctc, label_errors
from seqtrain.criteria.protocol import FLAT_START, Criterion, Derivative, ErrorCount, TrainingData
from seqtrain.runtime.device import Array, Tensor
from seqtrain.supervision.outputs import OtherOutputs, Outputs
from seqtrain.supervision.sources import Sources
from seqtrain.transducer.alignments import check_durations, has_alignment, sum_each
from seqtrain.transducer.decoding import GreedyDecoder
from seqtrain.transducer.joint import Joint, JointGradient
from seqtrain.transducer.settings import BLANK, Context, Durations, JointSettings
from seqtrain.transducer.tiles import Cells, TiledJoint
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.settings import Count

_WIDTH = 128
_CONTEXT = 2
_DURATIONS = 0, 1, 2, 3, 4
_MOST_CELLS = 1 << 24  # frames times labels


class Summed(NamedTuple):
    """A sequence of labels, over all its alignments."""

    log_probability: float
    tiles: TiledJoint
    cells: Cells
    posteriors: Array

    @classmethod
    def of_each(cls, joint: Joint, encoded: Sequence[Array], labels: Sequence[Ints]) -> list["Summed"]:
        durations = joint.settings.durations
        utterances = zip(encoded, joint.predict(labels), labels, strict=True)
        tiles = [TiledJoint(joint.head, *each, BLANK, len(durations)) for each in utterances]
        cells = [each.forward() for each in tiles]
        totals, posteriors = zip(*sum_each([each.scores for each in cells], durations), strict=True)
        return list(map(cls, totals, tiles, cells, posteriors))


def gradient_of(sums: Sequence[Summed], weights: Sequence[float]) -> tuple[Array, JointGradient]:
    """Differentiate a weighted sum of one utterance's log-probabilities, for the encoder and for the joint."""
    d_head = sums[0].tiles.head.zeros()
    pairs = zip(sums, weights, strict=True)
    parts = [each.tiles.backward(each.cells, weight * each.posteriors, d_head) for each, weight in pairs]
    d_encoded, d_predicted = zip(*parts, strict=True)
    return sum(d_encoded), JointGradient(d_head, [each.tiles.labels for each in sums], d_predicted)


class Rnnt(Criterion[Ints]):
    """An utterance's supervision is its labels. The options shape a new joint; a trained model has its own."""

    takes_logits = True
    takes_joint = True
    is_stateless = True
    reads = Ctc.reads
    aligns_itself = True
    training_defaults = FLAT_START

    _joint: Joint | None = None

    def __init__(self, sources: Sources, width: Count | None = None, context: Context | None = None) -> None:
        self._sources = sources
        self._settings = _joint_for(sources, (), width=width, context=context)

    def new_joint(self) -> JointSettings:
        return self._settings

    def use_joint(self, joint: Joint) -> None:
        self._joint = joint

    @property
    def joint(self) -> Joint:
        if self._joint is None:
            raise InputError("a transducer's loss needs its model, as in `train` and `evaluate`, and not scores alone")
        return self._joint

    def prepare(self, key: str, num_frames: int) -> Ints | Skip:
        labels = self._sources.labels(key)
        if isinstance(labels, Skip):
            return labels
        if num_frames * len(labels) > _MOST_CELLS:
            return Skip("too long", f"{num_frames} frames times {len(labels)} labels is over {_MOST_CELLS:,}; cut it")
        if not self.fits(labels, num_frames):
            return Skip("no path", f"no durations fit {len(labels)} labels into {num_frames} frames")
        return labels

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        results: list[Derivative | Skip] = []
        for summed in Summed.of_each(self.joint, scores, supervisions):
            if summed.log_probability == -math.inf:
                results.append(Skip("no path"))
            else:
                grad, of_joint = gradient_of([summed], [-1.0])
                results.append(Derivative(-summed.log_probability, grad, joint=(of_joint,)))
        return results

    def compute_on_gpu(self, scores: Sequence[Tensor], supervisions: Sequence[Ints]) -> list[Derivative | Skip]:
        return self.compute(scores, supervisions)

    def fits(self, supervision: Ints, num_frames: int) -> bool:
        return has_alignment(num_frames, len(supervision), self._settings.durations)

    def outputs_after(self, before: Outputs, data: TrainingData) -> Outputs:
        return before

    def count_errors(self, scores: Floats, supervision: Ints) -> ErrorCount:
        decoder = GreedyDecoder(self.joint.stepping())
        (best,) = decoder.advance(decoder.start(), scores, 0)
        return label_errors(self._sources.units, supervision, np.array(best.labels, np.int32))


class Tdt(Rnnt):
    """The token-and-duration transducer also says how many frames each token takes, so its search can skip them."""

    def __init__(
        self,
        sources: Sources,
        width: Count | None = None,
        context: Context | None = None,
        durations: Durations | None = None,
    ) -> None:
        if durations is not None:
            check_durations(durations)
        self._sources = sources
        self._settings = _joint_for(sources, _DURATIONS, width=width, context=context, durations=durations)


def _joint_for(sources: Sources, usual_durations: tuple[int, ...], **options: object) -> JointSettings:
    """Shape a new joint, or check the options against the model's."""
    if sources.units is None:
        sources.require("labels")
    given = {name: value for name, value in options.items() if value is not None}
    outputs = sources.outputs
    if outputs is None:
        return replace(JointSettings(sources.num_outputs, _WIDTH, usual_durations, _CONTEXT), **given)
    if outputs.joint is None:
        raise OtherOutputs(f"--criterion {sources.settings.criterion} needs a joint, which {outputs.origin} lacks")
    if bool(outputs.joint.durations) != bool(usual_durations):
        raise OtherOutputs(f"{outputs.origin} needs --criterion {outputs.joint.criterion}")
    for name, value in given.items():
        if value != (own := getattr(outputs.joint, name)):
            raise OtherOutputs(f"its option {name} is {value}, but {outputs.origin} has {own}")
    return outputs.joint
