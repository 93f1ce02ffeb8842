"""A transducer's three kernels. `transducer/cells.py` and `transducer/alignments.py` have their equations.

A block takes one cell's logits, or one utterance's cells. Every arc leads to a later diagonal t + u, so the cells of
one diagonal are summed side by side.
"""

import math

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import block_sum
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints


def read_cells(logits: Tensor, columns: int, labels: Tensor, blank: int) -> Tensor:
    cells = logits.new_zeros((len(logits), 3), dtype=torch.float64)
    _read.launch((len(logits),), logits.contiguous(), logits[:, :columns].amax(1), columns, labels, blank, cells)
    return cells


def write_gradient(
    logits: Tensor, columns: int, labels: Tensor, blank: int, normalisers: Tensor, d_cells: Tensor, grad: Tensor
) -> None:
    by_cell = normalisers.contiguous(), d_cells.contiguous()
    _write.launch((len(logits),), logits.contiguous(), columns, labels, blank, *by_cell, grad)


def sum_alignments(cells: Tensor, frames: Ints, counts: Ints, arcs: Ints, least: float) -> tuple[Tensor, Tensor]:
    cells = cells.contiguous()
    lengths = beside(cells, np.column_stack([frames, counts]), np.int64)
    beta = cells.new_full(cells.shape[:3], -math.inf)
    arriving = torch.zeros_like(beta)
    posteriors = torch.zeros_like(cells)
    totals = cells.new_empty(len(cells))
    _sum.launch((len(cells),), cells, lengths, beside(cells, arcs, np.int64), least, beta, arriving, posteriors, totals)
    return totals, posteriors


@kernel("float32[2] float32[1] int64 int32[1] int64 float64[2]", threads=128)
def _read(x: Floats, peak: Floats, columns: int, labels: Ints, blank: int, cells: Floats) -> None:
    row = cuda.blockIdx.x
    if labels[row] < 0:
        return
    total = 0.0
    for column in range(cuda.threadIdx.x, columns, cuda.blockDim.x):
        total += math.exp(x[row, column] - peak[row])
    total = block_sum(total)
    if cuda.threadIdx.x == 0:
        normaliser = np.float64(peak[row]) + math.log(total)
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
def _arc_score(cells: Floats, beta: Floats, frames: int, count: int, arc: Ints, t: int, u: int) -> float:
    """Score an arc and all that follows it."""
    later = t + arc[0]
    place = u + arc[1]
    if later > frames or place > count or (later == frames and (place < count or arc[1] == 1)):
        return -math.inf
    score = cells[t, u, arc[1]] + (cells[t, u, arc[2]] if arc[2] else 0.0)
    return score if later == frames else score + beta[later, place]


@kernel("float64[4] int64[2] int64[2] float64 float64[3] float64[3] float64[4] float64[1]", threads=256)
def _sum(
    all_cells: Floats,
    lengths: Ints,
    arcs: Ints,
    least: float,
    all_betas: Floats,
    all_arriving: Floats,
    all_posteriors: Floats,
    totals: Floats,
) -> None:
    n = cuda.blockIdx.x
    frames = lengths[n, 0]
    count = lengths[n, 1]
    cells = all_cells[n]
    beta = all_betas[n]
    arriving = all_arriving[n]
    posteriors = all_posteriors[n]
    for diagonal in range(frames + count - 1, -1, -1):
        for u in range(max(0, diagonal - frames + 1) + cuda.threadIdx.x, min(diagonal, count) + 1, cuda.blockDim.x):
            best = -math.inf
            for k in range(len(arcs)):
                score = _arc_score(cells, beta, frames, count, arcs[k], diagonal - u, u)
                if score > best or math.isnan(score):
                    best = score
            if best != -math.inf:
                total = 0.0
                for k in range(len(arcs)):
                    total += math.exp(_arc_score(cells, beta, frames, count, arcs[k], diagonal - u, u) - best)
                beta[diagonal - u, u] = best + math.log(total)
        cuda.syncthreads()

    whole = beta[0, 0] if frames else -math.inf if count else 0.0
    if cuda.threadIdx.x == 0:
        totals[n] = whole
        if frames and whole != -math.inf:
            arriving[0, 0] = 1
    cuda.syncthreads()
    for diagonal in range(frames + count):
        for u in range(max(0, diagonal - frames + 1) + cuda.threadIdx.x, min(diagonal, count) + 1, cuda.blockDim.x):
            t = diagonal - u
            if math.isnan(whole):
                for column in range(cells.shape[2]):
                    posteriors[t, u, column] = math.nan
            elif arriving[t, u] >= least:
                for k in range(len(arcs)):
                    flow = arriving[t, u] * math.exp(_arc_score(cells, beta, frames, count, arcs[k], t, u) - beta[t, u])
                    posteriors[t, u, arcs[k, 1]] += flow
                    if arcs[k, 2]:
                        posteriors[t, u, arcs[k, 2]] += flow
                    if flow > 0 and t + arcs[k, 0] < frames:
                        cuda.atomic.add(arriving, (t + arcs[k, 0], u + arcs[k, 1]), flow)
        cuda.syncthreads()
