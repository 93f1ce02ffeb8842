"""The acyclic, timed automaton of MMI, sMBR and MPFE."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Flags, Floats, Ints, offsets_of
from seqtrain.util.errors import Skip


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

    def scores(self, acoustic_scale: float) -> Floats:
        return self.graph_score + acoustic_scale * self.acoustic_score

    def state_times(self) -> Ints:
        """Count the frames before each state."""
        return _state_times(self.num_states, self.source, self.target, self.first_label)

    def sum_by_arc(self, by_label: Floats | Ints | Flags) -> Floats:
        return _sum_runs(by_label, self.first_label)

    def spread_to_labels(self, by_arc: Floats) -> Floats:
        return by_arc.repeat(self.first_label[1:] - self.first_label[:-1])


def build_lattice(
    start: int, end: int, source: Ints, target: Ints, word: Ints, scores: Floats, first_label: Ints, label: Ints
) -> Lattice | Skip:
    """Trim, sort and time arcs given in any order. `end` is the last state; `scores` is [arcs, (graph, acoustic)]."""
    source, target, word, label = (np.ascontiguousarray(each, np.int32) for each in (source, target, word, label))
    if not (scores < np.inf).all():
        return Skip("malformed lattice", "a cost is NaN or -inf")
    scores = np.ascontiguousarray(scores, np.float64)
    first_label = np.ascontiguousarray(first_label, np.int64)
    first_arc, by_source = _sort_by_source(end + 1, source, scores)
    rank, acyclic = _rank_states(start, end, first_arc, target[by_source])
    if not acyclic:
        return Skip("malformed lattice", "it has a cycle")
    if rank[start] < 0:
        return Skip("empty lattice", "no path reaches a final state")
    frames, arcs, *timed = _in_rank_order(rank, first_arc, by_source, target, first_label, label)
    if frames < 0:
        return Skip("malformed lattice", "its paths differ in length")
    graph_score, acoustic_score = scores.take(arcs, axis=0).T.copy()
    return Lattice(int(rank[end]) + 1, frames, timed[0], timed[1], word[arcs], graph_score, acoustic_score, *timed[2:])


def joined(pieces: Sequence[Lattice]) -> Lattice:
    """Put lattices one after another. Each one's last state is the first of the next."""
    if len(pieces) == 1:
        return pieces[0]
    states = offsets_of(np.array([each.num_states - 1 for each in pieces])).tolist()

    def together(name: str, shifts: Sequence[int] = ()) -> np.ndarray:
        parts = [getattr(each, name) for each in pieces]
        return np.concatenate([part + shift for part, shift in zip(parts, shifts, strict=False)] or parts)

    frames = offsets_of(np.array([each.num_frames for each in pieces])).tolist()
    return Lattice(
        num_states=states[-1] + 1,
        num_frames=frames[-1],
        source=together("source", states),
        target=together("target", states),
        word=together("word"),
        graph_score=together("graph_score"),
        acoustic_score=together("acoustic_score"),
        first_label=offsets_of(np.concatenate([np.diff(each.first_label) for each in pieces])),
        label=together("label"),
        frame=together("frame", frames),
    )


@kernel
def _sort_by_source(states: int, source: Ints, scores: Floats) -> tuple[Ints, Ints]:
    """Sort the arcs that are possible, and return each state's first, and their numbers."""
    first = np.zeros(states + 2, np.int64)
    arcs = np.empty(len(source), np.int64)
    for a in range(len(source)):
        first[source[a] + 2] += scores[a, 0] + scores[a, 1] > -np.inf
    for s in range(states):
        first[s + 2] += first[s + 1]
    for a in range(len(source)):
        if scores[a, 0] + scores[a, 1] > -np.inf:
            arcs[first[source[a] + 1]] = a
            first[source[a] + 1] += 1
    return first, arcs[: first[states]]


@kernel
def _rank_states(start: int, end: int, first_arc: Ints, target: Ints) -> tuple[Ints, bool]:
    """Give each state between start and end a topological rank, and the others -1, by a depth-first search."""
    unseen = -3
    open_ = -2
    dead = -1
    states = end + 1
    rank = np.full(states, unseen, np.int32)
    next_arc = first_arc.copy()
    stack = np.empty(states, np.int32)
    stack[0] = start
    rank[start] = open_
    depth = 1
    finished = 0
    while depth:
        s = stack[depth - 1]
        if next_arc[s] < first_arc[s + 1]:
            child = target[next_arc[s]]
            next_arc[s] += 1
            if rank[child] == open_:
                return rank, False
            if rank[child] == unseen:
                stack[depth] = child
                rank[child] = open_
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
def _in_rank_order(
    rank: Ints, first_arc: Ints, by_source: Ints, target: Ints, first_label: Ints, label: Ints
) -> tuple[int, Ints, Ints, Ints, Ints, Ints, Ints]:
    """Return the frames, or -1 if paths differ; the kept arcs, their ends and labels; and the labels' frames."""
    states = rank[-1] + 1
    old_state = np.empty(states, np.int32)
    time = np.full(states, -1, np.int32)
    arcs = np.empty(len(by_source), np.int64)
    first = np.zeros(len(by_source) + 1, np.int64)
    ends = np.empty((2, len(by_source)), np.int32)
    items = np.empty((2, len(label)), np.int32)
    for s in range(len(rank)):
        if rank[s] >= 0:
            old_state[rank[s]] = s
    time[0] = 0
    count = 0
    consistent = True
    for s in range(states):
        for a in by_source[first_arc[old_state[s]] : first_arc[old_state[s] + 1]]:
            reached = rank[target[a]]
            length = first_label[a + 1] - first_label[a]
            if reached >= 0:
                consistent &= time[reached] < 0 or time[reached] == time[s] + length
                time[reached] = time[s] + length
                arcs[count] = a
                ends[0, count] = s
                ends[1, count] = reached
                first[count + 1] = first[count] + length
                for i in range(length):
                    items[0, first[count] + i] = label[first_label[a] + i]
                    items[1, first[count] + i] = time[s] + i
                count += 1
    frames = time[-1] if consistent else -1
    labels = first[count]
    return (
        frames,
        arcs[:count],
        ends[0][:count],
        ends[1][:count],
        first[: count + 1],
        items[0][:labels],
        items[1][:labels],
    )


@kernel
def _state_times(states: int, source: Ints, target: Ints, first_label: Ints) -> Ints:
    times = np.zeros(states, np.int64)
    for a in range(len(source)):
        times[target[a]] = times[source[a]] + first_label[a + 1] - first_label[a]
    return times


@kernel
def _sum_runs(values: Floats | Ints | Flags, first: Ints) -> Floats:
    sums = np.zeros(len(first) - 1)
    for run in range(len(sums)):
        for i in range(first[run], first[run + 1]):
            sums[run] += values[i]
    return sums
