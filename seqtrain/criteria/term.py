"""One criterion of a weighted sum, and the guard around it. Nothing that a criterion returns is taken on trust."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import numpy as np

from seqtrain.criteria.protocol import Criterion, Derivative, ErrorCount
from seqtrain.criteria.searching import Searching
from seqtrain.runtime.device import Array, beside, finite_flags
from seqtrain.util.arrays import Floats, read_only
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.plugins import blamed_on

NOT_FINITE = "loss or gradient not finite"


@dataclass(frozen=True, eq=False)
class Term:
    name: str
    weight: float
    criterion: Criterion[object]
    options: Mapping[str, object] = field(default_factory=dict)  # that it was built with
    defaults: Mapping[str, object] = field(default_factory=dict)  # of those options
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with nullcontext() if self.criterion.is_stateless else self._lock, blamed_on(f"criterion {self.name}"):
            yield

    def prepare(self, key: str, num_frames: int) -> object:
        with self._guarded():
            return self.criterion.prepare(key, num_frames)

    def check_set_up(self, keys: Sequence[str]) -> None:
        with self._guarded():
            self.criterion.check_set_up(keys)

    def searched(self, scores: Floats, supervision: object) -> object:
        """Complete the supervision, or give a Skip, where the criterion searches."""
        if not isinstance(self.criterion, Searching):
            return supervision
        with self._guarded():
            return self.criterion.search(read_only(scores), supervision)

    def occupancies(self, scores: Floats, supervision: object) -> dict[str, Floats]:
        with self._guarded():
            return self.criterion.occupancies_by_name(read_only(scores), supervision)

    def fits(self, supervision: object, num_frames: int) -> bool:
        with self._guarded():
            return self.criterion.fits(supervision, num_frames)

    def reference_occupancies(self, scores: Floats, supervision: object) -> Floats | None:
        with self._guarded():
            return self.criterion.reference_occupancies(read_only(scores), supervision)

    def count_errors(self, scores: Floats, supervision: object) -> ErrorCount | None:
        with self._guarded():
            return self.criterion.count_errors(read_only(scores), supervision)

    def compute(self, scores: Sequence[Array], supervisions: Sequence[object]) -> list[Derivative | Skip]:
        """Compute on the device of the scores. A result that is not finite becomes a Skip."""
        with self._guarded():
            if isinstance(scores[0], np.ndarray):
                results = list(self.criterion.compute([read_only(x) for x in scores], supervisions))
            else:
                results = list(self.criterion.compute_on_gpu(scores, supervisions))
            if len(results) != len(scores) or not all(isinstance(each, Derivative | Skip) for each in results):
                raise InputError(
                    f"criterion {self.name}: `compute` must return a Derivative or a Skip for each utterance"
                )
            return self._finite_only([self._conformed(result, x) for result, x in zip(results, scores, strict=True)])

    def _conformed(self, result: Derivative | Skip, scores: Array) -> Derivative | Skip:
        """Give a result plain floats, and a float32 gradient that lies where the scores do."""
        if isinstance(result, Skip):
            return result
        grad = beside(scores, result.grad, np.float32)
        if grad.shape != scores.shape:
            shapes = f"the gradient has shape {tuple(grad.shape)}, and the scores {tuple(scores.shape)}"
            raise InputError(f"criterion {self.name}: {shapes}")
        stats = {str(name): float(value) for name, value in result.stats.items() if math.isfinite(value)}
        return Derivative(float(result.loss), grad, stats, result.joint)

    def _finite_only(self, results: list[Derivative | Skip]) -> list[Derivative | Skip]:
        derivatives = {index: each for index, each in enumerate(results) if isinstance(each, Derivative)}
        flags = finite_flags([each.grad for each in derivatives.values()])
        for (index, derivative), has_finite_grad in zip(derivatives.items(), flags, strict=True):
            if not (has_finite_grad and math.isfinite(derivative.loss)):
                results[index] = Skip(NOT_FINITE, self.name)
        return results

    def __str__(self) -> str:
        return self.name if self.weight == 1 else f"{self.weight:g} x {self.name}"
