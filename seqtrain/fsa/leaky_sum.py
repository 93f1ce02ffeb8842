"""Forward-backward over LF-MMI's denominator graph, with one sequence in each vector lane.

With p the initial distribution, c the leak and e[t] = exp(clamp(scores[t])):

1. alpha[0] = p. At each of the T + 1 times, leak and rescale: a[t] = alpha[t] / n[t] + c p, n[t] = sum(alpha[t]).
2. Arcs with the same target and column form a group g. flow[t, g] = e[t, column] * sum(weight * a[t, source]),
   and alpha[t + 1, s] is the sum of the flows into s. So an arc costs one multiply-add.
3. Every state is final: log Z = sum of log n[t] + log(1 + c).
4. b[t] = d log Z / d a[t]. It is 1 / (1 + c) at a sequence's own end, and 0 after it, which makes lengths free.
   Back through step 1, beta[t] = (b[t] + c dot(p, b[t])) / n[t]; back through step 2, b[t] sums weight * e * beta.
5. The occupancy of a column at frame t is the sum of flow[t, g] * beta[t + 1, target] over its groups.

What the leak sends into a group is the same at every frame, so neither a nor b is stored, and a frame is one sweep
over the states. Those are numbered by how many arcs they have, so the CPU can predict where each short loop ends.
If the flows of all frames would not fit in memory, alpha is kept at intervals, and they are computed again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.stretches import stretches
from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.vector import (
    LANES,
    Vector,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
    store_first,
    transpose,
)
from seqtrain.kernels.wide import narrow, wide_exp
from seqtrain.util.arrays import Floats, Ints, aligned_empty, offsets_of
from seqtrain.util.errors import InputError

CLAMP = 30.0  # as in Kaldi; it keeps one frame's products within float32


class _Arcs(NamedTuple):
    """Rows of weighted sums: row r adds up weight * vector at place, over `[first[r], first[r + 1])`."""

    first: Ints
    place: Ints
    weight: Floats


class _Tables(NamedTuple):
    first_group: Ints  # by target state
    column: Ints  # by group, the place of its column's vector
    leak: Floats  # by group, the sum of weight * c * p[source]
    incoming: _Arcs  # by group, from states
    outgoing: _Arcs  # by state, into groups


class _Tile(NamedTuple):
    """Up to LANES sequences."""

    x: Floats  # the sequences, end to end
    occupancy: Floats  # the same shape
    first_row: Ints  # by lane, and one more
    norm: Floats  # [T + 1, LANES]
    mass: Floats  # [T, LANES], the sum of each frame's occupancies
    emission: Floats  # [frames of a stretch, columns, LANES]
    flow: Floats  # [frames of a stretch, groups, LANES]
    alpha: Floats  # [2, states, LANES], by t % 2
    onward: Floats  # [2, groups, LANES], by t % 2: e * beta of the target
    by_column: Floats  # [columns, LANES]


def _arcs(row: Ints, num_rows: int, item: Ints, weight: Floats) -> _Arcs:
    order = np.lexsort((item, row))
    first = offsets_of(np.bincount(row, minlength=num_rows)).astype(np.uint32)
    return _Arcs(first, _places(item[order]), weight[order].astype(np.float32))


def _places(vectors: Ints) -> Ints:
    return (vectors * LANES).astype(np.uint32)


class LeakyGraph:
    """An epsilon-free graph whose label l reads column l - 1, arranged for the kernel."""

    def __init__(self, graph: Graph, initial: Floats, leak: float) -> None:
        self.leak = leak
        self.num_columns = graph.max_label
        states = graph.num_states
        pairs = graph.target.astype(np.int64) * self.num_columns + graph.label - 1
        pairs, pair, size = np.unique(pairs, return_inverse=True, return_counts=True)
        target, column = np.divmod(pairs, self.num_columns)
        old_state = np.lexsort([np.bincount(each, minlength=states) for each in (graph.source, graph.target, target)])
        new_state = np.argsort(old_state)
        old_group = np.lexsort((size, new_state[target]))
        source = new_state[graph.source]
        group = np.argsort(old_group)[pair]
        weight = np.exp(graph.score)
        self._initial = initial[old_state]
        self._tables = _Tables(
            first_group=offsets_of(np.bincount(new_state[target], minlength=states)).astype(np.uint32),
            column=_places(column[old_group]),
            leak=np.bincount(group, weight * leak * initial[graph.source]).astype(np.float32),
            incoming=_arcs(group, len(pairs), source, weight),
            outgoing=_arcs(source, states, group, weight),
        )

    def occupancies(self, scores: Sequence[Floats]) -> list[tuple[float, Floats]]:
        """For each [T, V] matrix, log Z and the occupancies. The clamp does not zero them, as in Kaldi.

        log Z is NaN where float32 could not hold the sums, which shows as occupancies that do not add up to one.
        """
        if any(each.shape[1] < self.num_columns for each in scores):
            raise InputError(f"the denominator graph needs {self.num_columns} columns of scores")
        by_length = sorted(range(len(scores)), key=lambda i: -len(scores[i]))
        results: dict[int, tuple[float, Floats]] = {}
        for first in range(0, len(scores), LANES):
            tile = by_length[first : first + LANES]
            results.update(zip(tile, self._tile([scores[i] for i in tile]), strict=True))
        return [results[i] for i in range(len(scores))]

    def _tile(self, scores: list[Floats]) -> list[tuple[float, Floats]]:
        graph = self._tables
        lengths = [len(each) for each in scores]
        x = np.concatenate(scores, dtype=np.float32)
        states = len(self._initial)
        groups = len(graph.column)
        columns = -(-x.shape[1] // LANES) * LANES
        parts = stretches(lengths[0], 4 * LANES * (groups + columns), 4 * LANES * states)
        frames = lengths[0]
        held = parts[0][1]
        sizes = (frames + 1,), (frames,), (held, columns), (held, groups), (2, states), (2, groups), (columns,)
        first_row = offsets_of(np.array(lengths + [0] * (LANES - len(lengths))))
        tile = _Tile(x, np.empty_like(x), first_row, *(aligned_empty(*size, LANES) for size in sizes))

        tile.alpha[0] = self._initial[:, None]
        tile.norm[0] = 1
        tile.onward[frames % 2] = 0
        kept = []
        for start, stop in parts:
            kept.append(tile.alpha[start % 2].copy() if stop < frames else None)
            _forward(graph, tile, start, stop)
        for start, stop in reversed(parts):
            if (alpha := kept.pop()) is not None:
                tile.alpha[start % 2] = alpha
                _forward(graph, tile, start, stop)
            _backward(graph, tile, start, stop)
        totals = np.log(tile.norm, dtype=np.float64).cumsum(axis=0) + math.log1p(self.leak)
        totals[1:][np.logical_or.accumulate(~(np.abs(tile.mass - 1) < 1e-2))] = math.nan
        return [
            (float(totals[length, lane]), tile.occupancy[row : row + length])
            for lane, (row, length) in enumerate(zip(first_row.tolist(), lengths, strict=False))
        ]


@inline
def _weighted_sum(arcs: _Arcs, row: int, vectors: Floats) -> Vector:
    total = splat(0.0)
    for a in range(arcs.first[row], arcs.first[np.uint32(row + 1)]):
        total += load(vectors, arcs.place[a]) * arcs.weight[a]
    return total


@inline
def _emissions(tile: _Tile, t: int, emission: Floats) -> None:
    """emission[column, lane] = e[t]. A lane past its end gets 1."""
    columns = tile.x.shape[1]
    for first in range(0, columns, LANES):
        for lane in range(LANES):
            row = tile.first_row[lane] + t
            count = columns - first if row < tile.first_row[lane + 1] else 0
            x = load_first(tile.x, row * columns + first, count, 0.0)
            store(emission, (first + lane) * LANES, narrow(wide_exp(minimum(maximum(x, -CLAMP), CLAMP))))
        transpose(emission, first * LANES)


@inline
def _hand_out_occupancies(tile: _Tile, t: int) -> None:
    columns = tile.x.shape[1]
    mass = splat(0.0)
    for place in range(0, columns * LANES, LANES):
        mass += load(tile.by_column, place)
    store(tile.mass, t * LANES, mass)
    for first in range(0, columns, LANES):
        transpose(tile.by_column, first * LANES)
        for lane in range(LANES):
            row = tile.first_row[lane] + t
            values = load(tile.by_column, (first + lane) * LANES)
            if row < tile.first_row[lane + 1]:
                store_first(tile.occupancy, row * columns + first, columns - first, values)


@kernel
def _forward(graph: _Tables, tile: _Tile, start: int, stop: int) -> None:
    for t in range(start, stop):
        emission = tile.emission[t - start]
        flow = tile.flow[t - start]
        alpha = tile.alpha[t % 2]
        next_alpha = tile.alpha[1 - t % 2]
        _emissions(tile, t, emission)
        scale = 1.0 / load(tile.norm, t * LANES)
        total = splat(0.0)
        for s in range(len(alpha)):
            arriving = splat(0.0)
            for g in range(graph.first_group[s], graph.first_group[s + 1]):
                through = _weighted_sum(graph.incoming, g, alpha) * scale + graph.leak[g]
                through = through * load(emission, graph.column[g])
                store(flow, g * LANES, through)
                arriving += through
            store(next_alpha, s * LANES, arriving)
            total += arriving
        store(tile.norm, (t + 1) * LANES, maximum(total, 1e-35))  # a lane that dies must not spread NaN


@kernel
def _backward(graph: _Tables, tile: _Tile, start: int, stop: int) -> None:
    by_column = tile.by_column
    ending = np.empty(LANES, np.float32)
    leaked = splat(0.0)
    for g in range(len(graph.leak)):
        leaked += load(tile.onward[stop % 2], g * LANES) * graph.leak[g]
    for t in range(stop - 1, start - 1, -1):
        emission = tile.emission[t - start]
        flow = tile.flow[t - start]
        onward = tile.onward[t % 2]
        later = tile.onward[1 - t % 2]
        for lane in range(LANES):
            ending[lane] = tile.first_row[lane] + t + 1 == tile.first_row[lane + 1]
        for place in range(0, by_column.size, LANES):
            store(by_column, place, splat(0.0))
        # Where a sequence ends, b is 1 / (1 + c) in every state, and 1 once the leak is added.
        shared = leaked + load(ending, 0)
        scale = 1.0 / load(tile.norm, (t + 1) * LANES)
        leaked = splat(0.0)
        for s in range(len(graph.first_group) - 1):
            beta = (_weighted_sum(graph.outgoing, s, later) + shared) * scale
            leaking = splat(0.0)
            for g in range(graph.first_group[s], graph.first_group[s + 1]):
                place = graph.column[g]
                store(by_column, place, load(by_column, place) + beta * load(flow, g * LANES))
                weighted = beta * load(emission, place)
                store(onward, g * LANES, weighted)
                leaking += weighted * graph.leak[g]
            leaked += leaking
        _hand_out_occupancies(tile, t)
