"""A weighted sum of criteria, which trusts none of them."""

import math
import operator
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from seqtrain.criteria.protocol import Criterion, Derivative
from seqtrain.criteria.softmax import log_softmax
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.plugins import blamed_on

NOT_FINITE = "loss or gradient not finite"


@dataclass(frozen=True)
class Term:
    name: str
    weight: float
    criterion: Criterion[Any]
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def takes_logits(self) -> bool:
        return getattr(self.criterion, "takes_logits", False)

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Any]) -> list[Derivative | Skip]:
        with blamed_on(f"criterion {self.name}"):
            results = list(self.criterion.compute(scores, supervisions))
            if len(results) != len(scores) or not all(isinstance(each, Derivative | Skip) for each in results):
                raise InputError(
                    f"criterion {self.name}: `compute` must return a Derivative or a Skip for each utterance"
                )
            return [self._checked(result, x) for result, x in zip(results, scores, strict=True)]

    def _checked(self, result: Derivative | Skip, scores: Floats) -> Derivative | Skip:
        if isinstance(result, Skip):
            return result
        grad = np.asarray(result.grad, np.float32)
        if grad.shape != scores.shape:
            raise InputError(
                f"criterion {self.name}: the gradient has shape {grad.shape}, and the scores {scores.shape}"
            )
        if not (math.isfinite(result.loss) and _is_finite(grad)):
            return Skip(NOT_FINITE, self.name)
        stats = {str(name): float(value) for name, value in result.stats.items() if math.isfinite(value)}
        return Derivative(float(result.loss), grad, stats)


@dataclass(frozen=True)
class Objective:
    """With `log_priors` the scores are logits, and log-likelihoods are their log-softmax minus the priors."""

    terms: list[Term]
    log_priors: Floats | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)  # a plug-in's calls never overlap

    @property
    def is_stateless(self) -> bool:
        return all(getattr(term.criterion, "is_stateless", False) for term in self.terms)

    @property
    def batch_size(self) -> int:
        """How many utterances it takes to keep the criteria efficient."""
        return max(getattr(term.criterion, "batch_size", 1) for term in self.terms)

    def prepare(self, key: str, num_frames: int) -> list[Any] | Skip:
        supervisions = []
        for term in self.terms:
            with self._lock, blamed_on(f"criterion {term.name}"):
                supervisions.append(term.criterion.prepare(key, num_frames))
            if isinstance(supervisions[-1], Skip):
                return supervisions[-1]
        return supervisions

    def check_set_up(self, keys: Sequence[str]) -> None:
        """For faults that show only across utterances, before training starts."""
        for term in self.terms:
            if check := getattr(term.criterion, "check_set_up", None):
                check(keys)

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[list[Any]]) -> list[Derivative | Skip]:
        with nullcontext() if self.is_stateless else self._lock:
            by_term = [
                self._term(term, scores, [each[i] for each in supervisions]) for i, term in enumerate(self.terms)
            ]
        return [self._weighted_sum(parts) for parts in zip(*by_term, strict=True)]

    def occupancies(self, scores: Floats, supervision: list[Any]) -> dict[str, Floats]:
        """What the main criterion compares, by name, if it is one that tells."""
        main = self.terms[0]
        if not hasattr(main.criterion, "occupancies_by_name"):
            return {}
        scores = scores if main.takes_logits or self.log_priors is None else log_softmax(scores) - self.log_priors
        return main.criterion.occupancies_by_name(_read_only(scores), supervision[0])

    def _term(self, term: Term, scores: Sequence[Floats], supervisions: list[Any]) -> list[Derivative | Skip]:
        if term.takes_logits or self.log_priors is None:
            return term.compute([_read_only(x) for x in scores], supervisions)
        if getattr(term.criterion, "ignores_frame_offsets", False):
            return term.compute([_read_only(x - self.log_priors) for x in scores], supervisions)
        log_probs = [log_softmax(x) for x in scores]
        results = term.compute([_read_only(x - self.log_priors) for x in log_probs], supervisions)
        return [_through_log_softmax(result, x) for result, x in zip(results, log_probs, strict=True)]

    def _weighted_sum(self, parts: Sequence[Derivative | Skip]) -> Derivative | Skip:
        if len(parts) == 1 and self.terms[0].weight == 1:
            return parts[0]
        loss = 0.0
        grads = []
        stats = dict[str, float]()
        for term, part in zip(self.terms, parts, strict=True):
            if isinstance(part, Skip):
                return part
            loss += term.weight * part.loss
            grads.append(term.weight * part.grad)
            stats |= {f"{term.name} {name}": value for name, value in {"loss": part.loss, **part.stats}.items()}
        return Derivative(loss, reduce(operator.add, grads), stats)

    def __str__(self) -> str:
        return " + ".join(term.name if term.weight == 1 else f"{term.weight:g} x {term.name}" for term in self.terms)


def _is_finite(matrix: Floats) -> bool:
    """A finite sum of squares proves it in one quick pass."""
    return math.isfinite(np.vdot(matrix, matrix)) or bool(np.isfinite(matrix).all())


def _read_only(scores: Floats) -> Floats:
    """The next criterion of the sum gets the same scores."""
    view = scores.view()
    view.flags.writeable = False
    return view


def _through_log_softmax(result: Derivative | Skip, log_probs: Floats) -> Derivative | Skip:
    if isinstance(result, Skip):
        return result
    return Derivative(result.loss, result.grad - np.exp(log_probs) * result.grad.sum(1, keepdims=True), result.stats)


@dataclass
class Totals:
    """Losses and statistics, added up over utterances."""

    frames: int = 0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, derivative: Derivative) -> None:
        self.join(Totals(len(derivative.grad), {"loss": derivative.loss, **derivative.stats}))

    def join(self, other: "Totals") -> None:
        self.frames += other.frames
        self.sums |= {name: self.sums.get(name, 0.0) + more for name, more in other.sums.items()}

    def per_frame(self) -> dict[str, float]:
        return {name: total / self.frames for name, total in self.sums.items()}

    def __str__(self) -> str:
        def shown(name: str, mean: float) -> str:
            return f"{name} {self.sums[name]:.0f} ({mean:.2%})" if name.endswith("frames") else f"{name} {mean:.6g}"

        return ", ".join(shown(name, mean) for name, mean in self.per_frame().items()) or "no frames"
