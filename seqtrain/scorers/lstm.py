"""LSTM layers. Only the recurrent product is done frame by frame; the others take the whole chunk at once."""

from typing import Any

import numpy as np

from seqtrain.arrays import Floats
from seqtrain.chunk import Chunk
from seqtrain.kernels.jit import loop_kernel
from seqtrain.kernels.scalar import f32, sigmoid, tanh
from seqtrain.scorers.activation import Activation
from seqtrain.scorers.layer import Layer, Parameter, flat, project


class _Recurrence:
    """One direction. The gates are input, forget, output and candidate; the state is [(hidden, cell), S, width]."""

    def __init__(self, inputs: int, width: int) -> None:
        self.input, self.recurrent = Parameter.weights(inputs, 4 * width), Parameter.weights(width, 4 * width)
        self.gate_bias = Parameter((4 * width,), 0.1)

    def forward(self, x: Floats, state: Floats) -> tuple[Floats, Floats, Any]:
        gates = project(x, self.input.value)
        hidden, cell, squashed = (np.empty((len(x) + 1, *state.shape[1:]), x.dtype) for _ in range(3))
        hidden[0], cell[0] = state
        fed_back, recurrent, bias = np.empty_like(gates[0]), self.recurrent.value, self.gate_bias.value
        for t in range(len(x)):
            np.matmul(hidden[t], recurrent, out=fed_back)
            _step(t, gates, fed_back, bias, cell, squashed, hidden)
        return hidden[1:], np.stack([hidden[-1], cell[-1]]), (x, gates, hidden, cell, squashed)

    def backward(self, tape: Any, dy: Floats, d_state: Floats, to_input: bool) -> tuple[Floats, Floats]:
        x, gates, hidden, cell, squashed = tape
        d_state, transposed = d_state.copy(), np.ascontiguousarray(self.recurrent.value.T)
        d_hidden, d_cell = d_state
        for t in reversed(range(len(x))):
            _step_back(t, gates, cell, squashed, dy, d_hidden, d_cell)
            np.matmul(gates[t], transposed, out=d_hidden)
        d_gates = flat(gates)
        self.input.grad += flat(x).T @ d_gates
        self.recurrent.grad += flat(hidden[:-1]).T @ d_gates
        self.gate_bias.grad += d_gates.sum(axis=0)
        return project(gates, self.input.value.T) if to_input else x, d_state


@loop_kernel
def _step(
    t: int, gates: Floats, fed_back: Floats, bias: Floats, cell: Floats, squashed: Floats, hidden: Floats
) -> None:
    streams, width = cell.shape[1:]
    for s in range(streams):
        row = gates[t, s]
        for j in range(len(row)):
            row[j] += fed_back[s, j] + bias[j]
        write, keep, show, candidate = row[:width], row[width:], row[2 * width :], row[3 * width :]
        for j in range(width):
            keep[j] += f32(1)  # so that a new network remembers
        for j in range(3 * width):
            row[j] = sigmoid(row[j])
        for j in range(width):
            candidate[j] = tanh(candidate[j])
        for j in range(width):
            cell[t + 1, s, j] = keep[j] * cell[t, s, j] + write[j] * candidate[j]
        for j in range(width):
            squashed[t, s, j] = tanh(cell[t + 1, s, j])
        for j in range(width):
            hidden[t + 1, s, j] = show[j] * squashed[t, s, j]


@loop_kernel
def _step_back(
    t: int, gates: Floats, cell: Floats, squashed: Floats, dy: Floats, d_hidden: Floats, d_cell: Floats
) -> None:
    """Replace frame t's gates by the gradients of their inputs, and take `d_cell` one frame back."""
    streams, width = d_cell.shape
    one = f32(1)
    for s in range(streams):
        row = gates[t, s]
        write, keep, show, candidate = row[:width], row[width:], row[2 * width :], row[3 * width :]
        for j in range(width):
            dh, h = dy[t, s, j] + d_hidden[s, j], squashed[t, s, j]
            d_cell[s, j] += dh * show[j] * (one - h * h)
            show[j] = dh * h * show[j] * (one - show[j])
        for j in range(width):
            dc, i, g = d_cell[s, j], write[j], candidate[j]
            write[j], candidate[j] = dc * g * i * (one - i), dc * i * (one - g * g)
        for j in range(width):
            dc, f = d_cell[s, j], keep[j]
            keep[j], d_cell[s, j] = dc * cell[t, s, j] * f * (one - f), dc * f


class Lstm(Layer):
    def __init__(self, inputs: int, width: int, activation: Activation, residual: bool) -> None:
        self._recurrence, self._activation, self._residual = _Recurrence(inputs, width), activation, residual
        self.parameters = {**vars(self._recurrence), "bias": activation.bias}
        self.state_size = 2, width

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, Any]:
        hidden, state, tape = self._recurrence.forward(x, state)
        y, activation_tape = self._activation.forward(hidden.copy(), chunk)
        return y + x if self._residual else y, state, (tape, activation_tape)

    def backward(self, tape: Any, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        dx, d_state = self._recurrence.backward(tape[0], self._activation.backward(tape[1], dy), d_state, to_input)
        return dx + dy if self._residual else dx, d_state


class BidirectionalLstm(Layer):
    """Each stream of a chunk must hold a whole utterance. The output is twice `width` wide."""

    def __init__(self, inputs: int, width: int, activation: Activation, residual: bool) -> None:
        self._ahead, self._back = _Recurrence(inputs, width), _Recurrence(inputs, width)
        self._width, self._activation, self._residual = width, activation, residual
        reverse = {f"reverse_{name}": parameter for name, parameter in vars(self._back).items()}
        self.parameters = {**vars(self._ahead), **reverse, "bias": activation.bias}

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, Any]:
        time = np.arange(len(x))[:, None]
        mirrored = np.where(chunk.filled, chunk.lengths - 1 - time, time), np.arange(x.shape[1])  # gaps stay last
        blank = np.zeros((2, x.shape[1], self._width), x.dtype)
        ahead, _, ahead_tape = self._ahead.forward(x, blank)
        back, _, back_tape = self._back.forward(x[mirrored], blank)
        y, activation_tape = self._activation.forward(np.concatenate([ahead, back[mirrored]], axis=2), chunk)
        return y + x if self._residual else y, state, (ahead_tape, back_tape, activation_tape, mirrored, blank)

    def backward(self, tape: Any, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        ahead_tape, back_tape, activation_tape, mirrored, blank = tape
        d_ahead, d_back = np.split(self._activation.backward(activation_tape, dy), 2, axis=2)
        dx, _ = self._ahead.backward(ahead_tape, d_ahead.copy(), blank, to_input)
        dx_mirrored, _ = self._back.backward(back_tape, np.ascontiguousarray(d_back[mirrored]), blank, to_input)
        dx = dx + dx_mirrored[mirrored]
        return dx + dy if self._residual else dx, d_state
