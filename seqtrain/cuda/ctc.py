"""CTC's loss and gradient. There are 2L + 1 states: a blank before each label, and one after the last.

1. A block for each frame writes its softmax, and each state's emission exp(x - the frame's highest logit).
2. The backward pass is the forward pass on reversed frames and states, so each utterance has two blocks at once.
   Both store what arrives in a state, without its emission.
3. A block for each frame takes alpha * emission * beta / Z away from the softmax, for each state.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import softmax_terms
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.cuda.wide import ZERO_EXPONENT, narrow, wide_add, wide_at, wide_exp, wide_log, wide_multiply
from seqtrain.runtime.device import IS_SIMULATED, beside
from seqtrain.util.arrays import Floats, Ints, offsets_of

# The columns of the table that has a row for each utterance.
_ROW, _STEP, _FRAMES, _LABEL, _STATES, _CELL = range(6)
# The layers of the trellis, which has a wide number for each frame and state.
_ALPHA, _BETA, _EMISSION = range(3)

_SHARED_STATES = 5 if IS_SIMULATED else 1500  # two frames of so many fit in a block's shared memory


def ctc(
    x: Tensor, first_rows: Ints, step: int, frames: Ints, labels: Sequence[Ints], blank: int
) -> tuple[Tensor, Tensor]:
    """Compute CTC for a batch.

    Frame t of utterance i is row `first_rows[i] + t * step` of `x`. The labels have been checked.

    Return float64 losses and the gradient. A loss is inf with no path, and NaN if a frame has no softmax.
    """
    count = len(frames)
    lengths = np.array([len(each) for each in labels])
    states = 2 * lengths + 1
    most_states = int(states.max())
    cells = offsets_of(frames * states)
    columns = first_rows, np.full(count, step), frames, offsets_of(lengths)[:-1], states, cells[:-1]
    table = beside(x, np.column_stack(columns), np.int64)
    y = beside(x, np.concatenate([*labels, [0]]), np.int32)
    losses = x.new_zeros(count, dtype=torch.float64)
    grad = torch.zeros_like(x)
    trellis = losses.new_empty((3, cells[-1], 2))
    latest = losses.new_empty((2 * count, 2, most_states, 2))
    totals = losses.new_empty((1, count, 2))

    by_frame = int(frames.max()), count
    _emit.launch(by_frame, x, table, y, blank, trellis, grad, losses, width=max(most_states, x.shape[1]) // 4)
    _recursion.launch((count, 2), table, y, trellis, latest, totals, losses, width=most_states)
    _subtract_posteriors.launch(by_frame, table, y, blank, trellis, totals, grad, width=most_states)
    return losses, grad


@device_function
def _column(own: Ints, y: Ints, blank: int, state: int) -> int:
    return y[own[_LABEL] + (state >> 1)] if state & 1 else blank


@kernel("float32[2] int64[2] int32[1] int32 float64[3] float32[2] float64[1]", threads=256)
def _emit(x: Floats, table: Ints, y: Ints, blank: int, trellis: Floats, grad: Floats, losses: Floats) -> None:
    t = cuda.blockIdx.x
    own = table[cuda.blockIdx.y]
    if t >= own[_FRAMES]:
        return
    row = own[_ROW] + own[_STEP] * t
    peak, total = softmax_terms(x[row])
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(losses, cuda.blockIdx.y, math.log(total))
    inverse = np.float32(1 / total)
    for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
        grad[row, column] = math.exp(x[row, column] - peak) * inverse
    cell = own[_CELL] + t * own[_STATES]
    for s in range(cuda.threadIdx.x, own[_STATES], cuda.blockDim.x):
        emission = wide_exp(np.float64(x[row, _column(own, y, blank, s)]) - np.float64(peak))
        trellis[_EMISSION, cell + s, 0], trellis[_EMISSION, cell + s, 1] = emission


@device_function
def _can_skip_to(labels: Ints, state: int, side: int) -> bool:
    """A path may leave out the blank between two labels that differ."""
    if state < 3 or not state & 1:
        return False
    later = len(labels) - (state >> 1) if side == _BETA else state >> 1
    return labels[later] != labels[later - 1]


@kernel("int64[2] int32[1] float64[3] float64[4] float64[3] float64[1]", threads=1024)
def _recursion(table: Ints, y: Ints, trellis: Floats, all_latest: Floats, totals: Floats, losses: Floats) -> None:
    utterance = cuda.blockIdx.x
    side = cuda.blockIdx.y
    own = table[utterance]
    frames = own[_FRAMES]
    states = own[_STATES]
    labels = y[own[_LABEL] : own[_LABEL] + states // 2]
    first_cell = own[_CELL] + frames * states - 1 if side == _BETA else own[_CELL]
    direction = -1 if side == _BETA else 1
    shared = cuda.shared.array((2, _SHARED_STATES, 2), np.float64)
    latest = shared if states <= _SHARED_STATES else all_latest[2 * utterance + side]

    for s in range(cuda.threadIdx.x, states, cuda.blockDim.x):
        latest[0, s, 0], latest[0, s, 1] = (1.0, 0.0) if s == 0 else (0.0, ZERO_EXPONENT)
    cuda.syncthreads()
    for t in range(frames):
        before = t & 1
        for s in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            cell = first_cell + direction * (t * states + s)
            emission = wide_at(trellis, _EMISSION, cell)
            arriving = wide_at(latest, before, s)
            if s > 0:
                arriving = wide_add(arriving, wide_at(latest, before, s - 1))
            if _can_skip_to(labels, s, side):
                arriving = wide_add(arriving, wide_at(latest, before, s - 2))
            trellis[side, cell, 0], trellis[side, cell, 1] = arriving
            latest[1 - before, s, 0], latest[1 - before, s, 1] = wide_multiply(arriving, emission)
        cuda.syncthreads()

    if side == _ALPHA and cuda.threadIdx.x == 0:
        z = wide_at(latest, frames & 1, states - 1)
        if states > 1:
            z = wide_add(z, wide_at(latest, frames & 1, states - 2))
        totals[0, utterance, 0], totals[0, utterance, 1] = z
        losses[utterance] -= wide_log(z)


@kernel("int64[2] int32[1] int32 float64[3] float64[3] float32[2]", threads=128)
def _subtract_posteriors(table: Ints, y: Ints, blank: int, trellis: Floats, totals: Floats, grad: Floats) -> None:
    t = cuda.blockIdx.x
    own = table[cuda.blockIdx.y]
    if t >= own[_FRAMES]:
        return
    row = own[_ROW] + own[_STEP] * t
    z = wide_at(totals, 0, cuda.blockIdx.y)
    if z[0] == 0:  # with no path the gradient is zero, but a NaN must stay in it
        for column in range(cuda.threadIdx.x, grad.shape[1], cuda.blockDim.x):
            grad[row, column] *= 0
        return
    inverse = 1 / z[0]
    cell = own[_CELL] + t * own[_STATES]
    for s in range(cuda.threadIdx.x, own[_STATES], cuda.blockDim.x):
        alpha = wide_at(trellis, _ALPHA, cell + s)
        beta = wide_at(trellis, _BETA, cell + s)
        emission = wide_at(trellis, _EMISSION, cell + s)
        share = narrow(alpha[0] * emission[0] * beta[0] * inverse, alpha[1] + emission[1] + beta[1] - z[1])
        if share > 1e-12:
            cuda.atomic.add(grad, (row, _column(own, y, blank, s)), np.float32(-share))
