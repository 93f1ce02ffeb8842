"""A TDNN layer: a causal convolution over frames t - 2d, t - d and t, whose state is its last 2d input frames.

It is computed by Winograd's F(4, 3), which gets four outputs from six products where the direct sum takes twelve:

    outputs = OUT @ ((TAPS @ weights) * (IN @ six inputs)),   with * a matrix product over the channels.

Viewing [T, S, D] as [T / d, d * S, D] turns dilation d into dilation 1. The backward pass is each step transposed.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from seqtrain.scorers.activation import Activation, ActivationTape
from seqtrain.scorers.layer import Layer, Parameter
from seqtrain.scorers.products import Mix, add_mixed_outers, mixed_products
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats

# From interpolation at 0, 1, -1, 2, -2 and infinity.
_IN = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_TAPS = Mix(np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24)
_OUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)


def _to_points(matrix: Floats, tiles: Floats, channels: int) -> Floats:
    """Transform [tiles, frames, d * S * channels] to [6, tiles * d * S, channels], for a product at each point."""
    points = np.empty((6, len(tiles), tiles.shape[2]), tiles.dtype)
    np.matmul(matrix, tiles, out=points.swapaxes(0, 1))
    return points.reshape(6, -1, channels)


def _by_tile(points: Floats, tiles: int) -> Floats:
    return points.reshape(6, tiles, -1).swapaxes(0, 1)


class _Tape(NamedTuple):
    points: Floats  # the inputs, transformed
    activation: ActivationTape


class Convolution(Layer):
    def __init__(self, inputs: int, width: int, dilation: int, activation: Activation, residual: bool) -> None:
        self._weights = Parameter.weights(3, inputs, width)
        self._activation = activation
        self._dilation = dilation
        self._residual = residual
        self.parameters = {"weights": self._weights, "bias": activation.bias}
        self.state_size = 2 * dilation, inputs

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, _Tape]:
        frames, streams, inputs = x.shape
        d = self._dilation
        width = self._weights.shape[2]
        tiles = -(-frames // (4 * d))
        padded = np.concatenate([state, x, np.zeros((4 * d * tiles - frames, streams, inputs), x.dtype)])
        step = d * padded.strides[0]
        overlapping = as_strided(padded, (tiles, 6, d * streams * inputs), (4 * step, step, x.itemsize))

        points = _to_points(_IN, overlapping, inputs)
        products = mixed_products(points, _TAPS, self._weights.value)
        z = (_OUT @ _by_tile(products, tiles)).reshape(-1, streams, width)
        y, activation_tape = self._activation.forward(z[:frames], chunk)
        if self._residual:
            y += padded[d : d + frames]
        next_state = padded[frames : frames + 2 * d].copy()
        return y, next_state, _Tape(points, activation_tape)

    def backward(self, tape: _Tape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        frames, streams, width = dy.shape
        d = self._dilation
        inputs = self._weights.shape[1]
        tiles = -(-frames // (4 * d))
        dz = np.empty((4 * d * tiles, streams, width), dy.dtype)
        dz[frames:] = 0
        self._activation.backward(tape.activation, dy, dz[:frames])

        d_products = _to_points(_OUT.T, dz.reshape(tiles, 4, -1), width)
        add_mixed_outers(tape.points, d_products, _TAPS, self._weights.grad)
        if not to_input:
            return dy, d_state

        d_points = _by_tile(mixed_products(d_products, _TAPS, self._weights.value, transposed=True), tiles)
        d_tiles = np.empty((tiles + 1, 4, d * streams * inputs), dy.dtype)
        np.matmul(_IN.T[:4], d_points, out=d_tiles[:-1])
        d_tiles[-1] = 0
        d_tiles[1:, :2] += _IN.T[4:] @ d_points  # a tile's last two inputs are the next one's first two
        d_padded = d_tiles.reshape(-1, streams, inputs)
        if self._residual:
            d_padded[d : d + frames] += dy
        d_padded[frames : frames + 2 * d] += d_state
        return d_padded[2 * d : 2 * d + frames], d_padded[: 2 * d].copy()
