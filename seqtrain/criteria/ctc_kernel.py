"""CTC's loss and gradient for one utterance, with label positions in the vector lanes.

There are L label states, and a blank state before each and after the last. With p the frame's softmax:

1. entry[i] = blank[i] + label[i - 1]
2. blank'[i] = entry[i] * p[blank]
3. label'[i] = (label[i] + (blank[i] if y[i] repeats y[i - 1] else entry[i])) * p[y[i]]
4. Z = blank[L] + label[L - 1] after the last frame. The backward pass mirrors steps 1 to 3.
5. The gradient is p minus the occupancy. A label's is alpha * beta / Z, and blank takes what is left of 1,
   so only the labels' alphas are stored.

Every state has an exponent of its own, since one scale for a whole frame loses the states that matter later on
peaky or long input. Only the band of states that can be reached, and can still reach the end, is visited.
Few and moderate logits need no scale: their emissions wait in `grad` as plain floats, and are not computed again.
If the alphas of all frames would not fit in memory, the states are kept at intervals, and a stretch is redone.
"""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.scalar import Integer, Real
from seqtrain.kernels.vector import (
    LANES,
    Vector,
    bits_of,
    from_bits,
    gather,
    lane_bits,
    lane_max,
    lane_sum,
    load,
    load_first,
    maximum,
    minimum,
    next_lanes,
    prefetch,
    previous_lanes,
    splat,
    store,
    store_first,
)
from seqtrain.kernels.wide import (
    EXP_RANGE,
    LOG2_E,
    ZERO_EXPONENT,
    Wide,
    narrow,
    wide_add,
    wide_exp,
    wide_multiply,
    wide_where,
    wide_zero,
)
from seqtrain.util.arrays import Floats, Ints

_MAX_PEAK = 10_000.0  # a frame whose highest logit is further from zero is shifted to zero first
EXACT_SPREAD = EXP_RANGE - _MAX_PEAK - 100  # a logit further below its frame's highest may count as -inf

_MODERATE = 35.0  # sixteen frames' sums of such emissions can be multiplied in float64
_FEW_COLUMNS = 128  # with more, a later pass over the frame would find it out of the cache

# In place of a loss.
BAD_LOGITS = -1.0
BAD_LABELS = -2.0


class Columns(NamedTuple):
    """Where an utterance lies in each row of its logits and of its gradient."""

    first: Integer
    width: int


class _Scale(NamedTuple):
    """The emission of a logit x at frame t is exp(x - shift[t]) / 2^power[t], at most about 2."""

    shift: Floats
    power: Ints
    pending: Floats  # what turns the emissions that wait in `grad` into the softmax; 0 if none wait


class _States(NamedTuple):
    column: Ints  # of each label, padded with blanks to whole vectors
    repeats: Ints
    blank: Ints  # wide numbers
    label: Ints
    alpha: Ints  # of the labels, at each frame of a stretch


@inline
def _get(numbers: Ints, i: int) -> Wide:
    """Load the numbers from position i on.

    Wide numbers are stored a vector at a time: its mantissas' bits, then its exponents.
    """
    return from_bits(load(numbers, 2 * i)), load(numbers, 2 * i + LANES)


@inline
def _put(numbers: Ints, i: int, value: Wide) -> None:
    store(numbers, 2 * i, bits_of(value[0]))
    store(numbers, 2 * i + LANES, value[1])


@inline
def _exponent_index(i: int) -> int:
    return 2 * i - i % LANES + LANES


@inline
def _start_in_blank(states: _States, position: int) -> None:
    for i in range(0, len(states.column), LANES):
        _put(states.blank, i, wide_zero())
        _put(states.label, i, wide_zero())
    states.blank[_exponent_index(position)] = 0


@inline
def _emission(logits: Vector, shift: Real, power: Integer) -> Wide:
    mantissa, exponent = wide_exp(logits - shift)
    return mantissa, exponent - power


@inline
def _blank_emission(x: Floats, grad: Floats, t: int, scale: _Scale, blank: int) -> Wide:
    if scale.pending[t]:
        return splat(grad[t, blank]), splat(0)
    return _emission(splat(x[t, blank]), scale.shift[t], scale.power[t])


