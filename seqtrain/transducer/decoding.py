"""The greedy search and the beam search of a transducer. Both go frame by frame, so they can stop after any."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from seqtrain.kernels.softmax import log_softmax
from seqtrain.transducer.settings import BLANK
from seqtrain.transducer.stepping import Prediction, SteppingJoint
from seqtrain.util.arrays import Floats, Ints

MOST_LABELS_IN_A_FRAME = 10
USUAL_MARGIN = 8.0

Known = dict[tuple[int, ...], Prediction]  # by labels


class BeamGuide(Protocol):
    """What adds to a hypothesis's score by its labels alone. A gain of -inf forbids a label."""

    reach: float  # how far below the best a label's own score may be, and still be worth asking about
    start: Any

    def successors(self, state: Any, labels: Ints) -> tuple[Floats, Sequence[Any]]:
        """Give each label's gain, and the state that it leads to."""

    def final_gain(self, state: Any) -> float: ...


class _NoGuide:
    reach = 12.0
    start = None

    def successors(self, state: None, labels: Ints) -> tuple[Floats, Sequence[None]]:
        return np.zeros(len(labels)), [None] * len(labels)

    def final_gain(self, state: None) -> float:
        return 0.0


NO_GUIDE: BeamGuide = _NoGuide()


class Emission(NamedTuple):
    label: int
    frame: int
    duration: int
    confidence: float  # its probability among the labels; that of the blank says only when it comes


@dataclass(frozen=True, eq=False)
class BeamEntry:
    """It waits at `frame`. Its prediction is made only if it is still in the beam by then."""

    prediction: Prediction
    frame: int = 0
    score: float = 0.0  # the log of the sum over those of its alignments that the search has found
    labels: tuple[int, ...] = ()
    emissions: tuple[Emission, ...] = ()  # of the best of them
    is_predicted: bool = True  # if not, `prediction` is from before the last label
    state: Any = None  # of a guide, whose gains are a part of the score


@dataclass(frozen=True)
class GreedyDecoder:
    """Takes the best token and the best duration at each step. It has one hypothesis."""

    joint: SteppingJoint
    blank_penalty: float = 0.0

    def start(self) -> list[BeamEntry]:
        return [BeamEntry(self.joint.start())]

    def advance(self, hypotheses: Sequence[BeamEntry], encoded: Floats, first: int) -> list[BeamEntry]:
        """Search these frames, which start at frame `first`. The best hypothesis comes first."""
        settings = self.joint.settings
        (only,) = hypotheses
        prediction = only.prediction
        frame = only.frame
        emissions = list(only.emissions)
        in_this_frame = 0
        while frame < first + len(encoded):
            logits = self.joint.logits(encoded[frame - first], prediction.vector)
            logits[BLANK] -= self.blank_penalty
            token = int(logits[: settings.labels].argmax())
            duration = settings.durations[logits[settings.labels :].argmax()] if settings.durations else 0
            if token != BLANK:
                confidence = 1 / np.exp(logits[1 : settings.labels] - logits[token]).sum()
                emissions.append(Emission(token, frame, duration, float(confidence)))
                (prediction,) = self.joint.after([prediction], [token])
                in_this_frame += 1
            if duration or token == BLANK or in_this_frame == MOST_LABELS_IN_A_FRAME:
                frame += max(duration, 1)
                in_this_frame = 0
        return [BeamEntry(prediction, frame, 0.0, tuple(each.label for each in emissions), tuple(emissions))]

    def ranked(self, hypotheses: Iterable[BeamEntry]) -> list[BeamEntry]:
        """End a search. Hypotheses that have jumped past the last frame by different lengths become one."""
        by_labels: dict[tuple[int, ...], BeamEntry] = {}
        for each in hypotheses:
            by_labels[each.labels] = _merged(by_labels[each.labels], each) if each.labels in by_labels else each
        return sorted(by_labels.values(), key=lambda each: -each.score)

    def predicted(self, hypotheses: list[BeamEntry], known: Known | None = None) -> list[BeamEntry]:
        """Make the predictions that are still due."""
        known = {} if known is None else known
        if new := [each for each in hypotheses if not each.is_predicted and each.labels not in known]:
            predictions = self.joint.after([each.prediction for each in new], [each.labels[-1] for each in new])
            known.update(zip((each.labels for each in new), predictions, strict=True))
        return [
            each if each.is_predicted else replace(each, prediction=known[each.labels], is_predicted=True)
            for each in hypotheses
        ]


