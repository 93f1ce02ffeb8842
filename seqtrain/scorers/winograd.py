"""Winograd's F(4, 3) along time, which gets four outputs from six products where the direct sum takes twelve:

    outputs = OUT @ ((TAPS @ weights) * (IN @ six inputs)),   with * a matrix product over the channels.

It interpolates at 0, A, -A, B, -B and infinity. These A and B magnify rounding less than the usual 1 and 2.
With dilation d, a tile takes every dth frame, and d tiles interleave. The backward pass is each step transposed.
"""

import numpy as np

from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.vector import LANES, Vector, load_first, store_first
from seqtrain.scorers.products import Mix
from seqtrain.util.arrays import Floats

POINTS = 6
OUTPUTS = 4

A = 5 / 8
B = 3 / 2

TAPS = Mix(
    np.array(
        [
            np.array([1, 0, 0]) / (A * B) ** 2,
            *(np.array([1, x, x**2]) / (2 * A**2 * (A**2 - B**2)) for x in (A, -A)),
            *(np.array([1, x, x**2]) / (2 * B**2 * (B**2 - A**2)) for x in (B, -B)),
            np.array([0, 0, 1]),
        ]
    )
)


def count_tiles(frames: int, dilation: int) -> int:
    return -(-frames // (OUTPUTS * dilation)) * dilation


@inline
def _first_frame(tile: int, dilation: int) -> int:
    return tile // dilation * OUTPUTS * dilation + tile % dilation


@inline
def _get(frames: Floats, t: int, i: int) -> Vector:
    """Load from [frames, size]. Past the last frame there are zeros."""
    size = frames.shape[1]
    return load_first(frames, t * size + i, size - i if t < len(frames) else 0, 0.0)


@inline
def _put(frames: Floats, t: int, i: int, values: Vector) -> None:
    size = frames.shape[1]
    if t < len(frames):
        store_first(frames, t * size + i, size - i, values)


@inline
def _get_after(state: Floats, x: Floats, t: int, i: int) -> Vector:
    return _get(state, t, i) if t < len(state) else _get(x, t - len(state), i)


@kernel
def inputs_to_points(state: Floats, x: Floats, dilation: int, points: Floats) -> None:
    """Apply IN to the 2 * dilation frames of `state`, followed by `x`. `points` is [6 * tiles, size]."""
    tiles = len(points) // POINTS
    for tile in range(tiles):
        t = _first_frame(tile, dilation)
        for i in range(0, x.shape[1], LANES):
            x0 = _get_after(state, x, t, i)
            x1 = _get_after(state, x, t + dilation, i)
            x2 = _get(x, t, i)
            x3 = _get(x, t + dilation, i)
            x4 = _get(x, t + 2 * dilation, i)
            x5 = _get(x, t + 3 * dilation, i)
            even_a = x4 - B**2 * x2
            odd_a = A * (x3 - B**2 * x1)
            even_b = x4 - A**2 * x2
            odd_b = B * (x3 - A**2 * x1)
            _put(points, tile, i, (A * B) ** 2 * x0 - (A**2 + B**2) * x2 + x4)
            _put(points, tile + tiles, i, even_a + odd_a)
            _put(points, tile + 2 * tiles, i, even_a - odd_a)
            _put(points, tile + 3 * tiles, i, even_b + odd_b)
            _put(points, tile + 4 * tiles, i, even_b - odd_b)
            _put(points, tile + 5 * tiles, i, (A * B) ** 2 * x1 - (A**2 + B**2) * x3 + x5)


@inline
def _sum_and_difference(points: Floats, tile: int, point: int, i: int) -> tuple[Vector, Vector]:
    """Combine a point with its negative, which is the next."""
    tiles = len(points) // POINTS
    positive = _get(points, tile + point * tiles, i)
    negative = _get(points, tile + (point + 1) * tiles, i)
    return positive + negative, positive - negative


@kernel
def points_to_outputs(points: Floats, dilation: int, z: Floats) -> None:
    """Apply OUT."""
    tiles = len(points) // POINTS
    for tile in range(tiles):
        t = _first_frame(tile, dilation)
        for i in range(0, z.shape[1], LANES):
            even_a, odd_a = _sum_and_difference(points, tile, 1, i)
            even_b, odd_b = _sum_and_difference(points, tile, 3, i)
            _put(z, t, i, _get(points, tile, i) + even_a + even_b)
            _put(z, t + dilation, i, A * odd_a + B * odd_b)
            _put(z, t + 2 * dilation, i, A**2 * even_a + B**2 * even_b)
            _put(z, t + 3 * dilation, i, A**3 * odd_a + B**3 * odd_b + _get(points, tile + 5 * tiles, i))


@kernel
def outputs_to_points(dz: Floats, dilation: int, points: Floats) -> None:
    """Apply OUT transposed."""
    tiles = len(points) // POINTS
    for tile in range(tiles):
        t = _first_frame(tile, dilation)
        for i in range(0, dz.shape[1], LANES):
            z0 = _get(dz, t, i)
            z1 = _get(dz, t + dilation, i)
            z2 = _get(dz, t + 2 * dilation, i)
            z3 = _get(dz, t + 3 * dilation, i)
            even_a = z0 + A**2 * z2
            odd_a = A * z1 + A**3 * z3
            even_b = z0 + B**2 * z2
            odd_b = B * z1 + B**3 * z3
            _put(points, tile, i, z0)
            _put(points, tile + tiles, i, even_a + odd_a)
            _put(points, tile + 2 * tiles, i, even_a - odd_a)
            _put(points, tile + 3 * tiles, i, even_b + odd_b)
            _put(points, tile + 4 * tiles, i, even_b - odd_b)
            _put(points, tile + 5 * tiles, i, z3)


@kernel
def points_to_inputs(points: Floats, dilation: int, bypassed: Floats, dx: Floats) -> None:
    """Apply IN transposed, for the state's frames and then the input's.

    `bypassed` is added one dilation in. It is the gradient of a residual connection, or has no frames.
    """
    tiles = len(points) // POINTS
    dx[: 2 * dilation] = 0
    for tile in range(tiles):
        t = _first_frame(tile, dilation)
        for i in range(0, dx.shape[1], LANES):
            at_zero = _get(points, tile, i)
            at_infinity = _get(points, tile + 5 * tiles, i)
            even_a, odd_a = _sum_and_difference(points, tile, 1, i)
            even_b, odd_b = _sum_and_difference(points, tile, 3, i)
            x0 = (A * B) ** 2 * at_zero
            x1 = (A * B) ** 2 * at_infinity - A * B**2 * odd_a - B * A**2 * odd_b + _get(bypassed, t, i)
            x2 = _get(bypassed, t + dilation, i) - (A**2 + B**2) * at_zero - B**2 * even_a - A**2 * even_b
            x3 = _get(bypassed, t + 2 * dilation, i) - (A**2 + B**2) * at_infinity + A * odd_a + B * odd_b
            x4 = _get(bypassed, t + 3 * dilation, i) + at_zero + even_a + even_b
            # A tile's first two inputs are the last two of the one before.
            _put(dx, t, i, _get(dx, t, i) + x0)
            _put(dx, t + dilation, i, _get(dx, t + dilation, i) + x1)
            _put(dx, t + 2 * dilation, i, x2)
            _put(dx, t + 3 * dilation, i, x3)
            _put(dx, t + 4 * dilation, i, x4)
            _put(dx, t + 5 * dilation, i, at_infinity)
