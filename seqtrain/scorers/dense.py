"""A layer that sees one frame at a time."""

from typing import NamedTuple

from seqtrain.scorers.activation import Activation, ActivationTape
from seqtrain.scorers.layer import Layer, flat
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
    def __init__(self, inputs: int, width: int, activation: Activation) -> None:
        self._weights = Weights(inputs, width)
        self._activation = activation
        self.parameters = {"weights": self._weights, "bias": activation.bias}

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, _Tape]:
        y, activation_tape = self._activation.forward(self._weights.times(x), chunk)
        return y, state, _Tape(x, activation_tape)

    def backward(self, tape: _Tape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        dz = self._activation.backward(tape.activation, dy)
        self._weights.add_gradient(tape.inputs, dz)
        if not to_input:
            return dy, d_state
        return self._weights.times(dz, transposed=True), d_state
