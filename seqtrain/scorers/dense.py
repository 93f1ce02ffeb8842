"""A layer that sees one frame at a time."""

from typing import NamedTuple

from seqtrain.scorers.activation import Activation, ActivationTape, Bypass
from seqtrain.scorers.layer import Layer, flat
from seqtrain.scorers.layer_settings import DenseLayer
from seqtrain.scorers.products import Weights
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats, Ints


class _Tape(NamedTuple):
    inputs: Floats
    activation: ActivationTape

    def of_rows(self, rows: Ints) -> "_Tape":
        """Keep what a backward pass over these rows alone needs."""
        return _Tape(flat(self.inputs)[rows], self.activation.of_rows(rows))


class Dense(Layer):
    def __init__(self, settings: DenseLayer, inputs: int, activation: Activation) -> None:
        self._weights = Weights(inputs, settings.width)
        self._residual = settings.adds_input(inputs)
        self._activation = activation
        self.parameters = {"weights": self._weights, "bias": activation.bias}

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, _Tape]:
        bypass = Bypass(x[:0], x) if self._residual else None
        y, activation_tape = self._activation.forward(self._weights.times(x), chunk, bypass)
        return y, state, _Tape(x, activation_tape)

    def backward(self, tape: _Tape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        dz = self._activation.backward(tape.activation, dy)
        self._weights.add_gradient(tape.inputs, dz)
        if not to_input:
            return dy, d_state
        dx = self._weights.times(dz, transposed=True)
        return dx + dy if self._residual else dx, d_state
