"""Matrix products whose right-hand side has been packed into panels, each as wide as a tile.

A tile of sums stays in registers while one panel streams past. A float32 left is read where it lies.
All arrays are float32 in C order, even where their bits are narrower values.
"""

from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload

from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.kernels.tiles import Tag, Tile, columns_of, largest_of, multiply_tile, per_word_of, rows_of
from seqtrain.kernels.vector import LANES, load, load_first, prefetch, splat, store, transpose
from seqtrain.kernels.words import encode_panels, encode_rows, unscaled_words, words_for
from seqtrain.util.arrays import Floats, aligned_empty

Shares = tuple[tuple[np.float32, ...], ...]  # their lengths are part of their type, so loops over them are unrolled
Packed = tuple[Tag, Floats, Floats] | Floats  # a tile, its panels and room for rows; in float64, the matrix itself

# Rows of panels that stay in the second-level cache while all the left's rows pass. CPUs with wider tiles have more.
_CACHED_ROWS = 1 << 12
# The left's rows are rounded, and then meet all the panels. If those do not fit the cache, more rows go at once.
_FEW_ROWS = 48
_MANY_ROWS = 240
_OUTER_WORDS = 256  # the depth of an outer product that is packed at once


def _words_with_scales(tile: Tile, depth: int) -> int:
    """Count the words that a row or a column may need."""
    blocks = -(-depth // (tile.per_word * LANES))
    return blocks * LANES + 1 + (blocks if tile.has_blocks else 0)


def room_for_panels(tile: Tile, depth: int, columns: int, points: int) -> Floats:
    return aligned_empty(points, -(-columns // tile.columns), _words_with_scales(tile, depth), tile.columns)


def room_for_rows(tile: Tile, depth: int) -> Floats:
    return aligned_empty(_MANY_ROWS if tile.per_word > 1 else 0, -(-_words_with_scales(tile, depth) // LANES) * LANES)


def room_for_outer(tile: Tile, height: int, width: int) -> tuple[Floats, Floats]:
    """Allocate the panels of both operands, which are rounded where they lie."""
    rows = _OUTER_WORDS * tile.per_word + LANES + 2
    strips = aligned_empty(-(-height // LANES), rows, LANES)
    return strips, aligned_empty(-(-width // tile.columns), rows, tile.columns)


@inline
def _place(panels: Floats, row: int, column: int, width: int) -> int:
    return (column // width * panels.shape[1] + row) * width + column % width


@kernel
def pack(tag: Tag, mix: Shares, weights: Floats, transposed: bool, panels: Floats) -> None:
    """For each point p, pack the sum of mix[p][j] * weights[j], or its transpose, into panels[p].

    What must be rounded waits in a place of one panel for each point, which stays in the cache.
    """
    points, count, pitch, columns = panels.shape
    depth = weights.shape[2] if transposed else weights.shape[1]
    is_narrow = per_word_of(tag) > 1
    squares = np.empty((len(weights), LANES, LANES), np.float32)
    waiting = np.empty((points * is_narrow, depth + LANES, columns), np.float32)
    mixed = waiting.reshape(-1) if is_narrow else panels.reshape(-1)
    point_step = (depth + LANES if is_narrow else count * pitch) * columns
    for panel in range(count):
        first = 0 if is_narrow else panel * pitch * columns
        for k in range(0, depth, LANES):
            for column in range(0, columns, LANES):
                _load_squares(weights, k, panel * columns + column, transposed, squares)
                for p in range(len(mix)):
                    for lane in range(LANES):
                        total = splat(0.0)
                        for j in range(len(mix[p])):
                            total += load(squares, (j * LANES + lane) * LANES) * mix[p][j]
                        store(mixed, first + p * point_step + (k + lane) * columns + column, total)
        encode_panels(tag, waiting, depth, panels, panel * pitch * columns, count * pitch * columns)


@inline
def _load_squares(weights: Floats, k: int, column: int, transposed: bool, squares: Floats) -> None:
    """Copy a square of each matrix, or of its transpose, from row k and this column on."""
    count, height, width = weights.shape
    top, left = (column, k) if transposed else (k, column)
    ahead = 2 * LANES if transposed else LANES * width
    for j in range(count):
        for lane in range(LANES):
            place = (j * height + min(top + lane, height - 1)) * width + left
            store(squares, (j * LANES + lane) * LANES, load_first(weights, place, width - left, 0.0))
            prefetch(weights, place + ahead)
        if transposed:
            transpose(squares, j * LANES * LANES)


@helper
def _multiply_rows(
    tag: Tag,
    left: tuple[Floats, int, int, int],
    panels: Floats,
    chosen: tuple[int, int],
    out: Floats,
    top: int,
    rows: int,
    words: int,
    add: bool,
) -> None:
    """Fill `rows` rows of `out` from `top` on, in the columns of a range of panels. `left` is as a tile takes it."""
    array, start, row_step, word_step = left
    first_panel, last_panel = chosen
    width = out.shape[1]
    tiles = -(-rows // rows_of(tag))
    ahead = -(-rows_of(tag) * row_step // (last_panel - first_panel))  # of the next tile's rows, to fetch in each panel
    share = (words // tiles + 1) * columns_of(tag) if last_panel < len(panels) else 0  # of a coming panel, in each tile
    first = 0
    for tile in range(tiles):
        last = (tile + 1) * rows // tiles  # of even heights, since a sliver would be slow
        for panel in range(first_panel, last_panel):
            for place in range(0, ahead, LANES):
                prefetch(array, start + last * row_step + (panel - first_panel) * ahead + place)
            coming = (panel + last_panel - first_panel) * panels.shape[1] * columns_of(tag) + tile * share
            for place in range(0, share, LANES):
                prefetch(panels, coming + place)
            column = panel * columns_of(tag)
            multiply_tile(
                tag,
                (array, start + first * row_step, row_step, word_step),
                (panels, column * panels.shape[1]),
                (out, (top + first) * width + column, width),
                (last - first, width - column, words),
                add,
            )
        first = last


@inline
def _panels_at_once(count: int, words: int) -> int:
    groups = -(-count * words // _CACHED_ROWS)
    return -(-count // groups)


@kernel
def multiply(tag: Tag, left: Floats, panels: Floats, out: Floats, add: bool, room: Floats) -> None:
    """Compute left @ the matrix that was packed, in place of `out` or added to it. `room` is for rounding rows."""
    rows, depth = left.shape
    words = words_for(tag, depth)
    at_once = _panels_at_once(len(panels), words)
    span = _FEW_ROWS if at_once == len(panels) else _MANY_ROWS
    for top in range(0, rows, span):
        count = min(span, rows - top)
        encode_rows(tag, left, top, count, room)
        operand = (left, top * depth, depth, 1) if per_word_of(tag) == 1 else (room, 0, room.shape[1], 1)
        for first in range(0, len(panels), at_once):
            chosen = first, min(first + at_once, len(panels))
            _multiply_rows(tag, operand, panels, chosen, out, top, count, words, add)


@kernel
def multiply_each(tag: Tag, left: Floats, panels: Floats, out: Floats, room: Floats) -> None:
    for p in range(len(left)):
        multiply(tag, left[p], panels[p], out[p], False, room)


def product_into(left: Floats, right: Packed, out: Floats, add: bool) -> None:
    """Compute left @ right inside a kernel, in place of `out` or added to it."""
    if not add:
        out[:] = 0
    for row in range(len(left)):
        for k in range(len(right)):
            out[row] += left[row, k] * right[k]


@overload(product_into, strict=False)
def _compiled_product(
    left: types.Array, right: types.Type, out: types.Array, add: types.Boolean
) -> Callable[..., None]:
    if isinstance(right, types.Array):
        return product_into
    return lambda left, right, out, add: multiply(right[0], left, right[1], out, add, right[2])


@inline
def _pack_rows(tag: Tag, matrix: Floats, first: int, depth: int, panels: Floats, panel_width: int) -> None:
    width = matrix.shape[1]
    if per_word_of(tag) > 1 and not largest_of(tag):
        for word in range(words_for(tag, depth)):
            for column in range(0, len(panels) * panel_width, LANES):
                words = unscaled_words(tag, matrix, first, depth, word, column)
                store(panels, _place(panels, word, column, panel_width), words)
        return
    for k in range(depth):
        for column in range(0, len(panels) * panel_width, LANES):
            place = (first + k) * width + column
            prefetch(matrix, place + 2 * width)
            store(panels, _place(panels, k, column, panel_width), load_first(matrix, place, width - column, 0.0))
    encode_panels(tag, panels, depth, panels, 0, panels.shape[1] * panel_width)


@kernel
def outer_each(tag: Tag, left: Floats, right: Floats, out: Floats, add: bool, strips: Floats, panels: Floats) -> None:
    """For each point p, compute left[p].T @ right[p], in place of out[p] or added to it.

    The left is packed as the right is, and the tiles read it down its columns.
    """
    points, rows, height = left.shape
    block = LANES * per_word_of(tag)
    parts = -(-rows // (_OUTER_WORDS * per_word_of(tag)))
    step = -(-rows // (parts * block)) * block
    for p in range(points):
        for first in range(0, rows, step):
            depth = min(step, rows - first)
            words = words_for(tag, depth)
            _pack_rows(tag, left[p], first, depth, strips, LANES)
            _pack_rows(tag, right[p], first, depth, panels, columns_of(tag))
            at_once = _panels_at_once(len(panels), words)
            for first_panel in range(0, len(panels), at_once):
                chosen = first_panel, min(first_panel + at_once, len(panels))
                for top in range(0, height, LANES):
                    strip = strips.reshape(-1, LANES), top * strips.shape[1], 1, LANES
                    count = min(LANES, height - top)
                    _multiply_rows(tag, strip, panels, chosen, out[p], top, count, words, add or first > 0)
