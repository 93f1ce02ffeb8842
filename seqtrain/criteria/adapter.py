"""Plug-ins need not inherit from `Criterion`: any object with `prepare` and `compute` will do."""

from collections.abc import Sequence
from typing import Any

from seqtrain.criteria.protocol import Criterion, Derivative
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip


class _Adapter(Criterion[object]):
    def __init__(self, plug_in: Any) -> None:
        self._plug_in = plug_in
        for name in vars(Criterion):
            if not name.startswith("_") and hasattr(plug_in, name):
                setattr(self, name, getattr(plug_in, name))

    def prepare(self, key: str, num_frames: int) -> object:
        return self._plug_in.prepare(key, num_frames)

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[object]) -> Sequence[Derivative | Skip]:
        return self._plug_in.compute(scores, supervisions)


def is_criterion(candidate: object) -> bool:
    return not isinstance(candidate, type) and hasattr(candidate, "prepare") and hasattr(candidate, "compute")


def as_criterion(candidate: object) -> Criterion[object]:
    """Give an object that `is_criterion` the defaults of the base class for all that it lacks."""
    return candidate if isinstance(candidate, Criterion) else _Adapter(candidate)
