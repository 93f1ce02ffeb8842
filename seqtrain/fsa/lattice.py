"""The acyclic, timed automaton of MMI, sMBR and MPFE."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqtrain.arrays import Flags, Floats, Ints, offsets_of, ranges
from seqtrain.errors import Skip
from seqtrain.kernels.jit import kernel


@dataclass(frozen=True, eq=False)
class Lattice:
    """States are in topological order and arcs are sorted by source. Every state lies on a path from the first
    state to the last, and every such path has one label for each frame.

    Arc a holds the labels `[first_label[a], first_label[a + 1])`, any number of them, for consecutive frames.
    """

    num_states: int
    num_frames: int
    source: Ints
    target: Ints
    word: Ints
    graph_score: Floats
    acoustic_score: Floats
    first_label: Ints
    label: Ints
    frame: Ints  # of each label

    @property
    def depth(self) -> float:
        """How many arcs cross a frame, on average."""
        return len(self.label) / max(self.num_frames, 1)

    @cached_property
    def first_arc(self) -> Ints:
        """The arcs that leave state s are `[first_arc[s], first_arc[s + 1])`."""
        return offsets_of(np.bincount(self.source, minlength=self.num_states))

    def sum_by_arc(self, by_label: Floats | Flags) -> Floats:
        return _sum_runs(by_label, self.first_label)

    def spread_to_labels(self, by_arc: Floats) -> Floats:
        return np.repeat(by_arc, np.diff(self.first_label))


def build_lattice(
    start: int, end: int, source: Ints, target: Ints, word: Ints, scores: Floats, first_label: Ints, label: Ints
) -> Lattice | Skip:
    """Trim, sort and time arcs given in any order. `end` is the last state; `scores` is [arcs, (graph, acoustic)]."""
    if not (scores < np.inf).all():
        return Skip("malformed lattice", "a cost is NaN or -inf")
    lengths = np.diff(first_label)
    possible = np.flatnonzero(scores.sum(axis=1) > -np.inf)
    by_source = possible[np.argsort(source[possible], kind="stable")]
    first_arc = offsets_of(np.bincount(source[by_source], minlength=end + 1))
    rank, acyclic = _rank_states(start, end, first_arc, target[by_source])
    if not acyclic:
        return Skip("malformed lattice", "it has a cycle")
    if rank[start] < 0:
        return Skip("empty lattice", "no path reaches a final state")

    arcs = by_source[(rank[source[by_source]] >= 0) & (rank[target[by_source]] >= 0)]
    arcs = arcs[np.argsort(rank[source[arcs]], kind="stable")]
    source, target, lengths, num_states = rank[source[arcs]], rank[target[arcs]], lengths[arcs], int(rank[end]) + 1
    time = _state_times(num_states, source, target, lengths)
    if (time[source] + lengths != time[target]).any():
        return Skip("malformed lattice", "its paths differ in length")
    return Lattice(
        num_states=num_states,
        num_frames=int(time[-1]),
        source=source,
        target=target,
        word=word[arcs],
        graph_score=scores[arcs, 0].astype(np.float64),
        acoustic_score=scores[arcs, 1].astype(np.float64),
        first_label=offsets_of(lengths),
        label=label[ranges(first_label[arcs], lengths)],
        frame=ranges(time[source], lengths).astype(np.int32),
    )


@kernel
def _rank_states(start: int, end: int, first_arc: Ints, target: Ints) -> tuple[Ints, bool]:
    """A topological rank for each state between start and end, and -1 for the others. A depth-first search."""
    unseen, open_, dead = -3, -2, -1
    states = end + 1
    rank, next_arc, stack = np.full(states, unseen, np.int32), first_arc.copy(), np.empty(states, np.int32)
    stack[0], rank[start], depth, finished = start, open_, 1, 0
    while depth:
        s = stack[depth - 1]
        if next_arc[s] < first_arc[s + 1]:
            child = target[next_arc[s]]
            next_arc[s] += 1
            if rank[child] == open_:
                return rank, False
            if rank[child] == unseen:
                stack[depth], rank[child] = child, open_
                depth += 1
            continue
        depth -= 1
        alive = s == end
        for a in range(first_arc[s], first_arc[s + 1]):
            alive = alive or rank[target[a]] >= 0
        rank[s] = finished if alive else dead
        finished += alive
    for s in range(states):
        rank[s] = finished - 1 - rank[s] if rank[s] >= 0 else dead
    return rank, True


@kernel
def _state_times(num_states: int, source: Ints, target: Ints, lengths: Ints) -> Ints:
    time = np.zeros(num_states, np.int64)
    for a in range(len(source)):
        time[target[a]] = time[source[a]] + lengths[a]
    return time


@kernel
def _sum_runs(values: Floats | Flags, first: Ints) -> Floats:
    sums = np.zeros(len(first) - 1)
    for run in range(len(sums)):
        for i in range(first[run], first[run + 1]):
            sums[run] += values[i]
    return sums
