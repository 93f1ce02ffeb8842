"""From a cell's logits to the two log-probabilities that its arcs need, and back to their gradient.

Each row of logits is a cell, and only its first `columns` are labels. Going forward reads it once. Going backward reads
and writes it once, and only if it has a gradient:

    d logits = d blank * one_hot(blank) + d label * one_hot(label) - (d blank + d label) * softmax(logits)
"""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.vector import (
    LANES,
    Vector,
    bits_of,
    from_bits,
    lane_max,
    lane_sum,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store,
    store_first,
    where,
)
from seqtrain.runtime.device import Array
from seqtrain.util.arrays import Floats, Ints

PADDING = -1  # as a row's label

_LEAST_LOGIT = -40.0  # below a row's highest. What is lower counts as zero, so that nothing becomes subnormal.
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer in a float32's low bits, with an exponent's bias


def read_cells(logits: Array, columns: int, labels: Array, blank: int) -> Array:
    """Give each row's float64 log-probabilities of the blank and of its label, and the log of its normaliser.

    The logits are float32, and may be a slice of wider rows. The labels are int32, and have been checked.
    """
    if not isinstance(logits, np.ndarray):
        from seqtrain.cuda import transducer

        return transducer.read_cells(logits, columns, labels, blank)
    cells = np.zeros((len(logits), 3))
    _read(*_flat(logits), columns, labels, blank, cells)
    return cells


def write_gradient(
    logits: Array, columns: int, labels: Array, blank: int, normalisers: Array, d_cells: Array, grad: Array
) -> None:
    """Fill the rows of `grad` whose float64 `[rows, 2]` `d_cells` are not zero. It may be `logits` itself."""
    if isinstance(logits, np.ndarray):
        _write(*_flat(logits), columns, labels, blank, normalisers, d_cells, *_flat(grad))
    else:
        from seqtrain.cuda import transducer

        transducer.write_gradient(logits, columns, labels, blank, normalisers, d_cells, grad)


def _flat(rows: Floats) -> tuple[Floats, int]:
    """View the memory from the first row to the last, and give the step between rows."""
    step = rows.strides[0] // rows.itemsize
    assert rows.strides[1] == rows.itemsize and step >= 0
    return as_strided(rows, ((len(rows) - 1) * step + rows.shape[1],), (rows.itemsize,)), step


@inline
def _exp(x: Vector) -> Vector:
    """Compute e^x = 2^r 2^n to 1e-7 of the largest, for x from the least logit to about 0. NaN stays NaN."""
    power = maximum(x, _LEAST_LOGIT) * (1 / math.log(2))
    rounded = power + _ROUNDER
    r = power - (rounded - _ROUNDER)
    series = 1.0 + r * (0.693146978 + r * (0.240222421 + r * (0.0555073375 + r * (0.00967151305 + r * 0.00132647273))))
    return series * from_bits(bits_of(rounded) << 23)


@inline
def _probabilities(x: Vector) -> Vector:
    return where(x < _LEAST_LOGIT, 0.0, _exp(x))


@inline
def _normaliser(x: Floats, start: int, step: int, columns: int) -> float:
    whole = columns - columns % LANES
    rest = load_first(x, start + whole, columns - whole, -np.inf)
    peaks = rest
    for i in range(start, start + whole, LANES):
        peaks = maximum(peaks, load(x, i))
    peak = lane_max(peaks)
    sums = _exp(rest - peak)
    for i in range(start, start + whole, LANES):
        prefetch(x, i + step)  # the next row comes from memory meanwhile
        sums += _exp(load(x, i) - peak)
    return np.float64(peak) + math.log(np.float64(lane_sum(sums)))


@kernel
def _read(x: Floats, step: int, columns: int, labels: Ints, blank: int, cells: Floats) -> None:
    for row in range(len(labels)):
        if labels[row] != PADDING:
            normaliser = _normaliser(x, row * step, step, columns)
            cells[row, 0] = x[row * step + blank] - normaliser
            cells[row, 1] = x[row * step + labels[row]] - normaliser
            cells[row, 2] = normaliser


@kernel
def _write(
    x: Floats,
    step: int,
    columns: int,
    labels: Ints,
    blank: int,
    normalisers: Floats,
    d_cells: Floats,
    grad: Floats,
    grad_step: int,
) -> None:
    whole = columns - columns % LANES
    for row in range(len(labels)):
        d_blank = d_cells[row, 0]
        d_label = d_cells[row, 1]
        if labels[row] == PADDING or (d_blank == 0 and d_label == 0):
            continue
        shift = np.float32(normalisers[row])
        scale = splat(-(d_blank + d_label) * math.exp(shift - normalisers[row]))  # which undoes the shift's rounding
        source = row * step
        target = row * grad_step
        for i in range(0, whole, LANES):
            store(grad, target + i, _probabilities(load(x, source + i) - shift) * scale)
        rest = load_first(x, source + whole, columns - whole, -np.inf)
        store_first(grad, target + whole, columns - whole, _probabilities(rest - shift) * scale)
        grad[target + blank] += d_blank
        grad[target + labels[row]] += d_label
