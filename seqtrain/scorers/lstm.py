"""LSTM layers. Only the recurrent product is done frame by frame; the others take the whole chunk at once.

Gaps are left out: a recurrence works on a list of steps, which holds frame t of the streams that have one, longest
stream first. Reading backward in time is only another such list.
"""

from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import inline, loop_kernel
from seqtrain.kernels.panels import Packed, product_into
from seqtrain.kernels.scalar import f32, sigmoid, tanh
from seqtrain.scorers.activation import Activation, ActivationTape, Bypass
from seqtrain.scorers.layer import Layer, Parameter, flat
from seqtrain.scorers.layer_settings import LstmLayer
from seqtrain.scorers.products import Weights
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats, Ints, offsets_of


class _Order(NamedTuple):
    streams: Ints  # longest first
    first: Ints  # time t has the steps `[first[t], first[t + 1])`
    row: Ints  # of each step, in the chunk
    column: int  # where this direction starts in the layer's output

    @classmethod
    def of(cls, chunk: Chunk, backward: bool = False, column: int = 0) -> "_Order":
        streams = np.argsort(-chunk.lengths, kind="stable")
        time, rank = np.nonzero(chunk.filled[:, streams])
        frame = chunk.lengths[streams[rank]] - 1 - time if backward else time
        return cls(streams, offsets_of(np.bincount(time)), frame * len(streams) + streams[rank], column)


class _Steps(NamedTuple):
    gates: Floats
    hidden: Floats  # before the step
    cell: Floats  # before the step
    squashed: Floats  # tanh of the cell after it


class _DirectionTape(NamedTuple):
    order: _Order
    inputs: Floats  # by step
    steps: _Steps


class _Tape(NamedTuple):
    input_shape: tuple[int, ...]
    directions: list[_DirectionTape]
    activation: ActivationTape


class _Recurrence:
    """One direction. The gates are input, forget, output and candidate; the state is [(hidden, cell), S, width]."""

    def __init__(self, inputs: int, width: int) -> None:
        self.input = Weights(inputs, 4 * width)
        self.recurrent = Weights(width, 4 * width)
        self.gate_bias = Parameter((4 * width,), 0.1)

    def parameters(self, prefix: str) -> dict[str, Parameter]:
        return {
            f"{prefix}input": self.input,
            f"{prefix}recurrent": self.recurrent,
            f"{prefix}gate_bias": self.gate_bias,
        }

    def forward(self, x: Floats, order: _Order, state: Floats, y: Floats) -> tuple[Floats, _DirectionTape]:
        """Write this direction's columns of `y`, and return the next state."""
        width = state.shape[2]
        inputs = flat(x).take(order.row, axis=0)
        state = state.take(order.streams, axis=1)
        steps = _Steps(self.input.times(inputs), *np.empty((3, len(inputs), width), x.dtype))
        bias = self.gate_bias.value.copy()
        bias[width : 2 * width] += 1  # the forget gate starts open, so that a new network remembers
        _run(order, self.recurrent.for_kernels()[0], bias, steps, state[0], state[1], flat(y))
        return state.take(np.argsort(order.streams), axis=1), _DirectionTape(order, inputs, steps)

    def backward(self, tape: _DirectionTape, dy: Floats, d_state: Floats, dx: Floats | None) -> Floats:
        """Add to `dx` if it is given, and return the gradient of the state."""
        order, inputs, steps = tape
        d_state = d_state.take(order.streams, axis=1)
        _run_back(
            order,
            self.recurrent.for_kernels(transposed=True)[0],
            self.gate_bias.grad,
            steps,
            d_state[0],
            d_state[1],
            flat(dy),
        )
        self.input.add_gradient(inputs, steps.gates)
        self.recurrent.add_gradient(steps.hidden, steps.gates)
        if dx is not None:
            _add_rows(flat(dx), order.row, self.input.times(steps.gates, transposed=True))
        return d_state.take(np.argsort(order.streams), axis=1)


@loop_kernel
def _add_rows(matrix: Floats, rows: Ints, values: Floats) -> None:
    for n in range(len(rows)):
        row = matrix[rows[n]]
        for j in range(len(row)):
            row[j] += values[n, j]


