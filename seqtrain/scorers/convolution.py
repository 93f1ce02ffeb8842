"""A TDNN layer: a causal convolution over frames t - 2d, t - d and t, whose state is its last 2d input frames."""

from typing import NamedTuple

import numpy as np

from seqtrain.scorers import winograd
from seqtrain.scorers.activation import Activation, ActivationTape, Bypass
from seqtrain.scorers.layer import Layer
from seqtrain.scorers.layer_settings import TdnnLayer
from seqtrain.scorers.products import Weights
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats, aligned_empty


class _Tape(NamedTuple):
    points: Floats  # the inputs, transformed
    activation: ActivationTape


def _by_frame(x: Floats) -> Floats:
    """View [T, S, D] as [T, S * D]."""
    return x.reshape(len(x), x.shape[1] * x.shape[2])


class Convolution(Layer):
    def __init__(
        self, settings: TdnnLayer, inputs: int, activation: Activation, weights: Weights | None = None
    ) -> None:
        self._weights = weights or Weights(3, inputs, settings.width, mix=winograd.TAPS)
        self._activation = activation
        self._dilation = settings.dilation
        self._residual = settings.adds_input(inputs)
        self.parameters = {"weights": self._weights, "bias": activation.bias}
        self.state_size = 2 * settings.dilation, inputs

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, _Tape]:
        dilation = self._dilation
        points = self._room_for_points(x)
        winograd.inputs_to_points(_by_frame(state), _by_frame(x), dilation, _by_frame(points))
        products = self._weights.times(points)
        z = aligned_empty(*x.shape[:2], products.shape[2], dtype=x.dtype)
        winograd.points_to_outputs(_by_frame(products), dilation, _by_frame(z))

        bypass = Bypass(state[dilation:], x) if self._residual else None
        y, activation_tape = self._activation.forward(z, chunk, bypass)
        next_state = np.concatenate([state, x[-2 * dilation :]])[-2 * dilation :]
        return y, next_state, _Tape(points, activation_tape)

    def backward(self, tape: _Tape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        frames, streams, _ = dy.shape
        dilation = self._dilation
        dz = self._activation.backward(tape.activation, dy)
        d_products = self._room_for_points(dz)
        winograd.outputs_to_points(_by_frame(dz), dilation, _by_frame(d_products))
        self._weights.add_gradient(tape.points, d_products)
        if not to_input:
            return dy, d_state

        d_points = self._weights.times(d_products, transposed=True)
        d_joined = aligned_empty(2 * dilation + frames, streams, d_points.shape[2], dtype=dy.dtype)
        bypassed = dy if self._residual else dy[:0]
        winograd.points_to_inputs(_by_frame(d_points), dilation, _by_frame(bypassed), _by_frame(d_joined))
        d_joined[frames:] += d_state
        return d_joined[2 * dilation :], d_joined[: 2 * dilation].copy()

    def _room_for_points(self, x: Floats) -> Floats:
        tiles = winograd.count_tiles(len(x), self._dilation)
        return aligned_empty(winograd.POINTS * tiles, *x.shape[1:], dtype=x.dtype)