@dataclass(frozen=True)
class BeamDecoder(GreedyDecoder):
    """Keeps `size` hypotheses at each frame, and none that is `margin` below one that has come further."""

    size: int = 4
    margin: float = USUAL_MARGIN
    most_labels_in_a_frame: int = MOST_LABELS_IN_A_FRAME
    guide: BeamGuide = NO_GUIDE

    def start(self) -> list[BeamEntry]:
        return [BeamEntry(self.joint.start(), state=self.guide.start)]

    def ranked(self, hypotheses: Iterable[BeamEntry]) -> list[BeamEntry]:
        return super().ranked(
            replace(each, score=each.score + self.guide.final_gain(each.state)) for each in hypotheses
        )

    def advance(self, hypotheses: Sequence[BeamEntry], encoded: Floats, first: int) -> list[BeamEntry]:
        waiting = _Waiting()
        for each in hypotheses:
            waiting.add(each)
        known: Known = {}
        for frame, vector in enumerate(encoded, first):
            active: Iterable[BeamEntry] = waiting.take(frame)
            for emitted in range(self.most_labels_in_a_frame + 1):
                best = self.predicted(self._pruned(active, waiting.best_score), known)
                staying = []
                for successor in self._successors(best, vector, emitted < self.most_labels_in_a_frame):
                    if successor.frame == frame:
                        staying.append(successor)
                    else:
                        waiting.add(successor)
                if not (active := [each for each in staying if each.score > waiting.least_score(self.size)]):
                    break
        return sorted(waiting.all(), key=lambda each: -each.score)

    def _pruned(self, hypotheses: Iterable[BeamEntry], best_score: float) -> list[BeamEntry]:
        close = (each for each in hypotheses if each.score >= best_score - self.margin)
        return heapq.nlargest(self.size, close, key=lambda each: each.score)

    def _successors(self, hypotheses: list[BeamEntry], vector: Floats, may_emit: bool) -> Iterator[BeamEntry]:
        if not hypotheses:
            return
        settings = self.joint.settings
        logits = self.joint.logits(vector, np.array([each.prediction.vector for each in hypotheses]))
        all_tokens = log_softmax(logits[:, : settings.labels])
        all_durations = log_softmax(logits[:, settings.labels :]).tolist() if settings.durations else []
        for row, (before, tokens) in enumerate(zip(hypotheses, all_tokens, strict=True)):
            timings = list(zip(settings.durations, all_durations[row], strict=True)) if settings.durations else []
            blank = before.score + float(tokens[BLANK]) - self.blank_penalty
            for frames, timing in timings or [(1, 0.0)]:
                if frames:
                    yield replace(before, frame=before.frame + frames, score=blank + timing)
            if may_emit:
                yield from self._with_a_label(before, tokens, timings or [(0, 0.0)])

    def _with_a_label(self, before: BeamEntry, tokens: Floats, timings: list[tuple[int, float]]) -> Iterator[BeamEntry]:
        best = float(tokens.max())
        close = 1 + np.flatnonzero(tokens[1:] >= best - self.guide.reach)
        if not len(close):
            return
        gains, states = self.guide.successors(before.state, close)
        totals = tokens[close] + gains
        any_label = float(tokens[1:].max() + np.log(np.exp(tokens[1:] - tokens[1:].max()).sum()))
        for place in np.argsort(-totals, kind="stable")[: self.size].tolist():
            label = int(close[place])
            confidence = min(1.0, math.exp(tokens[label] - any_label))
            for frames, timing in timings:
                if totals[place] + timing > best - self.margin:
                    emissions = *before.emissions, Emission(label, before.frame, frames, confidence)
                    score = before.score + float(totals[place]) + timing
                    labels = *before.labels, label
                    frame = before.frame + frames
                    yield BeamEntry(before.prediction, frame, score, labels, emissions, False, states[place])


@dataclass
class _Waiting:
    """The hypotheses of later frames. Two with the same labels and frame become one."""

    by_frame: dict[int, dict[tuple[int, ...], BeamEntry]] = field(default_factory=dict)

    def add(self, new: BeamEntry) -> None:
        own = self.by_frame.setdefault(new.frame, {})
        own[new.labels] = _merged(own[new.labels], new) if new.labels in own else new

    def take(self, frame: int) -> Iterable[BeamEntry]:
        return self.by_frame.pop(frame, {}).values()

    def all(self) -> list[BeamEntry]:
        return [each for own in self.by_frame.values() for each in own.values()]

    @property
    def best_score(self) -> float:
        return max((each.score for each in self.all()), default=-math.inf)

    def least_score(self, count: int) -> float:
        """Find the score that a hypothesis needs to be among so many of the nearest frame."""
        scores = [each.score for each in self.by_frame[min(self.by_frame)].values()] if self.by_frame else []
        return sorted(scores)[-count] if len(scores) > count else -math.inf


def _merged(one: BeamEntry, other: BeamEntry) -> BeamEntry:
    better = one if one.score >= other.score else other
    return replace(better, score=float(np.logaddexp(one.score, other.score)))
