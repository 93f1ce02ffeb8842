"""What a criterion is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

Supervision = TypeVar("Supervision")


@dataclass(frozen=True, eq=False)
class Derivative:
    """One utterance's result.

    `loss` is minimised, and summed over frames. `grad` is its gradient with respect to the `[T, V]` scores that were
    handed in, acoustic scale included. `stats` are sums over frames too; they are added up and logged per frame.
    """

    loss: float
    grad: Floats
    stats: Mapping[str, float] = field(default_factory=dict)


class Criterion(Protocol[Supervision]):
    """Scores are log-likelihoods, unless the class sets `takes_logits = True` and normalises them itself.

    Built-in criteria also set `is_stateless`, so that supervisions may be kept and threads may compute at once, and
    `ignores_frame_offsets`, if adding a constant to a frame's scores changes nothing and log-softmax can be left out.
    Their `occupancies_by_name(scores, supervision)` gives the pictures of the report.
    """

    def prepare(self, key: str, num_frames: int) -> Supervision | Skip: ...

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Supervision]) -> Sequence[Derivative | Skip]: ...
