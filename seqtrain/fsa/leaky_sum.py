"""Forward-backward over LF-MMI's denominator graph, with one sequence in each vector lane.

With p the initial distribution, c the leak and e[t] = exp(clamp(scores[t])):

1. alpha[0] = p. At each of the T + 1 times, leak and rescale: a[t] = alpha[t] / n[t] + c p, n[t] = sum(alpha[t]).
2. Arcs with the same target and column form a group g. flow[t, g] = e[t, column] * sum(weight * a[t, source]),
   and alpha[t + 1, s] is the sum of the flows into s. So an arc costs one multiply-add.
3. Every state is final: log Z = sum of log n[t] + log(1 + c).
4. b[t] = d log Z / d a[t]. It is 1 / (1 + c) at a sequence's own end, and 0 after it, which makes lengths free.
   Back through step 1, beta[t] = (b[t] + c dot(p, b[t])) / n[t]; back through step 2, b[t] sums weight * e * beta.
5. The occupancy of a column at frame t is the sum of flow[t, g] * beta[t + 1, target] over its groups.

Nearly every state of an HMM has a self-loop and one other group, so each is given both, if need be with no weight.
Only alpha is stored. Going back, the self-loop's flow comes from alpha[t], and the main group's is what that leaves of
alpha[t + 1]. Any further group is summed again, and takes its beta from its target's main group.

What the leak sends into a group is the same at every frame, so a frame is one sweep over the states. Those that read
the same two columns form a run, whose sums stay in registers. Adding each state's to memory takes twice as long.

A tile is only as wide as its sequences need, so threads that split a window also split this work.
If alpha of all frames would not fit in memory, it is kept at intervals, and computed again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.leaky_tables import LeakyTables, WeightedRows, tables_of
from seqtrain.fsa.stretches import stretches
from seqtrain.kernels.jit import inline, lean_kernel
from seqtrain.kernels.vector import (
    LANES,
    Vector,
    load_first,
    load_like,
    maximum,
    minimum,
    splat_like,
    store,
    store_first,
    transpose_like,
)
from seqtrain.kernels.wide import narrow_exp
from seqtrain.util.arrays import Floats, Ints, aligned_empty, offsets_of
from seqtrain.util.errors import InputError

CLAMP = 30.0  # as in Kaldi; it keeps one frame's products within float32

_WIDTHS = LANES // 2, LANES  # of a tile. A narrower one would leave part of a 256-bit register idle, and gain nothing


class _Tile(NamedTuple):
    """Up to L sequences."""

    lanes: tuple[int, ...]  # L of them; a tuple's length is part of its type, so each width has its own code
    x: Floats  # the sequences, end to end. Going back, occupancies take the place of the scores
    first_row: Ints  # by lane, and one more
    norm: Floats  # [T + 1, L]
    mass: Floats  # [T, L], the sum of each frame's occupancies
    emission: Floats  # [frames of a stretch, columns, L]
    alpha: Floats  # [frames of a stretch + 1, states, L]
    staying: Floats  # [states, L]: weight * e * beta, of the self-loop
    onward: Floats  # [2, groups, L], by t % 2: e * beta of the target
    leaked: Floats  # [L]: c * dot(p, b)
    by_column: Floats  # [columns, L]


class LeakyGraph:
    """An epsilon-free graph whose label l reads column l - 1, arranged for the kernel."""

    def __init__(self, graph: Graph, initial: Floats, leak: float) -> None:
        self.leak = leak
        self.num_columns = graph.max_label
        tables = tables_of(graph, initial, leak)
        self._tables = {lanes: tables.for_width(lanes) for lanes in _WIDTHS}

    def occupancies(self, scores: Sequence[Floats]) -> list[tuple[float, Floats]]:
        """Compute log Z and the occupancies for each [T, V] matrix. The clamp does not zero them, as in Kaldi.

        log Z is NaN where float32 could not hold the sums, which shows as occupancies that do not add up to one.
        """
        if any(each.shape[1] < self.num_columns for each in scores):
            raise InputError(f"the denominator graph needs {self.num_columns} columns of scores")
        by_length = sorted(range(len(scores)), key=lambda i: -len(scores[i]))
        results: dict[int, tuple[float, Floats]] = {}
        for first in range(0, len(scores), LANES):
            members = by_length[first : first + LANES]
            results.update(zip(members, self._sum_tile([scores[i] for i in members]), strict=True))
        return [results[i] for i in range(len(scores))]

    def _sum_tile(self, scores: list[Floats]) -> list[tuple[float, Floats]]:
        """Sum up to LANES sequences side by side. The first is the longest."""
        lanes = next(width for width in _WIDTHS if width >= len(scores))
        graph = self._tables[lanes]
        lengths = [len(each) for each in scores]
        frames = lengths[0]
        states = len(graph.initial)
        groups = len(graph.leak)
        columns = -(-scores[0].shape[1] // lanes) * lanes
        parts = stretches(frames, 4 * lanes * (states + columns), 4 * lanes * states)
        _, held = parts[0]
        tile = _Tile(
            lanes=tuple(range(lanes)),
            x=np.concatenate(scores, dtype=np.float32),
            first_row=offsets_of(np.array(lengths + [0] * (lanes - len(lengths)))),
            norm=aligned_empty(frames + 1, lanes),
            mass=aligned_empty(frames, lanes),
            emission=aligned_empty(held, columns, lanes),
            alpha=aligned_empty(held + 1, states, lanes),
            staying=aligned_empty(states, lanes),
            onward=aligned_empty(2, groups, lanes),
            leaked=np.zeros(lanes, np.float32),
            by_column=aligned_empty(columns, lanes),
        )
        tile.alpha[0] = graph.initial[:, None]
        tile.norm[0] = 1
        tile.staying[:] = 0
        tile.onward[frames % 2] = 0
        _forward_backward(graph, tile, parts)

        totals = np.log(tile.norm, dtype=np.float64).cumsum(axis=0) + math.log1p(self.leak)
        is_unsound = ~(np.abs(tile.mass - 1) < 1e-2)
        totals[1:][np.logical_or.accumulate(is_unsound)] = math.nan
        return [
            (float(totals[length, lane]), tile.x[row : row + length])
            for lane, (row, length) in enumerate(zip(tile.first_row.tolist(), lengths, strict=False))
        ]


def _forward_backward(graph: LeakyTables, tile: _Tile, parts: list[tuple[int, int]]) -> None:
    *earlier, last = parts
    kept = []
    for start, stop in earlier:
        kept.append(tile.alpha[0].copy())
        _forward(graph, tile, start, stop)
        tile.alpha[0] = tile.alpha[stop - start]
    _forward(graph, tile, *last)
    _backward(graph, tile, *last)
    for start, stop in reversed(earlier):
        tile.alpha[0] = kept.pop()
        _forward(graph, tile, start, stop)
        _backward(graph, tile, start, stop)


@inline
def _add(vectors: Floats, place: int, values: Vector) -> None:
    store(vectors, place, load_like(vectors, place, values) + values)


@inline
def _term(arcs: WeightedRows, a: np.int64, vectors: Floats, like: Vector) -> Vector:
    return load_like(vectors, arcs.place[np.uint64(a)], like) * arcs.weight[np.uint64(a)]


@inline
def _weighted_sum(arcs: WeightedRows, row: int, vectors: Floats, total: Vector) -> Vector:
    """Long rows go by fours, so that each addition need not wait for the one before."""
    a = np.int64(arcs.first[row])
    stop = np.int64(arcs.first[np.uint32(row + 1)])
    while a + 4 <= stop:
        part = _term(arcs, a, vectors, total) + _term(arcs, a + 1, vectors, total)
        total += part + _term(arcs, a + 2, vectors, total) + _term(arcs, a + 3, vectors, total)
        a += 4
    while a < stop:
        total += _term(arcs, a, vectors, total)
        a += 1
    return total


@inline
def _emissions(tile: _Tile, t: int, emission: Floats, zero: Vector) -> None:
    """Set emission[column, lane] to e[t]. A lane past its end gets 1."""
    lanes = len(tile.lanes)
    columns = tile.x.shape[1]
    for first in range(0, columns, lanes):
        for lane in range(lanes):
            row = tile.first_row[lane] + t
            e = zero + 1.0
            if row < tile.first_row[lane + 1]:
                x = load_first(tile.x, row * columns + first, columns - first, zero)
                e = narrow_exp(minimum(maximum(x, -CLAMP), CLAMP))
            store(emission, (first + lane) * lanes, e)
        transpose_like(emission, first * lanes, zero)


@inline
def _hand_out_occupancies(tile: _Tile, t: int, zero: Vector) -> None:
    lanes = len(tile.lanes)
    columns = tile.x.shape[1]
    mass = zero
    for place in range(0, columns * lanes, lanes):
        mass += load_like(tile.by_column, place, zero)
    store(tile.mass, t * lanes, mass)
    for first in range(0, columns, lanes):
        transpose_like(tile.by_column, first * lanes, zero)
        for lane in range(lanes):
            row = tile.first_row[lane] + t
            values = maximum(load_like(tile.by_column, (first + lane) * lanes, zero), 0.0)
            if row < tile.first_row[lane + 1]:
                store_first(tile.x, row * columns + first, columns - first, values)


@inline
def _arriving(graph: LeakyTables, group: int, alpha: Floats, scale: Vector) -> Vector:
    """Sum weight * a[source] over a group."""
    return _weighted_sum(graph.incoming, group, alpha, splat_like(0.0, scale)) * scale + graph.leak[group]


@lean_kernel
def _forward(graph: LeakyTables, tile: _Tile, start: int, stop: int) -> None:
    lanes = len(tile.lanes)
    zero = splat_like(0.0, tile.lanes)
    runs = graph.runs
    further = graph.further
    for t in range(start, stop):
        emission = tile.emission[t - start]
        alpha = tile.alpha[t - start]
        next_alpha = tile.alpha[t - start + 1]
        _emissions(tile, t, emission, zero)
        scale = 1.0 / load_like(tile.norm, t * lanes, zero)
        total = zero
        for r in range(len(runs.loop_weight)):
            looping = load_like(emission, runs.loop_column[r], zero) * runs.loop_weight[r]
            main = load_like(emission, runs.main_column[r], zero)
            for s in range(runs.first[r], runs.first[r + 1]):
                flow = (load_like(alpha, s * lanes, zero) * scale + graph.state_leak[s]) * looping
                flow += _arriving(graph, s, alpha, scale) * main
                store(next_alpha, s * lanes, flow)
                total += flow
        for i in range(len(further.target)):
            flow = _arriving(graph, len(alpha) + i, alpha, scale) * load_like(emission, further.column[i], zero)
            _add(next_alpha, further.target[i], flow)
            total += flow
        store(tile.norm, (t + 1) * lanes, maximum(total, 1e-35))  # a lane that dies must not spread NaN


@lean_kernel
def _backward(graph: LeakyTables, tile: _Tile, start: int, stop: int) -> None:
    lanes = len(tile.lanes)
    zero = splat_like(0.0, tile.lanes)
    runs = graph.runs
    further = graph.further
    by_column = tile.by_column
    for t in range(stop - 1, start - 1, -1):
        emission = tile.emission[t - start]
        alpha = tile.alpha[t - start]
        next_alpha = tile.alpha[t - start + 1]
        onward = tile.onward[t % 2]
        later = tile.onward[1 - t % 2]
        for place in range(0, by_column.size, lanes):
            store(by_column, place, zero)
        # Where a sequence ends, b is 1 / (1 + c) in every state, and 1 once the leak is added.
        for lane in range(lanes):
            tile.leaked[lane] += tile.first_row[lane] + t + 1 == tile.first_row[lane + 1]
        shared = load_like(tile.leaked, 0, zero)
        scale = 1.0 / load_like(tile.norm, t * lanes, zero)
        next_scale = 1.0 / load_like(tile.norm, (t + 1) * lanes, zero)
        leaked = zero
        for r in range(len(runs.loop_weight)):
            looping = load_like(emission, runs.loop_column[r], zero) * next_scale * runs.loop_weight[r]
            main = load_like(emission, runs.main_column[r], zero) * next_scale
            of_alpha = of_next_alpha = of_loop_leak = of_main_leak = zero  # sums of b, with its leak, times these
            for s in range(runs.first[r], runs.first[r + 1]):
                b = _weighted_sum(graph.outgoing, s, later, load_like(tile.staying, s * lanes, zero) + shared)
                store(tile.staying, s * lanes, b * looping)
                store(onward, s * lanes, b * main)
                of_alpha += b * load_like(alpha, s * lanes, zero)
                of_next_alpha += b * load_like(next_alpha, s * lanes, zero)
                of_loop_leak += b * graph.state_leak[s]
                of_main_leak += b * graph.leak[s]
            occupancy = (of_alpha * scale + of_loop_leak) * looping
            _add(by_column, runs.loop_column[r], occupancy)
            _add(by_column, runs.main_column[r], of_next_alpha * next_scale - occupancy)
            leaked += of_loop_leak * looping + of_main_leak * main
        for i in range(len(further.target)):
            group = len(alpha) + i
            ratio = load_like(emission, further.column[i], zero) / load_like(emission, further.main_column[i], zero)
            entering = load_like(onward, further.target[i], zero) * ratio
            store(onward, group * lanes, entering)
            occupancy = entering * _arriving(graph, group, alpha, scale)
            _add(by_column, further.column[i], occupancy)
            _add(by_column, further.main_column[i], 0.0 - occupancy)
            leaked += entering * graph.leak[group]
        store(tile.leaked, 0, leaked)
        _hand_out_occupancies(tile, t, zero)
