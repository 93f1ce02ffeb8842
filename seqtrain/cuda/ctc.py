"""CTC's loss and gradient. Place j has two states: a blank, and label j after it. The last place has only the blank.

1. A block for each frame writes its softmax, and each state's emission exp(x - the frame's highest logit).
2. The backward pass is the forward pass on reversed frames and states, so each utterance has two blocks at once.
   A thread keeps one place in its registers, and hands its label's sum to the next. They store what arrives in a
   state, without its emission.
3. A block for each frame takes alpha * emission * beta / Z away from the softmax, for each state.
"""

import math

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import softmax_terms
from seqtrain.cuda.launch import cuda, device_function, kernel
from seqtrain.cuda.wide import (
    ONE,
    ZERO,
    Wide,
    normalised,
    put_wide,
    share_of,
    wide_add,
    wide_at,
    wide_exp,
    wide_log,
    wide_multiply,
)
from seqtrain.fsa.targets import Targets
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints, offsets_of

# The plan has these numbers for each utterance, and after those all the labels.
_ROW, _STEP, _FRAMES, _FIRST_LABEL, _LABELS, _CELL = range(6)
_FIELDS = 6
# The trellis is [3, 2, 2 * cells]: these layers, these states, and a wide number for each frame and place.
_ALPHA, _BETA, _EMISSION = range(3)
_BLANK, _LABEL = range(2)

_PLACES_AT_ONCE = 768
_NUMBERS_AT_ONCE = 2 * _PLACES_AT_ONCE
_FRAMES_TO_NORMALISE = 32  # a mantissa grows by at most 6 times in one


