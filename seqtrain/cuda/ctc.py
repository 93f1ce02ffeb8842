"""CTC's loss and gradient. There are 2L + 1 states: a blank before each label, and one after the last.

1. The backward pass is the forward pass on reversed frames and labels, so each utterance has two blocks at once.
   Both store a state's value with its frame's emission exp(x - the frame's highest logit) in it.
2. Then a block for each frame writes its softmax, and takes away alpha * beta / (emission * Z) for each state.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import block_sum
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.cuda.wide import ZERO_EXPONENT, narrow, wide_add, wide_at, wide_exp, wide_log, wide_multiply
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints, offsets_of

# The columns of the table that has a row for each utterance.
_ROW, _STEP, _FRAMES, _LABEL, _STATES, _CELL = range(6)


def ctc(
    x: Tensor, first_rows: Ints, step: int, frames: Ints, labels: Sequence[Ints], blank: int
) -> tuple[Tensor, Tensor]:
    """Compute CTC for a batch.

    Frame t of utterance i is row `first_rows[i] + t * step` of `x`. The labels have been checked.

    Return float64 losses and the gradient. A loss is inf with no path, and NaN if a frame has no softmax.
    """
    counts = np.array([len(each) for each in labels])
    states = 2 * counts + 1
    cells = offsets_of(frames * (2 * counts + 1))
    columns = first_rows, np.full(len(frames), step), frames, offsets_of(counts)[:-1], states, cells[:-1]
    table = beside(x, np.column_stack(columns), np.int64)
    y = beside(x, np.concatenate([*labels, [0]]), np.int32)
    losses = beside(x, np.where((frames == 0) & (counts > 0), np.inf, 0), np.float64)
    peak = x.amax(1)
    grad = torch.zeros_like(x)
    sums = x.new_empty((2, cells[-1] + 1, 2), dtype=torch.float64)
    _recursion.launch((len(frames), 2), x, peak, table, y, blank, sums)
    _gradient.launch((int(frames.max()), len(frames)), x, peak, table, y, blank, sums, grad, losses)
    return losses, grad


@device_function
def _column(own: Ints, y: Ints, blank: int, state: int, is_reversed: bool) -> int:
    state = own[_STATES] - 1 - state if is_reversed else state
    return y[own[_LABEL] + state // 2] if state % 2 else blank


@kernel("float32[2] float32[1] int64[2] int32[1] int32 float64[3]", threads=256)
def _recursion(x: Floats, peak: Floats, table: Ints, y: Ints, blank: int, sums: Floats) -> None:
    own = table[cuda.blockIdx.x]
    side = cuda.blockIdx.y
    frames = own[_FRAMES]
    states = own[_STATES]
    for t in range(frames):
        row = own[_ROW] + own[_STEP] * (frames - 1 - t if side else t)
        cell = own[_CELL] + t * states
        for s in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            column = _column(own, y, blank, s, side == 1)
            emission = wide_exp(np.float64(x[row, column]) - np.float64(peak[row]))
            arriving = (1.0, 0.0) if s < 2 else (0.0, ZERO_EXPONENT)
            if t > 0:
                arriving = wide_at(sums, side, cell - states + s)
                if s > 0:
                    arriving = wide_add(arriving, wide_at(sums, side, cell - states + s - 1))
                if s > 1 and column != _column(own, y, blank, s - 2, side == 1):
                    arriving = wide_add(arriving, wide_at(sums, side, cell - states + s - 2))
            sums[side, cell + s, 0], sums[side, cell + s, 1] = wide_multiply(arriving, emission)
        cuda.syncthreads()


@kernel("float32[2] float32[1] int64[2] int32[1] int32 float64[3] float32[2] float64[1]", threads=128)
def _gradient(
    x: Floats, peak: Floats, table: Ints, y: Ints, blank: int, sums: Floats, grad: Floats, losses: Floats
) -> None:
    t = cuda.blockIdx.x
    utterance = cuda.blockIdx.y
    own = table[utterance]
    frames = own[_FRAMES]
    states = own[_STATES]
    row = own[_ROW] + own[_STEP] * t
    if t >= frames:
        return
    last = own[_CELL] + frames * states - 1
    z = wide_at(sums, 0, last)
    if states > 1:
        z = wide_add(z, wide_at(sums, 0, last - 1))

    total = 0.0
    for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
        total += math.exp(x[row, column] - peak[row])
    total = block_sum(total)
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(losses, utterance, math.log(total) - (wide_log(z) if t == 0 else 0.0))
    if not (z[0] > 0 or math.isnan(total)):  # with no path the gradient is zero, but a NaN must reach it
        return
    inverse = np.float32(1 / total)
    for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
        grad[row, column] = math.exp(x[row, column] - peak[row]) * inverse
    cuda.syncthreads()
    for s in range(cuda.threadIdx.x, states, cuda.blockDim.x):
        alpha = wide_at(sums, 0, own[_CELL] + t * states + s)
        beta = wide_at(sums, 1, last - t * states - s)
        if alpha[0] > 0 and beta[0] > 0 and z[0] > 0:
            column = _column(own, y, blank, s, False)
            emission = wide_exp(np.float64(x[row, column]) - np.float64(peak[row]))
            share = narrow(alpha[0] * beta[0] / (emission[0] * z[0]), alpha[1] + beta[1] - emission[1] - z[1])
            if share > 1e-12:
                cuda.atomic.add(grad, (row, column), np.float32(-share))
