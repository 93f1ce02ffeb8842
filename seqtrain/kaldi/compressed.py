"""Reading Kaldi's compressed matrices, whose header gives the lowest value and the range of all.

CM2 and CM3 divide that range evenly, in two bytes or one. CM gives each column four 16-bit knots (its lowest value,
quartiles and highest value), and stores the columns one after the other, a byte a value, linear between the knots.
"""

import numpy as np

from seqtrain.kaldi.codec import check_shape
from seqtrain.kaldi.source import Source
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.scalar import f32
from seqtrain.kernels.vector import LANES, load, store, store_first, transpose
from seqtrain.util.arrays import Floats, Ints


def read_compressed(source: Source, kind: bytes) -> Floats:
    space, lowest, span, rows, columns = source.unpack("<2xcffii" if kind == b"CM " else "<3xcffii")
    check_shape((rows, columns), well_marked=space == b" ")
    if rows * columns == 0:
        source.accept(b"\0\0\0\0")  # Kaldi writes an empty compressed matrix with a longer header
        return np.zeros((0, 0), np.float32)
    if kind == b"CM ":
        data = source.array(np.uint8, (8 + rows) * columns)
        matrix = np.empty((rows, columns), np.float32)
        _by_column(data, lowest, span, matrix)
        return matrix
    steps = source.array(np.uint16 if kind == b"CM2" else np.uint8, rows * columns).reshape(rows, columns)
    with np.errstate(all="ignore"):
        return f32(lowest) + steps * f32(span / np.iinfo(steps.dtype).max)


@kernel
def _by_column(data: Ints, lowest: float, span: float, matrix: Floats) -> None:
    """Decode LANES columns at a time as they lie, and then turn them into rows."""
    rows, columns = matrix.shape
    height = (rows + LANES - 1) & -LANES
    step = f32(span) * f32(1 / 65535)
    strip = np.zeros((LANES, height), np.float32)
    square = np.empty(LANES**2, np.float32)
    knots = np.empty(4, np.float32)
    for first in range(0, columns, LANES):
        for column in range(first, min(first + LANES, columns)):
            for i in range(4):
                knots[i] = f32(lowest) + step * f32(data[8 * column + 2 * i] + 256 * data[8 * column + 2 * i + 1])
            k0 = knots[0]
            k1 = knots[1]
            k2 = knots[2]
            k3 = knots[3]
            codes = data[8 * columns + rows * column :]
            for row in range(rows):
                code = f32(codes[row])
                low = k0 + (k1 - k0) * code * f32(1 / 64)
                middle = k1 + (k2 - k1) * (code - f32(64)) * f32(1 / 128)
                high = k2 + (k3 - k2) * (code - f32(192)) * f32(1 / 63)
                above_low = middle if code <= 192 else high
                strip[column - first, row] = low if code <= 64 else above_low
        for top in range(0, rows, LANES):
            for lane in range(LANES):
                store(square, lane * LANES, load(strip, lane * height + top))
            transpose(square, 0)
            for lane in range(min(LANES, rows - top)):
                store_first(matrix, (top + lane) * columns + first, columns - first, load(square, lane * LANES))