def ctc(x: Tensor, first_rows: Ints, step: int, frames: Ints, targets: Targets, blank: int) -> tuple[Tensor, Tensor]:
    """Compute CTC for a batch.

    Frame t of utterance i is row `first_rows[i] + t * step` of `x`. The labels have been checked.

    Return float64 losses and the gradient. A loss is inf with no path, and NaN if a frame has no softmax.
    """
    count = len(frames)
    places = int(targets.counts.max()) + 1
    cells = offsets_of(frames * (targets.counts + 1))
    first_labels = _FIELDS * count + targets.starts
    table = np.array([first_rows, np.full(count, step), frames, first_labels, targets.counts, cells[:-1]])
    plan = beside(x, np.concatenate([table.T.ravel(), targets.labels]), np.int64)
    losses = x.new_zeros(count, dtype=torch.float64)
    trellis = losses.new_empty((3, 2, 2 * cells[-1]))
    grad = torch.zeros_like(x)

    by_frame = max(int(frames.max()), 1), count
    _emit.launch(by_frame, x, plan, blank, trellis, grad, losses, width=max(places, x.shape[1] // 8))
    _recursion.launch((count, 2), plan, trellis, width=places)
    _subtract_posteriors.launch(by_frame, plan, blank, trellis, grad, losses, width=places)
    return losses, grad


@device_function
def _plan_of(plan: Ints, utterance: int) -> tuple[Ints, Ints]:
    """Give its numbers, and its labels."""
    own = plan[_FIELDS * utterance :]
    return own, plan[own[_FIRST_LABEL] : own[_FIRST_LABEL] + own[_LABELS]]


@kernel("float32[2] int64[1] int64 float64[3] float32[2] float64[1]", threads=256)
def _emit(x: Floats, plan: Ints, blank: int, trellis: Floats, grad: Floats, losses: Floats) -> None:
    t = cuda.blockIdx.x
    own, labels = _plan_of(plan, cuda.blockIdx.y)
    if t >= own[_FRAMES]:
        return
    row = own[_ROW] + own[_STEP] * t
    peak, total = softmax_terms(x[row])
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(losses, cuda.blockIdx.y, math.log(total))
    inverse = np.float32(1 / total)
    for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
        grad[row, column] = math.exp(x[row, column] - peak) * inverse
    places = len(labels) + 1
    cell = own[_CELL] + t * places
    of_blank = wide_exp(np.float64(x[row, blank]) - np.float64(peak))
    for j in range(cuda.threadIdx.x, places, cuda.blockDim.x):
        of_label = wide_exp(np.float64(x[row, labels[j]]) - np.float64(peak)) if j < len(labels) else ZERO
        put_wide(trellis[_EMISSION, _BLANK], cell + j, of_blank)
        put_wide(trellis[_EMISSION, _LABEL], cell + j, of_label)


@kernel("int64[1] float64[3]", threads=_PLACES_AT_ONCE)
def _recursion(plan: Ints, trellis: Floats) -> None:
    own, labels = _plan_of(plan, cuda.blockIdx.x)
    if own[_FRAMES]:
        for first in range(0, len(labels) + 1, cuda.blockDim.x):
            _sum_in_place(own, labels, trellis, cuda.blockIdx.y, first + cuda.threadIdx.x)


@device_function
def _sum_in_place(own: Ints, labels: Ints, trellis: Floats, side: int, j: int) -> None:
    """Go through all frames in place j, which for beta counts from the end."""
    handed = cuda.shared.array((2, _NUMBERS_AT_ONCE), np.float64)
    thread = cuda.threadIdx.x
    frames = own[_FRAMES]
    places = len(labels) + 1
    direction = -1 if side == _BETA else 1
    step = direction * places
    blank_cell = (own[_CELL] + frames * places - 1 if side == _BETA else own[_CELL]) + direction * j
    label_cell = blank_cell - 1 if side == _BETA else blank_cell
    has_blank = j < places
    has_label = j < len(labels)
    later = len(labels) - j if side == _BETA else j
    can_skip = j == 0 or (has_label and labels[later] != labels[later - 1])
    blank_sums, label_sums = trellis[side, _BLANK], trellis[side, _LABEL]
    blank_emissions, label_emissions = trellis[_EMISSION, _BLANK], trellis[_EMISSION, _LABEL]

    blank = ONE if j == 0 else ZERO
    label = ZERO
    before = ZERO  # the sum of label j - 1
    of_blank = wide_at(blank_emissions, blank_cell) if has_blank else ZERO
    of_label = wide_at(label_emissions, label_cell) if has_label else ZERO
    for t in range(frames):
        # Fetched a frame ahead, so that nothing waits for memory.
        next_of_blank = wide_at(blank_emissions, blank_cell + step) if has_blank and t + 1 < frames else ZERO
        next_of_label = wide_at(label_emissions, label_cell + step) if has_label and t + 1 < frames else ZERO
        into_blank = wide_add(blank, before)
        into_label = wide_add(label, into_blank if can_skip else blank)
        blank = wide_multiply(into_blank, of_blank)
        label = wide_multiply(into_label, of_label)
        if t % _FRAMES_TO_NORMALISE == 0:
            blank = normalised(blank)
            label = normalised(label)
        put_wide(handed[t & 1], thread, label)
        if has_blank:
            put_wide(blank_sums, blank_cell, into_blank)
        if has_label:
            put_wide(label_sums, label_cell, into_label)
        cuda.syncthreads()
        if thread > 0:
            before = wide_at(handed[t & 1], thread - 1)
        elif j > 0:  # an earlier round has done the place before
            before = _with_emission(trellis, side, _LABEL, label_cell - direction)
        blank_cell += step
        label_cell += step
        of_blank = next_of_blank
        of_label = next_of_label
    cuda.syncthreads()


@device_function
def _with_emission(trellis: Floats, side: int, state: int, cell: int) -> Wide:
    return wide_multiply(wide_at(trellis[side, state], cell), wide_at(trellis[_EMISSION, state], cell))


@device_function
def _total(own: Ints, trellis: Floats) -> Wide:
    if own[_FRAMES] == 0:
        return ZERO if own[_LABELS] else ONE
    last = own[_CELL] + own[_FRAMES] * (own[_LABELS] + 1) - 1
    in_blank = _with_emission(trellis, _ALPHA, _BLANK, last)
    return wide_add(in_blank, _with_emission(trellis, _ALPHA, _LABEL, last - 1)) if own[_LABELS] else in_blank


@device_function
def _subtract_posterior(trellis: Floats, state: int, cell: int, z: Wide, grad: Floats, column: int) -> None:
    alpha = _with_emission(trellis, _ALPHA, state, cell)
    share = share_of(wide_multiply(alpha, wide_at(trellis[_BETA, state], cell)), z)
    if share > 1e-12:
        cuda.atomic.add(grad, column, np.float32(-share))


@kernel("int64[1] int64 float64[3] float32[2] float64[1]", threads=128)
def _subtract_posteriors(plan: Ints, blank: int, trellis: Floats, grad: Floats, losses: Floats) -> None:
    t = cuda.blockIdx.x
    own, labels = _plan_of(plan, cuda.blockIdx.y)
    z = _total(own, trellis)
    if t == 0 and cuda.threadIdx.x == 0:
        losses[cuda.blockIdx.y] -= wide_log(normalised(z))
    if t >= own[_FRAMES]:
        return
    row = grad[own[_ROW] + own[_STEP] * t]
    if z[0] == 0:  # with no path the gradient is zero, but a NaN must stay in it
        for column in range(cuda.threadIdx.x, len(row), cuda.blockDim.x):
            row[column] *= 0
        return
    cell = own[_CELL] + t * (len(labels) + 1)
    for j in range(cuda.threadIdx.x, len(labels) + 1, cuda.blockDim.x):
        _subtract_posterior(trellis, _BLANK, cell + j, z, row, blank)
        if j < len(labels):
            _subtract_posterior(trellis, _LABEL, cell + j, z, row, labels[j])
