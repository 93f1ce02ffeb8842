"""LF-MMI's denominator, by the equations of fsa/leaky_sum.py, with one block for each utterance.

A thread adds up one run of arcs at a time. A long sum is cut into several runs, so that it holds no warp up. Going
forward, each run is a group of its own. Runs of like length are interleaved, so that a warp reads neighbouring arcs.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import block_sum
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.leaky_sum import CLAMP
from seqtrain.runtime.device import IS_SIMULATED, beside
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError

_FLOAT32 = np.dtype(np.float32)
_LONGEST_RUN = 3 if IS_SIMULATED else 32
_SIDE_BY_SIDE = 32  # runs

# The rows of the table that has a column for each run.
_FIRST, _END, _STATE, _COLUMN = range(4)


class _Runs(NamedTuple):
    row: Ints  # by run: the sum that it is a part of
    first: Ints  # by run: the place of its first arc
    end: Ints
    run: Ints  # by arc
    place: Ints  # by arc

    @classmethod
    def of(cls, row_of_arc: Ints) -> "_Runs":
        order = np.argsort(row_of_arc, kind="stable")
        rows = row_of_arc[order]
        step = (np.arange(len(rows)) - np.searchsorted(rows, rows)) % _LONGEST_RUN
        unsorted_run = np.cumsum(step == 0) - 1
        lengths = np.bincount(unsorted_run)
        longest_first = np.argsort(-lengths, kind="stable")
        lengths = lengths[longest_first]
        bundle, lane = np.divmod(np.arange(len(lengths)), _SIDE_BY_SIDE)
        first = offsets_of(_SIDE_BY_SIDE * lengths[::_SIDE_BY_SIDE])[bundle] + lane
        run = np.argsort(longest_first)[unsorted_run]
        place = first[run] + _SIDE_BY_SIDE * step
        by_arc = np.argsort(order)
        return cls(rows[step == 0][longest_first], first, first + _SIDE_BY_SIDE * lengths, run[by_arc], place[by_arc])

    def beside(self, like: Tensor, targets: tuple[Ints, ...], items: Ints, weights: Floats) -> tuple[Tensor, ...]:
        """Give the table, with the `targets` of each run as its last rows, and each place's item and weight."""
        placed = np.zeros((2, self.end.max()))
        placed[:, self.place] = items, weights
        table = beside(like, [self.first, self.end, *targets], np.int32)
        return table, beside(like, placed[0], np.int32), beside(like, placed[1], np.float32)


class GpuLeakyGraph:
    """On the device of `like`."""

    def __init__(self, like: Tensor, graph: Graph, initial: Floats, leak: float) -> None:
        self._leak = leak
        self._columns = graph.max_label
        self._initial = beside(like, initial, np.float32)
        weight = np.exp(graph.score)
        groups = _Runs.of(graph.target.astype(np.int64) * self._columns + graph.label - 1)
        leaving = _Runs.of(graph.source)
        self._groups = len(groups.row)
        self._arcs = (
            *groups.beside(like, np.divmod(groups.row, self._columns), graph.source, weight),
            *leaving.beside(like, (leaving.row,), groups.run, weight),
        )

    def occupancies(self, x: Tensor, frames: Ints) -> tuple[Tensor, Tensor]:
        """Compute log Z and the occupancies.

        `x` holds the utterances end to end. log Z is NaN where the occupancies do not add up to one.
        """
        if x.shape[1] < self._columns:
            raise InputError(f"the denominator graph needs {self._columns} columns of scores")
        count = len(frames)
        floats = 2 * len(self._initial) + self._groups  # are read at random, so they lie in shared memory if they fit
        is_shared = 4 * floats <= _forward_backward.shared_bytes_on(x.device)
        unshared = x.new_empty(count, 0 if is_shared else floats)
        kept = x.new_empty(len(x), self._groups), x.new_empty(len(x))
        totals = x.new_empty(count, dtype=torch.float64)
        occupancy = torch.zeros_like(x)
        emission = x.clamp(-CLAMP, CLAMP).exp_()
        first_row = beside(x, offsets_of(frames), np.int64)
        arguments = emission, first_row, self._leak, self._initial, *self._arcs, *kept, unshared, occupancy, totals
        _forward_backward.launch((count,), *arguments, width=self._groups, shared_bytes=4 * floats * is_shared)
        return totals, occupancy