@inline
def _split(gates: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    width = len(gates) // 4
    return gates[:width], gates[width:], gates[2 * width :], gates[3 * width :]


@loop_kernel
def _run(
    order: _Order, recurrent: Packed, bias: Floats, steps: _Steps, hidden: Floats, cell: Floats, y: Floats
) -> None:
    width = hidden.shape[1]
    candidate_bias = _split(bias)[3]
    for t in range(len(order.first) - 1):
        first = order.first[t]
        count = order.first[t + 1] - order.first[t]
        product_into(hidden[:count], recurrent, steps.gates[first : first + count], True)
        for s in range(count):
            n = first + s
            gates = steps.gates[n]
            out = y[order.row[n], order.column :]
            input_gate, forget_gate, output_gate, candidate = _split(gates)
            for j in range(3 * width):
                gates[j] = sigmoid(gates[j] + bias[j])
            for j in range(width):
                candidate[j] = tanh(candidate[j] + candidate_bias[j])
            for j in range(width):
                steps.hidden[n, j] = hidden[s, j]
                steps.cell[n, j] = cell[s, j]
            for j in range(width):
                cell[s, j] = forget_gate[j] * cell[s, j] + input_gate[j] * candidate[j]
            for j in range(width):
                steps.squashed[n, j] = tanh(cell[s, j])
            for j in range(width):
                out[j] = hidden[s, j] = output_gate[j] * steps.squashed[n, j]


@loop_kernel
def _run_back(
    order: _Order, transposed: Packed, d_bias: Floats, steps: _Steps, d_hidden: Floats, d_cell: Floats, dy: Floats
) -> None:
    """Replace the gates by the gradients of their inputs, and take the state's gradient back to the start."""
    width = d_hidden.shape[1]
    one = f32(1)
    for t in range(len(order.first) - 2, -1, -1):
        first = order.first[t]
        count = order.first[t + 1] - order.first[t]
        for s in range(count):
            n = first + s
            gates = steps.gates[n]
            d_out = dy[order.row[n], order.column :]
            input_gate, forget_gate, output_gate, candidate = _split(gates)
            for j in range(width):
                dh = d_out[j] + d_hidden[s, j]
                h = steps.squashed[n, j]
                d_cell[s, j] += dh * output_gate[j] * (one - h * h)
                output_gate[j] = dh * h * output_gate[j] * (one - output_gate[j])
            for j in range(width):
                dc = d_cell[s, j]
                i = input_gate[j]
                g = candidate[j]
                input_gate[j] = dc * g * i * (one - i)
                candidate[j] = dc * i * (one - g * g)
            for j in range(width):
                dc = d_cell[s, j]
                f = forget_gate[j]
                forget_gate[j] = dc * steps.cell[n, j] * f * (one - f)
                d_cell[s, j] = dc * f
            for j in range(4 * width):
                d_bias[j] += gates[j]
        product_into(steps.gates[first : first + count], transposed, d_hidden[:count], False)


class Lstm(Layer):
    """If it is bidirectional, each stream must hold a whole utterance, and the output is twice `width` wide."""

    def __init__(self, settings: LstmLayer, inputs: int, activation: Activation) -> None:
        self._width = width = settings.width
        self._activation = activation
        self._residual = settings.adds_input(inputs)
        prefixes = ["", "reverse_"] if settings.bidirectional else [""]
        self._directions = [_Recurrence(inputs, width) for _ in prefixes]
        self.parameters = {}
        for prefix, direction in zip(prefixes, self._directions, strict=True):
            self.parameters |= direction.parameters(prefix)
        self.parameters["bias"] = activation.bias
        self.state_size = 2, width

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, _Tape]:
        hidden = np.empty((*x.shape[:2], len(self._directions) * self._width), x.dtype)
        next_states = []
        tapes = []
        for index, direction in enumerate(self._directions):
            order = _Order.of(chunk, backward=index > 0, column=index * self._width)
            next_state, tape = direction.forward(x, order, state, hidden)
            next_states.append(next_state)
            tapes.append(tape)
        y, activation_tape = self._activation.forward(hidden, chunk, Bypass(x[:0], x) if self._residual else None)
        return y, next_states[0], _Tape(x.shape, tapes, activation_tape)

    def backward(self, tape: _Tape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        d_hidden = self._activation.backward(tape.activation, dy)
        dx = None
        if to_input:
            dx = dy.copy() if self._residual else np.zeros(tape.input_shape, dy.dtype)
        d_states = [
            direction.backward(own_tape, d_hidden, d_state, dx)
            for direction, own_tape in zip(self._directions, tape.directions, strict=True)
        ]
        return dy if dx is None else dx, d_states[0]
