"""Rounding float32 operands into the words that a tile multiplies.

A word holds values that lie LANES apart along the inner dimension, so no value has to change its lane. Integers are
scaled by row or block on the left, and by column on the right. A NaN or an infinity spoils its scale, so is not lost.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload

from seqtrain.kernels.jit import inline
from seqtrain.kernels.tiles import Tag, has_blocks, largest_of, left_offset_of, per_word_of, sums_in_halves, tile_of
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
    square_root,
    store,
)
from seqtrain.util.arrays import Floats

_ROUNDER = 1.5 * 2**23  # added to a float32, it leaves the nearest integer in the lowest bits
_ROUNDER_BITS = int(np.float32(_ROUNDER).view(np.int32))
_LEAST_PEAK_BITS = int(np.float32(1e-30).view(np.int32))

# So many products are summed in a half of a word. That sum is at most the product of the two operands' norms, which
# rounding raises by less than 3, and (178 + 3) ** 2 is below 2 ** 15.
_HALF_BLOCK = 2 * LANES
_PEAK_PER_NORM = np.float32(127 / 178)


@inline
def words_for(tag: Tag, depth: int) -> int:
    """Count the words of an operand's row or column, without its scale."""
    per_word = per_word_of(tag)
    return depth if per_word == 1 else -(-depth // (per_word * LANES)) * LANES


@inline
def _value_of(tag: Tag, word: int, place: int) -> int:
    """Find where along the inner dimension a word's value comes from."""
    return (word & -LANES) * per_word_of(tag) + place * LANES + word % LANES


@inline
def _limit(tag: Tag, depth: int) -> np.float32:
    """Choose the largest integer with which no sum can overflow."""
    return np.float32(min(largest_of(tag), int(math.sqrt((2**31 - 1) / depth))))


@inline
def _magnitude(values: Vector) -> Vector:
    """Give bits that sort as the absolute values do, with NaN highest."""
    return bits_of(values) & 0x7FFFFFFF


@inline
def _rounded(tag: Tag, values: Vector, scale: Vector) -> Vector:
    """Round to integers, or to the bits of bfloat16, with ties going to even."""
    if largest_of(tag):
        return bits_of(values * scale + _ROUNDER) - _ROUNDER_BITS
    bits = bits_of(values)
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@inline
def _in_place(tag: Tag, rounded: Vector, place: int) -> Vector:
    width = 32 // per_word_of(tag)
    return (rounded & (1 << width) - 1) << width * place


@inline
def _row_peak(tag: Tag, left: Floats, start: int, depth: int) -> np.float32:
    """Find the value that will be the largest integer. With halves, it rises until the norm of neither is too large."""
    magnitudes = splat(_LEAST_PEAK_BITS)
    for k in range(0, depth, LANES):
        magnitudes = maximum(magnitudes, _magnitude(load_first(left, start + k, depth - k, 0.0)))
    peak = np.int32(lane_max(magnitudes)).view(np.float32)
    if not sums_in_halves(tag):
        return peak
    scale = np.float32(1) / peak
    most = np.float32(0)
    for k in 0, _HALF_BLOCK:
        low = load_first(left, start + k, depth - k, 0.0) * scale
        high = load_first(left, start + k + LANES, depth - k - LANES, 0.0) * scale
        most = max(most, lane_sum(low * low + high * high))
    return peak * max(np.float32(1), np.sqrt(most) * _PEAK_PER_NORM)


@inline
def _column_peaks_for_halves(panels: Floats, start: int, depth: int, peaks: Vector) -> Vector:
    """Do so for columns. The two values of a half-word must also fit a byte together, or the instruction saturates."""
    columns = panels.shape[2]
    scale = 1.0 / peaks
    rise = splat(1.0)
    for first in range(0, depth, _HALF_BLOCK):
        squares = splat(0.0)
        for k in range(first, min(first + LANES, depth)):
            low = load(panels, start + k * columns) * scale
            high = load(panels, start + (k + LANES) * columns) * scale if k + LANES < depth else splat(0.0)
            squares += low * low + high * high
            rise = maximum(rise, from_bits(_magnitude(low)) + from_bits(_magnitude(high)))
        rise = maximum(rise, square_root(squares) * _PEAK_PER_NORM)
    return peaks * rise


@inline
def _write_starts(tag: Tag, words: Floats, first: int, length: int, columns: int) -> None:
    """Let each block's sums of some columns start from what undoes the left's offset."""
    for block in range(length // LANES):
        low = high = splat(0)
        for word in range(block * LANES, (block + 1) * LANES):
            bits = bits_of(load(words, first + word * columns))
            low += (bits << 24 >> 24) + (bits << 16 >> 24)
            high += (bits << 8 >> 24) + (bits >> 24)
        low = low * -left_offset_of(tag)
        high = high * -left_offset_of(tag)
        start = low & 0xFFFF | high << 16 if sums_in_halves(tag) else low + high
        store(words, first + (length + 1 + block) * columns, from_bits(start))


def _if_narrow(encode: Callable[..., None]) -> Callable[..., None]:
    """Make a helper that does nothing for float32, and is then not even compiled."""

    @overload(encode, jit_options={"error_model": "numpy", "fastmath": False}, strict=False)
    def compiled(tag: types.UniTuple, *arguments: types.Type) -> Callable[..., None]:
        return encode if tile_of(tag).per_word > 1 else lambda tag, *arguments: None

    return encode


@_if_narrow
def encode_rows(tag: Tag, left: Floats, first: int, count: int, words: Floats) -> None:
    """Round some rows of `left` into the first rows of `words`."""
    depth = left.shape[1]
    length = words_for(tag, depth)
    limit = _limit(tag, depth)
    span = LANES if has_blocks(tag) else length  # the words that share a scale
    for row in range(count):
        start = (first + row) * depth
        for part, first_word in enumerate(range(0, length, span)):
            scale = splat(1.0)
            if largest_of(tag):
                k = first_word * per_word_of(tag)
                peak = _row_peak(tag, left, start + k, min(depth - k, span * per_word_of(tag)))
                scale = splat(limit / peak)
                words[row, length + part] = peak / limit
            for word in range(first_word, first_word + span, LANES):
                bits = splat(0)
                for place in range(per_word_of(tag)):
                    k = word * per_word_of(tag) + place * LANES
                    prefetch(left, start + 2 * depth + k)
                    rounded = _rounded(tag, load_first(left, start + k, depth - k, 0.0), scale)
                    bits = bits | _in_place(tag, rounded + left_offset_of(tag), place)
                store(words, row * words.shape[1] + word, from_bits(bits))


@_if_narrow
def encode_panels(tag: Tag, panels: Floats, depth: int, words: Floats, first: int, step: int) -> None:
    """Round the first `depth` rows of [panels, rows, columns]. Panel p goes to `words` from `first + p * step` on.

    `words` may be the panels themselves.
    """
    _, pitch, columns = panels.shape
    length = words_for(tag, depth)
    limit = _limit(tag, depth)
    for panel in range(len(panels)):
        for column in range(0, columns, LANES):
            start = panel * pitch * columns + column
            out = first + panel * step + column
            magnitudes = splat(_LEAST_PEAK_BITS)
            for k in range(depth if largest_of(tag) else 0):
                magnitudes = maximum(magnitudes, _magnitude(load(panels, start + k * columns)))
            peaks = from_bits(magnitudes)
            if sums_in_halves(tag):
                peaks = _column_peaks_for_halves(panels, start, depth, peaks)
            scale = limit / peaks
            for word in range(length):
                bits = splat(0)
                for place in range(per_word_of(tag)):
                    k = _value_of(tag, word, place)
                    if k < depth:
                        rounded = _rounded(tag, load(panels, start + k * columns), scale)
                        bits = bits | _in_place(tag, rounded, place)
                store(words, out + word * columns, from_bits(bits))
            store(words, out + length * columns, peaks / limit)
            if has_blocks(tag):
                _write_starts(tag, words, out, length, columns)


@inline
def unscaled_words(tag: Tag, matrix: Floats, first: int, depth: int, word: int, column: int) -> Vector:
    """Make a word for each of some columns, of the rows from `first` on. Floats need no scale, so one pass does."""
    width = matrix.shape[1]
    bits = splat(0)
    for place in range(per_word_of(tag)):
        k = _value_of(tag, word, place)
        start = (first + k) * width + column
        prefetch(matrix, start + 2 * width)
        values = load_first(matrix, start, width - column if k < depth else 0, 0.0)
        bits = bits | _in_place(tag, _rounded(tag, values, splat(1.0)), place)
    return from_bits(bits)
