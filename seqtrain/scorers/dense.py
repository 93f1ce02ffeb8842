"""A layer that sees one frame at a time."""

from typing import Any

from seqtrain.scorers.activation import Activation
from seqtrain.scorers.layer import Layer, Parameter, flat
from seqtrain.scorers.products import add_outer, project
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats, Ints


class Dense(Layer):
    def __init__(self, inputs: int, width: int, activation: Activation) -> None:
        self._weights = Parameter.weights(inputs, width)
        self._activation = activation
        self.parameters = {"weights": self._weights, "bias": activation.bias}

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, Any]:
        y, tape = self._activation.forward(project(x, self._weights.value), chunk)
        return y, state, (x, tape)

    @staticmethod
    def tape_of_rows(tape: Any, rows: Ints) -> Any:
        """For a backward pass over these rows alone."""
        return flat(tape[0])[rows], Activation.tape_of_rows(tape[1], rows)

    def backward(self, tape: Any, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        x, activation_tape = tape
        dz = self._activation.backward(activation_tape, dy)
        add_outer(x, dz, self._weights.grad)
        return project(dz, self._weights.value, transposed=True) if to_input else x, d_state
