"""A transducer's kernels. `transducer/cells.py` and `transducer/alignments.py` have their equations.

A block takes one cell's logits, or one utterance's cells. Every arc leads to a later diagonal t + u, so the cells of
one diagonal are summed side by side. Two blocks compute the alphas and the betas at once, and the posteriors follow.
"""

import math

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import softmax_terms
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints

_ALPHA, _BETA = range(2)


def read_cells(logits: Tensor, columns: int, labels: Tensor, blank: int) -> Tensor:
    cells = logits.new_zeros((len(logits), 3), dtype=torch.float64)
    _read.launch((len(logits),), logits.contiguous(), columns, labels, blank, cells, width=columns // 16)
    return cells


def write_gradient(
    logits: Tensor, columns: int, labels: Tensor, blank: int, normalisers: Tensor, d_cells: Tensor, grad: Tensor
) -> None:
    by_cell = normalisers.contiguous(), d_cells.contiguous()
    _write.launch((len(logits),), logits.contiguous(), columns, labels, blank, *by_cell, grad, width=columns // 16)


def sum_alignments(cells: Tensor, frames: Ints, counts: Ints, arcs: Ints, least: float) -> tuple[Tensor, Tensor]:
    cells = cells.contiguous()
    lengths = beside(cells, np.column_stack([frames, counts]), np.int64)
    table = beside(cells, arcs, np.int64)
    count, longest, height, _ = cells.shape
    sums = cells.new_empty((count, 2, longest, height))
    totals = cells.new_empty(count)
    posteriors = torch.zeros_like(cells)
    _sum.launch((count, 2), cells, lengths, table, sums, totals, width=height)
    _posteriors.launch((longest, count), cells, lengths, table, math.log(least), sums, totals, posteriors, width=height)
    return totals, posteriors


@kernel("float32[2] int64 int32[1] int64 float64[2]", threads=128)
def _read(x: Floats, columns: int, labels: Ints, blank: int, cells: Floats) -> None:
    row = cuda.blockIdx.x
    if labels[row] < 0:
        return
    peak, total = softmax_terms(x[row, :columns])
    if cuda.threadIdx.x == 0:
        normaliser = np.float64(peak) + math.log(total)
        cells[row, 0] = np.float64(x[row, blank]) - normaliser
        cells[row, 1] = np.float64(x[row, labels[row]]) - normaliser
        cells[row, 2] = normaliser


@kernel("float32[2] int64 int32[1] int64 float64[1] float64[2] float32[2]", threads=128)
def _write(
    x: Floats, columns: int, labels: Ints, blank: int, normalisers: Floats, d_cells: Floats, grad: Floats
) -> None:
    row = cuda.blockIdx.x
    d_blank = d_cells[row, 0]
    d_label = d_cells[row, 1]
    if labels[row] < 0 or (d_blank == 0 and d_label == 0):
        return
    shift = np.float32(normalisers[row])
    scale = np.float32(-(d_blank + d_label) * math.exp(np.float64(shift) - normalisers[row]))
    for column in range(cuda.threadIdx.x, columns, cuda.blockDim.x):
        value = math.exp(x[row, column] - shift) * scale
        if column == blank:
            value += np.float32(d_blank)
        if column == labels[row]:
            value += np.float32(d_label)
        grad[row, column] = value


@device_function
def _arc_score(cells: Floats, arc: Ints, t: int, u: int) -> float:
    return cells[t, u, arc[1]] + (cells[t, u, arc[2]] if arc[2] else 0.0)


@device_function
def _leaving(cells: Floats, beta: Floats, frames: int, count: int, arc: Ints, t: int, u: int) -> float:
    """Score an arc out of a cell, and all that follows it."""
    later = t + arc[0]
    place = u + arc[1]
    if later > frames or place > count or (later == frames and (place < count or arc[1] == 1)):
        return -math.inf
    return _arc_score(cells, arc, t, u) + (0.0 if later == frames else beta[later, place])


@device_function
def _arriving(cells: Floats, alpha: Floats, arc: Ints, t: int, u: int) -> float:
    """Score an arc into a cell, and all that comes before it."""
    earlier = t - arc[0]
    place = u - arc[1]
    if earlier < 0 or place < 0:
        return -math.inf
    return alpha[earlier, place] + _arc_score(cells, arc, earlier, place)


@device_function
def _with_term(best: float, total: float, score: float) -> tuple[float, float]:
    """Add exp(score) to the sum exp(best) * total."""
    if score == -math.inf:
        return best, total
    ratio = math.exp(np.float32(-abs(score - best)))
    return (score, total * ratio + 1) if score > best else (best, total + ratio)


@kernel("float64[4] int64[2] int64[2] float64[4] float64[1]", threads=512)
def _sum(all_cells: Floats, lengths: Ints, arcs: Ints, all_sums: Floats, totals: Floats) -> None:
    n = cuda.blockIdx.x
    side = cuda.blockIdx.y
    frames = lengths[n, 0]
    count = lengths[n, 1]
    cells = all_cells[n]
    sums = all_sums[n, side]
    for step in range(frames + count):
        diagonal = frames + count - 1 - step if side == _BETA else step
        for u in range(max(0, diagonal - frames + 1) + cuda.threadIdx.x, min(diagonal, count) + 1, cuda.blockDim.x):
            t = diagonal - u
            best, total = (0.0, 1.0) if side == _ALPHA and diagonal == 0 else (-math.inf, 0.0)
            for k in range(len(arcs)):
                if side == _BETA:
                    score = _leaving(cells, sums, frames, count, arcs[k], t, u)
                else:
                    score = _arriving(cells, sums, arcs[k], t, u)
                best, total = _with_term(best, total, score)
            sums[t, u] = -math.inf if total == 0 else best + math.log(total)
        cuda.syncthreads()
    if side == _BETA and cuda.threadIdx.x == 0:
        totals[n] = sums[0, 0] if frames else -math.inf if count else 0.0


@kernel("float64[4] int64[2] int64[2] float64 float64[4] float64[1] float64[4]", threads=128)
def _posteriors(
    cells: Floats, lengths: Ints, arcs: Ints, log_least: float, sums: Floats, totals: Floats, posteriors: Floats
) -> None:
    t = cuda.blockIdx.x
    n = cuda.blockIdx.y
    frames = lengths[n, 0]
    count = lengths[n, 1]
    if t >= frames or totals[n] == -math.inf:
        return
    for u in range(cuda.threadIdx.x, count + 1, cuda.blockDim.x):
        own = posteriors[n, t, u]
        before = sums[n, _ALPHA, t, u] - totals[n]
        if math.isnan(totals[n]):
            own[:] = math.nan
        elif before + sums[n, _BETA, t, u] >= log_least:
            for k in range(len(arcs)):
                flow = math.exp(before + _leaving(cells[n], sums[n, _BETA], frames, count, arcs[k], t, u))
                own[arcs[k, 1]] += flow
                if arcs[k, 2]:
                    own[arcs[k, 2]] += flow
