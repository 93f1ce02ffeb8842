"""What some windows came to. Outcomes add up over threads, ranks and steps."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from seqtrain.criteria.protocol import Derivative, ErrorCount
from seqtrain.criteria.totals import Totals
from seqtrain.streams.layout import Layout
from seqtrain.util.errors import Skip

_WORST = 10


@dataclass
class Outcome:
    """Checkpoints hold one, so its fields keep their names."""

    totals: Totals = field(default_factory=Totals)
    errors: ErrorCount | None = None  # in validation, where a criterion can count them
    word_errors: ErrorCount | None = None  # in validation, where a search can
    worst: list[tuple[float, str]] = field(default_factory=list)  # loss per frame and key, highest first
    skips: dict[str, Skip] = field(default_factory=dict)
    frames: int = 0  # scored, whether skipped or not
    context: int = 0  # the positions of the scorer's delay
    gaps: int = 0
    not_finite: int = 0  # shares of a window with such a score
    updates: int = 0
    failed_updates: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # by activity, summed over threads and ranks

    @classmethod
    def of_layout(cls, layout: Layout) -> "Outcome":
        frames = sum(layout.lengths)
        context = layout.delay * len(layout.lengths)
        return cls(frames=frames, context=context, gaps=layout.positions - frames - context)

    def note(self, key: str, result: Derivative | Skip) -> None:
        if isinstance(result, Skip):
            self.skips[key] = result
        else:
            self.totals.add(result)
            self.worst.append((result.loss / len(result.grad), key))

    def note_errors(self, errors: ErrorCount | None, word_errors: ErrorCount | None) -> None:
        if errors:
            self.errors = self.errors + errors if self.errors else errors
        if word_errors:
            self.word_errors = self.word_errors + word_errors if self.word_errors else word_errors

    def note_seconds(self, activity: str, seconds: float) -> None:
        self.seconds[activity] = self.seconds.get(activity, 0.0) + seconds

    @contextmanager
    def timing(self, activity: str, wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """`wait` lets a device finish, or its work would count towards a later activity."""
        start = time.perf_counter()
        yield
        wait()
        self.note_seconds(activity, time.perf_counter() - start)

    def add(self, *others: "Outcome") -> None:
        for other in others:
            self.totals.join(other.totals)
            self.note_errors(other.errors, other.word_errors)
            self.worst = sorted(self.worst + other.worst, reverse=True)[:_WORST]
            self.skips |= other.skips
            self.frames += other.frames
            self.context += other.context
            self.gaps += other.gaps
            self.not_finite += other.not_finite
            self.updates += other.updates
            self.failed_updates += other.failed_updates
            for activity, seconds in other.seconds.items():
                self.note_seconds(activity, seconds)

    def share_of_positions(self, count: int) -> float:
        """Express a count as a share of all that the scorer worked on."""
        return count / max(self.frames + self.context + self.gaps, 1)
