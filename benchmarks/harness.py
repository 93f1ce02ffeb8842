"""Timing two ways of doing one job in turn, and the row of the table that results."""

import importlib
import resource
import statistics
import time
from dataclasses import dataclass

import numpy as np

HEADER = "| Work | Peer | seqtrain | Peer's time | Ratio (quartiles) | Agreement |\n" + "| --- " * 6 + "|"


class Absent(Exception):
    """A peer or a corpus is not installed, so its rows are skipped."""


def library(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise Absent(f"{name} is not installed") from None


def low_precision():
    """The precision in which this CPU trains fastest."""
    from seqtrain.scorers.precision import tile_for

    if precision := next(filter(tile_for, ("bf16", "int16")), None):
        return precision
    raise Absent("this CPU has neither bf16 instructions nor AVX2")


def cpu_clock():
    """Of this process and of the programs that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work, clock=cpu_clock):
    """A function that does the work and returns the seconds that it took."""

    def seconds():
        start = clock()
        work()
        return clock() - start

    return seconds


def in_turn(ours, peer, rounds):
    """Both return their own seconds."""
    return tuple(zip(*((ours(), peer()) for _ in range(rounds)), strict=True))


def agreement(what, found, expected, tolerance):
    """The largest difference between two sequences of arrays, which must be within the tolerance."""
    difference = max(float(np.abs(a - b).max()) for a, b in zip(found, expected, strict=True))
    if not difference <= tolerance:
        raise AssertionError(f"{what} differ by {difference:.2g}")
    return f"{what} within {difference:.0e}" if difference else f"the same {what}"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    agreement: str
    our_seconds: tuple[float, ...]
    peer_seconds: tuple[float, ...]

    def __str__(self):
        """The ratio is the median of the rounds' own ratios, so that a slow moment of the machine hits both sides."""
        low, middle, high = np.percentile(np.divide(self.peer_seconds, self.our_seconds), [25, 50, 75])
        times = (duration(statistics.median(each)) for each in (self.our_seconds, self.peer_seconds))
        spread = f"{low:.3g}-{high:.3g}" if len(self.our_seconds) > 1 else "one round"
        ratio = f"**{middle:.3g}** ({spread})"
        return f"| {' | '.join([self.work, self.peer, *times, ratio, self.agreement])} |"