@inline
def _label_emissions(x: Floats, grad: Floats, t: int, scale: _Scale, column: Ints, i: int) -> Wide:
    if scale.pending[t]:
        return gather(grad, t * x.shape[1], column, i), splat(0)
    return _emission(gather(x, t * x.shape[1], column, i), scale.shift[t], scale.power[t])


@inline
def _multiply_row(out: Floats, t: int, columns: Columns, factor: Real) -> None:
    row = t * out.shape[1] + columns.first
    rest = (columns.width - 1) % LANES + 1
    last = row + columns.width - rest
    for i in range(row, last, LANES):
        store(out, i, load(out, i) * factor)
    store_first(out, last, rest, load_first(out, last, rest, 0.0) * factor)


@inline
def _band(t: int, frames: int, labels: int) -> tuple[int, int]:
    """Find the first positions of the lowest and the highest vector that frame t needs."""
    return max(0, labels - frames + t) & -LANES, min(labels, t + 1) & -LANES


@inline
def _plain_emissions(x: Floats, out: Floats) -> bool:
    """Write the emissions of all frames, as one long row, or give up at a logit that is not moderate."""
    for i in range(0, x.size, LANES):
        logits = load_first(x, i, x.size - i, 0.0)
        if lane_bits(maximum(logits, 0.0 - logits) < _MODERATE) != (1 << LANES) - 1:
            return False
        prefetch(x, i + 32 * LANES)
        prefetch(out, i + 32 * LANES)
        store_first(out, i, x.size - i, narrow(wide_exp(logits)))
    return True


@inline
def _sum_of_plain(out: Floats, t: int, scale: _Scale) -> float:
    sums = splat(0.0)
    for i in range(0, out.shape[1], LANES):
        sums += load_first(out, t * out.shape[1] + i, out.shape[1] - i, 0.0)
    total = lane_sum(sums)
    scale.pending[t] = np.float32(1) / total
    return total


@inline
def _softmax(x: Floats, t: int, columns: Columns, weight: Real, scale: _Scale, out: Floats) -> float:
    """Write frame t's scale, and its softmax times `weight`. Return the emissions' sum, or NaN if there is none."""
    row = t * x.shape[1] + columns.first
    rest = (columns.width - 1) % LANES + 1
    last = row + columns.width - rest
    tail = load_first(x, last, rest, -math.inf)
    highest = tail
    for i in range(row, last, LANES):
        highest = maximum(highest, load(x, i))
    peak = lane_max(highest)
    if not abs(peak) < math.inf:
        return math.nan
    shift = peak if abs(peak) > _MAX_PEAK else np.float32(0)
    power = np.int32((peak - shift) * LOG2_E)
    scale.shift[t] = shift
    scale.power[t] = power

    probe = maximum(tail, 0.0)  # keeps a NaN, which the exponential would swallow
    sums = narrow(_emission(tail, shift, power))
    store_first(out, last, rest, sums)
    for i in range(row, last, LANES):
        logits = load(x, i)
        prefetch(x, i + x.shape[1])
        prefetch(out, i + x.shape[1])
        emission = narrow(_emission(logits, shift, power))
        store(out, i, emission)
        sums += emission
        probe += maximum(logits, 0.0)
    total = lane_sum(sums + minimum(probe, 0.0))
    _multiply_row(out, t, columns, weight / total)
    scale.pending[t] = 0
    return total


@kernel
def _forward(
    x: Floats, grad: Floats, start: int, stop: int, labels: int, blank: int, scale: _Scale, states: _States
) -> None:
    for t in range(start, stop):
        p_blank = _blank_emission(x, grad, t, scale, blank)
        low, high = _band(t, len(x), labels)
        below = _get(states.label, low - LANES) if low else wide_zero()
        for i in range(low, high + 1, LANES):
            in_blank = _get(states.blank, i)
            in_label = _get(states.label, i)
            entry = wide_add(in_blank, (previous_lanes(below[0], in_label[0]), previous_lanes(below[1], in_label[1])))
            below = in_label
            in_label = wide_add(in_label, wide_where(0 < load(states.repeats, i), in_blank, entry))  # noqa: SIM300
            in_label = wide_multiply(in_label, _label_emissions(x, grad, t, scale, states.column, i))
            _put(states.blank, i, wide_multiply(entry, p_blank))
            _put(states.label, i, in_label)
            _put(states.alpha, (t - start) * len(states.column) + i, in_label)


