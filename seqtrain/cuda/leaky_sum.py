"""LF-MMI's denominator, by the equations of fsa/leaky_sum.py, with one block for each utterance.

The arcs, sorted by the sum that they go into, are cut into one run for each thread, so a state with very many arcs
holds no thread up. The runs are interleaved in memory, so that neighbouring threads read neighbouring arcs.
"""

import math

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import block_sum
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.leaky_sum import CLAMP
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError

_FLOAT32 = np.dtype(np.float32)
_RUNS = 1024
_AHEAD = 4  # arcs that a thread fetches at once, so that it waits for memory less often


def _runs(like: Tensor, row: Ints, item: Ints, weight: Floats) -> tuple[Tensor, Tensor, Tensor]:
    """Cut the arcs into runs, and return their rows, items and weights.

    Each is [length of a run, runs]. Only a run's last arc into a row names that row; the others have -1.
    """
    order = np.lexsort((item, row))
    length = _AHEAD * -(-len(row) // (_RUNS * _AHEAD))
    spare = 0, -len(row) % length
    padded = np.pad(row[order], spare, "edge"), np.pad(item[order], spare, "edge"), np.pad(weight[order], spare)
    rows, items, weights = (each.reshape(-1, length).T for each in padded)
    rows[:-1][rows[:-1] == rows[1:]] = -1
    return beside(like, rows, np.int32), beside(like, items, np.int32), beside(like, weights, np.float32)


class GpuLeakyGraph:
    """On the device of `like`."""

    def __init__(self, like: Tensor, graph: Graph, initial: Floats, leak: float) -> None:
        self._leak = leak
        self._columns = graph.max_label
        weight = np.exp(graph.score)
        pairs, group = np.unique(graph.target.astype(np.int64) * self._columns + graph.label - 1, return_inverse=True)
        self._initial = beside(like, initial, np.float32)
        self._groups = beside(like, np.divmod(pairs, self._columns), np.int32)  # the targets, and the columns
        self._arcs = *_runs(like, group, graph.source, weight), *_runs(like, graph.source, group, weight)

    def occupancies(self, x: Tensor, frames: Ints) -> tuple[Tensor, Tensor]:
        """Compute log Z and the occupancies.

        `x` holds the utterances end to end. log Z is NaN where the occupancies do not add up to one.
        """
        if x.shape[1] < self._columns:
            raise InputError(f"the denominator graph needs {self._columns} columns of scores")
        states = len(self._initial)
        groups = self._groups.shape[1]
        count = len(frames)
        totals = x.new_empty(count, dtype=torch.float64)
        occupancy = torch.zeros_like(x)
        floats = 2 * states + groups  # that a block reads at random, and so keeps in shared memory if they fit
        is_shared = 4 * floats <= _forward_backward.shared_bytes_on(x.device)
        scratch = x.new_empty(len(x), groups), x.new_empty(len(x)), x.new_empty(count, 0 if is_shared else floats)
        graph = self._leak, self._initial, self._groups, *self._arcs
        emission = x.clamp(-CLAMP, CLAMP).exp_()
        first_row = beside(x, offsets_of(frames), np.int64)
        arguments = emission, first_row, *graph, *scratch, occupancy, totals
        _forward_backward.launch((count,), *arguments, shared_bytes=4 * floats if is_shared else 0)
        return totals, occupancy


@device_function
def _add_weighted(rows: Ints, items: Ints, weights: Floats, values: Floats, out: Floats) -> None:
    terms = cuda.local.array(_AHEAD, np.float32)
    ends = cuda.local.array(_AHEAD, np.int32)
    cuda.syncthreads()
    for run in range(cuda.threadIdx.x, rows.shape[1], cuda.blockDim.x):
        total = np.float32(0)
        for first in range(0, rows.shape[0], _AHEAD):
            for i in range(_AHEAD):
                terms[i] = weights[first + i, run] * values[np.uint32(items[first + i, run])]
                ends[i] = rows[first + i, run]
            for i in range(_AHEAD):
                total += terms[i]
                if ends[i] >= 0:
                    cuda.atomic.add(out, ends[i], total)
                    total = np.float32(0)
    cuda.syncthreads()


@kernel(
    "float32[2] int64[1] float32 float32[1] int32[2] int32[2] int32[2] float32[2] int32[2] int32[2] float32[2] "
    "float32[2] float32[1] float32[2] float32[2] float64[1]",
    threads=_RUNS,
)
def _forward_backward(
    emission: Floats,
    first_row: Ints,
    leak: float,
    initial: Floats,
    groups: Ints,
    in_rows: Ints,
    in_items: Ints,
    in_weights: Floats,
    out_rows: Ints,
    out_items: Ints,
    out_weights: Floats,
    flow: Floats,
    norm: Floats,
    unshared: Floats,
    occupancy: Floats,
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
    by_group = scratch[2 * states :]
    log_total = math.log1p(np.float64(leak))
    for s in range(own, states, threads):
        a[s] = (np.float32(1) + leak) * initial[s]
        gathered[s] = 0
    for row in range(first_row[utterance], first_row[utterance + 1]):
        for g in range(own, groups.shape[1], threads):
            by_group[g] = 0
        _add_weighted(in_rows, in_items, in_weights, a, by_group)
        part = np.float32(0)
        for g in range(own, groups.shape[1], threads):
            through = by_group[g] * emission[row, groups[1, g]]
            flow[row, g] = through
            cuda.atomic.add(gathered, groups[0, g], through)
            part += through
        total = np.float32(max(block_sum(part), 1e-35))
        if own == 0:
            norm[row] = total
            log_total += math.log(np.float64(total))
        for s in range(own, states, threads):
            a[s] = gathered[s] / total + leak * initial[s]
            gathered[s] = 0

    # B is 1 / (1 + c) at the end, and 1 once the leak is added.
    shared = np.float32(1)
    is_sound = True
    cuda.syncthreads()
    for row in range(first_row[utterance + 1] - 1, first_row[utterance] - 1, -1):
        part = np.float32(0)
        for g in range(own, groups.shape[1], threads):
            beta = (gathered[groups[0, g]] + shared) / norm[row]
            by_group[g] = beta * emission[row, groups[1, g]]
            cuda.atomic.add(occupancy, (row, groups[1, g]), beta * flow[row, g])
            part += beta * flow[row, g]
        is_sound &= abs(block_sum(part) - 1) < 1e-2
        for s in range(own, states, threads):
            gathered[s] = 0
        _add_weighted(out_rows, out_items, out_weights, by_group, gathered)
        part = np.float32(0)
        for s in range(own, states, threads):
            part += initial[s] * gathered[s]
        shared = leak * np.float32(block_sum(part))
    if own == 0:
        totals[utterance] = log_total if is_sound else math.nan
