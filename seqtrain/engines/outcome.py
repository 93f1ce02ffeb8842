"""What some windows came to. Outcomes add up over threads, ranks and steps."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from seqtrain.criteria.objective import Totals
from seqtrain.criteria.protocol import Derivative
from seqtrain.util.errors import Skip

_WORST = 10


@dataclass
class Outcome:
    totals: Totals = field(default_factory=Totals)
    worst: list[tuple[float, str]] = field(default_factory=list)  # loss per frame and key, highest first
    skips: dict[str, Skip] = field(default_factory=dict)
    frames: int = 0  # scored, whether skipped or not
    context: int = 0  # the positions of the scorer's delay
    gaps: int = 0
    not_finite: int = 0  # shares of a window with such a score
    updates: int = 0
    failed_updates: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # by activity, summed over threads and ranks
    signal: int = 0  # that some rank has received

    def note(self, key: str, result: Derivative | Skip) -> None:
        if isinstance(result, Skip):
            self.skips[key] = result
        else:
            self.totals.add(result)
            self.worst.append((result.loss / len(result.grad), key))

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] = self.seconds.get(activity, 0.0) + time.perf_counter() - start

    def add(self, others: Iterable["Outcome"]) -> "Outcome":
        for other in others:
            self.totals.join(other.totals)
            self.worst = sorted(self.worst + other.worst, reverse=True)[:_WORST]
            self.skips |= other.skips
            for name in ("frames", "context", "gaps", "not_finite", "updates", "failed_updates"):
                setattr(self, name, getattr(self, name) + getattr(other, name))
            self.seconds |= {name: self.seconds.get(name, 0.0) + more for name, more in other.seconds.items()}
            self.signal = self.signal or other.signal
        return self

    def share_of_positions(self, count: int) -> float:
        return count / max(self.frames + self.context + self.gaps, 1)