@inline
def _backward(
    x: Floats,
    grad: Floats,
    t: int,
    slot: int,
    labels: int,
    blank: int,
    scale: _Scale,
    states: _States,
    z: Wide,
    occupancy: Floats,
) -> float:
    """Take the states, beta times the emission, from frame t + 1 back to t. Return the labels' whole occupancy."""
    p_blank = _blank_emission(x, grad, t, scale, blank)
    low, high = _band(t, len(x), labels)
    above = wide_zero()
    total = splat(0.0)
    inverse = 1.0 / z[0]
    for i in range(high, low - 1, -LANES):
        in_blank = _get(states.blank, i)
        in_label = _get(states.label, i)
        from_blank = wide_add(in_blank, in_label)
        entry = wide_where(0 < load(states.repeats, i), in_blank, from_blank)  # noqa: SIM300
        beta = wide_add(in_label, (next_lanes(entry[0], above[0]), next_lanes(entry[1], above[1])))
        above = entry
        stored = _get(states.alpha, slot * len(states.column) + i)
        share = narrow((stored[0] * beta[0] * inverse, stored[1] + beta[1] - z[1]))
        store(occupancy, i, share)
        total += share
        _put(states.blank, i, wide_multiply(from_blank, p_blank))
        _put(states.label, i, wide_multiply(beta, _label_emissions(x, grad, t, scale, states.column, i)))
    return lane_sum(total)


@inline
def _state(numbers: Ints, i: int) -> tuple[float, int]:
    place = _exponent_index(i)
    return np.float64(np.int32(numbers[place - LANES]).view(np.float32)), numbers[place]


@kernel
def ctc_kernel(x: Floats, y: Ints, blank: int, grad: Floats, held: int) -> float:
    """Fill `grad` and return the loss: inf if no path was found, or one of the BAD codes.

    0 <= blank < V. A stretch has `held` frames, at least one.
    """
    return _utterance(x, Columns(np.int64(0), x.shape[1]), y, blank, np.float32(1), grad, held)


@kernel
def padded_ctc_kernel(
    x: Floats, frames: Ints, targets: Ints, starts: Ints, counts: Ints, blank: int, weights: Floats, grad: Floats
) -> Floats:
    """Do the same for [T, N, V] logits. Utterance n has `counts[n]` labels, from `targets[starts[n]]` on.

    Its gradient is multiplied by `weights[n]`. All its frames must fit in one stretch.
    """
    longest, batch, width = x.shape
    rows = x.reshape(longest, batch * width)
    grad_rows = grad.reshape(rows.shape)
    # Short rows that lie far apart would evict each other from the cache, so they are copied.
    is_copied = width <= _FEW_COLUMNS
    own_x = np.empty((longest if is_copied else 0, width), np.float32)
    own_grad = np.empty_like(own_x)
    losses = np.empty(batch)
    for n in range(batch):
        length = frames[n]
        y = targets[starts[n] : starts[n] + counts[n]]
        columns = Columns(n * width, width)
        if is_copied:
            _copy_columns(rows, columns.first, own_x, 0, length, width)
            alone = Columns(np.int64(0), width)
            losses[n] = _utterance(own_x[:length], alone, y, blank, weights[n], own_grad[:length], max(1, length))
            _copy_columns(own_grad, 0, grad_rows, columns.first, length, width)
        else:
            losses[n] = _utterance(rows[:length], columns, y, blank, weights[n], grad_rows[:length], max(1, length))
        for t in range(length, longest):
            for i in range(0, width, LANES):
                store_first(grad_rows, t * batch * width + columns.first + i, width - i, splat(0.0))
    return losses