@device_function
def _sum_of_run(table: Ints, run: int, items: Ints, weights: Floats, values: Floats) -> np.float32:
    """Unsigned indices spare the code that would count from the end."""
    total = np.float32(0)
    for place in range(table[_FIRST, run], table[_END, run], _SIDE_BY_SIDE):
        total += weights[np.uint32(place)] * values[np.uint32(items[np.uint32(place)])]
    return total


@kernel(
    "float32[2] int64[1] float32 float32[1] int32[2] int32[1] float32[1] int32[2] int32[1] float32[1] "
    "float32[2] float32[1] float32[2] float32[2] float64[1]",
    threads=1024,
)
def _forward_backward(
    emissions: Floats,
    first_row: Ints,
    leak: float,
    initial: Floats,
    groups: Ints,
    sources: Ints,
    in_weights: Floats,
    leaving: Ints,
    reached_groups: Ints,
    out_weights: Floats,
    flows: Floats,
    norm: Floats,
    unshared: Floats,
    occupancies: Floats,
    totals: Floats,
) -> None:
    utterance = cuda.blockIdx.x
    own = cuda.threadIdx.x
    threads = cuda.blockDim.x
    states = len(initial)
    shared_memory = cuda.shared.array(0, _FLOAT32)
    scratch = unshared[utterance] if unshared.shape[1] else shared_memory
    a = scratch[:states]
    gathered = scratch[states : 2 * states]
    onward = scratch[2 * states :]

    for s in range(own, states, threads):
        a[s] = (np.float32(1) + leak) * initial[s]
        gathered[s] = 0
    cuda.syncthreads()
    for row in range(first_row[utterance], first_row[utterance + 1]):
        emission = emissions[row]
        flow = flows[row]
        part = np.float32(0)
        for g in range(own, len(flow), threads):
            through = emission[groups[_COLUMN, g]] * _sum_of_run(groups, g, sources, in_weights, a)
            flow[g] = through
            cuda.atomic.add(gathered, groups[_STATE, g], through)
            part += through
        total = np.float32(max(block_sum(part), 1e-35))
        if own == 0:
            norm[row] = total
        for s in range(own, states, threads):
            a[s] = gathered[s] / total + leak * initial[s]
            gathered[s] = 0
        cuda.syncthreads()

    # B is 1 / (1 + c) at the end, and 1 once the leak is added.
    leaked = np.float32(1)
    is_sound = True
    for row in range(first_row[utterance + 1] - 1, first_row[utterance] - 1, -1):
        emission = emissions[row]
        flow = flows[row]
        occupancy = occupancies[row]
        scale = np.float32(1) / norm[row]
        part = np.float32(0)
        for g in range(own, len(flow), threads):
            column = groups[_COLUMN, g]
            beta = (gathered[groups[_STATE, g]] + leaked) * scale
            onward[g] = beta * emission[column]
            cuda.atomic.add(occupancy, column, beta * flow[g])
            part += beta * flow[g]
        is_sound &= abs(block_sum(part) - 1) < 1e-2
        for s in range(own, states, threads):
            gathered[s] = 0
        cuda.syncthreads()
        part = np.float32(0)
        for run in range(own, leaving.shape[1], threads):
            b = _sum_of_run(leaving, run, reached_groups, out_weights, onward)
            cuda.atomic.add(gathered, leaving[_STATE, run], b)
            part += initial[leaving[_STATE, run]] * b
        leaked = leak * np.float32(block_sum(part))

    log_total = 0.0
    for row in range(first_row[utterance] + own, first_row[utterance + 1], threads):
        log_total += math.log(np.float64(norm[row]))
    log_total = block_sum(log_total) + math.log1p(np.float64(leak))
    if own == 0:
        totals[utterance] = log_total if is_sound else math.nan
