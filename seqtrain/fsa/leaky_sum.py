"""Forward-backward over LF-MMI's denominator graph, with one sequence in each vector lane.

With p the initial distribution, c the leak and e[t] = exp(clamp(scores[t])):

1. alpha[0] = p. At each of the T + 1 times, leak and rescale: a[t] = alpha[t] / n[t] + c p, n[t] = sum(alpha[t]).
2. Arcs with the same target and column form a group g. flow[t, g] = e[t, column] * sum(weight * a[t, source]),
   and alpha[t + 1, s] is the sum of the flows into s. So an arc costs one multiply-add.
3. Every state is final: log Z = sum of log n[t] + log(1 + c).
4. b[t] = d log Z / d a[t]. It is 1 / (1 + c) at a sequence's own end, and 0 after it, which makes lengths free.
   Back through step 1, beta[t] = (b[t] + c dot(p, b[t])) / n[t]; back through step 2, b[t] sums weight * e * beta.
5. The occupancy of a column at frame t is the sum of flow[t, g] * beta[t + 1, target] over its groups.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqtrain.arrays import Floats, Ints, offsets_of
from seqtrain.errors import InputError
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import check_trellis
from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.vector import LANES, Vector, load, maximum, minimum, splat, store
from seqtrain.kernels.wide import narrow, wide_exp

CLAMP = 30.0  # as in Kaldi; it keeps one frame's products within float32


class _Arcs(NamedTuple):
    """Rows of weighted sums: row r adds up weight * vector at place, over `[first[r], first[r + 1])`."""

    first: Ints
    place: Ints
    weight: Floats


class _Tables(NamedTuple):
    initial: Floats
    first_group: Ints  # by target state
    column: Ints  # by group
    incoming: _Arcs  # by group, from states
    outgoing: _Arcs  # by state, into groups


def _arcs(row: Ints, num_rows: int, item: Ints, weight: Floats) -> _Arcs:
    order = np.lexsort((item, row))
    first = offsets_of(np.bincount(row, minlength=num_rows)).astype(np.uint32)
    return _Arcs(first, (item[order] * LANES).astype(np.uint32), weight[order].astype(np.float32))


class LeakyGraph:
    """An epsilon-free graph whose label l reads column l - 1, arranged for the kernel."""

    def __init__(self, graph: Graph, initial: Floats, leak: float) -> None:
        self.leak, self.num_columns = leak, graph.max_label
        pairs = graph.target.astype(np.int64) * self.num_columns + graph.label - 1
        groups, group = np.unique(pairs, return_inverse=True)
        target, column = np.divmod(groups, self.num_columns)
        weight = np.exp(graph.score)
        self._tables = _Tables(
            initial=initial.astype(np.float32),
            first_group=offsets_of(np.bincount(target, minlength=graph.num_states)).astype(np.uint32),
            column=column.astype(np.uint32),
            incoming=_arcs(group, len(groups), graph.source, weight),
            outgoing=_arcs(graph.source, graph.num_states, group, weight),
        )

    def occupancies(self, scores: Sequence[Floats]) -> list[tuple[float, Floats]]:
        """For each [T, V] matrix, log Z and the occupancies. The clamp does not zero them, as in Kaldi."""
        if any(each.shape[1] < self.num_columns for each in scores):
            raise InputError(f"the denominator graph needs {self.num_columns} columns of scores")
        by_length = sorted(range(len(scores)), key=lambda i: -len(scores[i]))
        results: dict[int, tuple[float, Floats]] = {}
        for first in range(0, len(scores), LANES):
            tile = by_length[first : first + LANES]
            results.update(zip(tile, self._tile([scores[i] for i in tile]), strict=True))
        return [results[i] for i in range(len(scores))]

    def _tile(self, scores: list[Floats]) -> list[tuple[float, Floats]]:
        lengths = np.array([len(each) for each in scores])
        check_trellis(int(lengths[0]), len(self._tables.column) * LANES // 2)
        first_row, x = offsets_of(lengths), np.concatenate(scores, dtype=np.float32)
        flow = np.empty((lengths[0], len(self._tables.column), LANES), np.float32)
        norm = np.empty((lengths[0] + 1, LANES), np.float32)
        occupancy = np.zeros_like(x)
        _forward(self._tables, self.leak, x, first_row, flow, norm)
        _backward(self._tables, self.leak, x, first_row, flow, norm, occupancy)
        log_norm = np.log(norm, dtype=np.float64)
        return [
            (float(log_norm[: length + 1, lane].sum()) + math.log1p(self.leak), occupancy[row : row + length])
            for lane, (row, length) in enumerate(zip(first_row, lengths, strict=False))
        ]


@inline
def _weighted_sum(arcs: _Arcs, row: int, vectors: Floats) -> Vector:
    total = splat(0.0)
    for a in range(arcs.first[row], arcs.first[row + 1]):
        total += load(vectors, arcs.place[a]) * arcs.weight[a]
    return total


@inline
def _emissions(x: Floats, first_row: Ints, t: int, emission: Floats) -> None:
    """emission[column, lane] = e[t]. A lane past its end gets 1."""
    columns = x.shape[1]
    for lane in range(LANES):
        if lane + 1 < len(first_row) and first_row[lane] + t < first_row[lane + 1]:
            row = first_row[lane] + t
            for column in range(columns):
                emission[column, lane] = x[row, column]
        else:
            for column in range(columns):
                emission[column, lane] = 0.0
    for place in range(0, columns * LANES, LANES):
        store(emission, place, narrow(wide_exp(minimum(maximum(load(emission, place), -CLAMP), CLAMP))))


@kernel
def _forward(graph: _Tables, leak: float, x: Floats, first_row: Ints, flow: Floats, norm: Floats) -> None:
    states, (frames, groups, _) = len(graph.initial), flow.shape
    alpha, leaked = np.empty((states, LANES), np.float32), np.empty((states, LANES), np.float32)
    emission = np.empty((x.shape[1], LANES), np.float32)
    for s in range(states):
        store(alpha, s * LANES, splat(graph.initial[s]))
    store(norm, 0, splat(1.0))
    for t in range(frames):
        _emissions(x, first_row, t, emission)
        scale, total = 1.0 / load(norm, t * LANES), splat(0.0)
        for s in range(states):
            store(leaked, s * LANES, load(alpha, s * LANES) * scale + leak * graph.initial[s])
        for s in range(states):
            arriving = splat(0.0)
            for g in range(np.intp(graph.first_group[s]), np.intp(graph.first_group[s + 1])):
                through = _weighted_sum(graph.incoming, g, leaked) * load(emission, graph.column[g] * LANES)
                store(flow, (t * groups + g) * LANES, through)
                arriving += through
            store(alpha, s * LANES, arriving)
            total += arriving
        store(norm, (t + 1) * LANES, maximum(total, 1e-35))  # a lane that dies must not spread NaN


@kernel
def _backward(
    graph: _Tables, leak: float, x: Floats, first_row: Ints, flow: Floats, norm: Floats, occupancy: Floats
) -> None:
    states, columns, (frames, groups, _) = len(graph.initial), x.shape[1], flow.shape
    b, onward = np.zeros((states, LANES), np.float32), np.empty((groups, LANES), np.float32)
    emission, by_column = np.empty((columns, LANES), np.float32), np.zeros((columns, LANES), np.float32)
    ending = np.zeros(LANES, np.float32)
    leaked = splat(0.0)
    for t in range(frames - 1, -1, -1):
        _emissions(x, first_row, t, emission)
        for lane in range(len(first_row) - 1):
            ending[lane] = first_row[lane] + t + 1 == first_row[lane + 1]
        # Where a sequence ends, b is 1 / (1 + c) in every state, and 1 once the leak is added.
        shared, scale = leaked * leak + load(ending, 0), 1.0 / load(norm, (t + 1) * LANES)
        for s in range(states):
            beta = (load(b, s * LANES) + shared) * scale
            for g in range(np.intp(graph.first_group[s]), np.intp(graph.first_group[s + 1])):
                place = graph.column[g] * LANES
                store(by_column, place, load(by_column, place) + beta * load(flow, (t * groups + g) * LANES))
                store(onward, g * LANES, beta * load(emission, place))
        leaked = splat(0.0)
        for s in range(states):
            leaving = _weighted_sum(graph.outgoing, s, onward)
            store(b, s * LANES, leaving)
            leaked += leaving * graph.initial[s]
        for lane in range(len(first_row) - 1):
            if first_row[lane] + t < first_row[lane + 1]:
                for column in range(columns):
                    occupancy[first_row[lane] + t, column] = by_column[column, lane]
        for column in range(columns):
            store(by_column, column * LANES, splat(0.0))