@inline
def _copy_columns(source: Floats, first: Integer, target: Floats, target_first: Integer, rows: int, width: int) -> None:
    last = max(0, width - LANES)  # the last vector overlaps the one before, since a partial store is slow
    for t in range(rows):
        for start in range(0, width, LANES):
            i = min(start, last)
            place = t * source.shape[1] + first + i
            target_place = t * target.shape[1] + target_first + i
            prefetch(source, place + 8 * source.shape[1])
            prefetch(target, target_place + 8 * target.shape[1])
            store_first(target, target_place, width, load_first(source, place, width, 0.0))


@kernel
def _utterance(x: Floats, columns: Columns, y: Ints, blank: int, weight: Real, grad: Floats, held: int) -> float:
    frames = len(x)
    labels = len(y)
    width = (labels + LANES) & -LANES
    ints = np.empty((6, 2 * width), np.int32)
    alpha = np.empty(2 * held * width if labels <= frames else 0, np.int32)
    states = _States(ints[0, :width], ints[1], ints[2], ints[3], alpha)
    going_back = _States(states.column, states.repeats, ints[4], ints[5], alpha)
    for i in range(width):
        if i < labels and (y[i] == blank or not 0 <= y[i] < columns.width):
            return BAD_LABELS
        states.column[i] = columns.first + (y[i] if i < labels else blank)
        states.repeats[i] = 0 < i < labels and y[i] == y[i - 1]
    blank = int(blank + columns.first)
    scale = _Scale(np.empty(frames, np.float32), np.empty(frames, np.int32), np.empty(frames, np.float32))

    log_norm = 0.0
    product = 1.0
    is_plain = columns.width == x.shape[1] <= _FEW_COLUMNS and _plain_emissions(x, grad)
    for t in range(frames):
        product *= _sum_of_plain(grad, t, scale) if is_plain else _softmax(x, t, columns, weight, scale, grad)
        if t % 16 == 15 or t == frames - 1:  # one logarithm serves many frames
            log_norm += math.log(product)
            product = 1.0
    if math.isnan(log_norm):
        return BAD_LOGITS
    if labels > frames:
        return math.inf

    parts = max(1, (frames + held - 1) // held)
    kept = np.empty((parts - 1, 2, 2 * width), np.int32)
    _start_in_blank(states, 0)
    for part in range(parts):
        for i in range(2 * width if part < parts - 1 else 0):
            kept[part, 0, i] = states.blank[i]
            kept[part, 1, i] = states.label[i]
        _forward(x, grad, part * held, min(frames, (part + 1) * held), labels, blank, scale, states)
    ends_blank = _state(states.blank, labels)
    ends_label = _state(states.label, labels - 1) if labels else (0.0, ends_blank[1])
    exponent = max(ends_blank[1], ends_label[1])
    if exponent < ZERO_EXPONENT // 2:
        return math.inf
    mantissa = math.ldexp(ends_blank[0], ends_blank[1] - exponent) + math.ldexp(ends_label[0], ends_label[1] - exponent)

    z = (splat(mantissa), splat(exponent))
    occupancy = np.empty(width, np.float32)
    _start_in_blank(going_back, labels)
    start = (parts - 1) * held
    for t in range(frames - 1, -1, -1):
        if t < start:
            start -= held
            earlier = _States(states.column, states.repeats, kept[start // held, 0], kept[start // held, 1], alpha)
            _forward(x, grad, start, t + 1, labels, blank, scale, earlier)
        in_labels = _backward(x, grad, t, t - start, labels, blank, scale, going_back, z, occupancy)
        if scale.pending[t]:
            _multiply_row(grad, t, columns, weight * scale.pending[t])
        grad[t, blank] -= weight * (np.float32(1) - in_labels)
        for position in range(np.uint64(max(0, labels - frames + t)), np.uint64(min(labels, t + 1))):
            grad[t, np.uint32(states.column[position])] -= weight * occupancy[position]
    return max(0.0, log_norm - math.log(mantissa) - exponent * math.log(2.0))
