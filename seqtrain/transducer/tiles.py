"""A joint that never holds all its logits. Arrays are numpy's, or tensors on a GPU.

Going forward, it computes a tile of cells at a time and keeps a few numbers of each. Going backward, it computes again
only the cells that carry the gradient, which lie in a narrow band around the likely alignments.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from seqtrain.kernels.jit import loop_kernel
from seqtrain.kernels.softmax import log_softmax, through_log_softmax
from seqtrain.runtime.device import Array, beside, on_host, zeros_beside
from seqtrain.transducer.cells import read_cells, write_gradient
from seqtrain.util.arrays import Floats, Ints

Activation = Literal["relu", "tanh"]

NEGLECTED = 1e-4  # the share of the gradient whose cells are left out

_ROWS_ON_A_CPU = 1024
_LOGITS_ON_A_GPU = 1 << 26


class Head(NamedTuple):
    """The last layer of a joint, or its gradient."""

    weights: Array  # [labels + durations, width]
    bias: Array

    def zeros(self) -> "Head":
        return Head(*(zeros_beside(each, *each.shape) for each in self))

    def logits(self, hidden: Array) -> Array:
        logits = hidden @ self.weights.T
        logits += self.bias
        return logits


class Cells(NamedTuple):
    scores: Array  # [T, U + 1, 2 + durations], as `sum_alignments` takes them
    normalisers: Array  # [T, U + 1]


@dataclass(frozen=True, eq=False)
class TiledJoint:
    """One utterance's cells. All is float32, and the labels have been checked."""

    head: Head
    encoded: Array  # [T, width]
    predicted: Array  # [U + 1, width]
    labels: Ints
    blank: int
    durations: int
    activation: Activation = "relu"

    def forward(self) -> Cells:
        frames = len(self.encoded)
        height, width = self.predicted.shape
        values = zeros_beside(self.encoded, frames, height, 3 + self.durations, dtype=np.float64)
        step = max(1, min(frames, self._rows_at_once // height))
        labels = beside(self.encoded, np.tile(self._next_labels, step), np.int32)
        for part in _parts(frames, step):
            hidden = self._activated(self.encoded[part, None] + self.predicted).reshape(-1, width)
            logits = self.head.logits(hidden)
            read = read_cells(logits, self._columns, labels[: len(logits)], self.blank)
            rows = values[part].reshape(len(logits), -1)
            rows[:, :2] = read[:, :2]
            rows[:, -1] = read[:, 2]
            if self.durations:
                rows[:, 2:-1] = log_softmax(_by_column(logits[:, self._columns :]))
        return Cells(values[..., :-1], values[..., -1])

    def backward(
        self, cells: Cells, d_scores: Array, d_head: Head, neglected: float = NEGLECTED
    ) -> tuple[Array, Array]:
        """Add to the head's gradient, and give those of the encoder's and the predictor's vectors."""
        d_encoded = zeros_beside(self.encoded, *self.encoded.shape)
        d_predicted = zeros_beside(self.predicted, *self.predicted.shape)
        d_weights, d_bias = d_head
        frames, places = _carrying_cells(on_host(abs(d_scores[..., :2]).sum(2)), neglected)
        for part in _parts(len(frames), self._rows_at_once):
            t, u = (beside(self.encoded, each[part], np.int64) for each in (frames, places))
            labels = beside(self.encoded, self._next_labels[places[part]], np.int32)
            hidden = self._activated(self.encoded[t] + self.predicted[u])
            d_cells = d_scores[t, u]
            d_logits = self.head.logits(hidden)
            normalisers = cells.normalisers[t, u]
            write_gradient(d_logits, self._columns, labels, self.blank, normalisers, d_cells, d_logits)
            if self.durations:
                d_logits[:, self._columns :] = through_log_softmax(d_cells[:, 2:], cells.scores[t, u, 2:])
            d_weights += d_logits.T @ hidden
            d_bias += d_logits.sum(0)
            d_hidden = d_logits @ self.head.weights
            d_hidden *= hidden > 0 if self.activation == "relu" else 1 - hidden * hidden
            add_rows(d_encoded, t, d_hidden)
            add_rows(d_predicted, u, d_hidden)
        return d_encoded, d_predicted

    @property
    def _columns(self) -> int:
        return len(self.head.bias) - self.durations

    @property
    def _next_labels(self) -> Ints:
        """No label follows the last, so the blank stands in."""
        return np.append(self.labels, self.blank)

    @property
    def _rows_at_once(self) -> int:
        if isinstance(self.encoded, np.ndarray):
            return _ROWS_ON_A_CPU
        return max(1, _LOGITS_ON_A_GPU // max(self.head.weights.shape))

    def _activated(self, x: Array) -> Array:
        if isinstance(x, np.ndarray):
            return np.maximum(x, 0, out=x) if self.activation == "relu" else np.tanh(x, out=x)
        return x.relu_() if self.activation == "relu" else x.tanh_()


def _by_column(narrow: Array) -> Array:
    """Convert to float64. numpy is slow to reduce short rows, unless each column lies together."""
    return narrow.astype(np.float64, order="F") if isinstance(narrow, np.ndarray) else narrow.double()


def _parts(count: int, step: int) -> Iterator[slice]:
    return (slice(first, first + step) for first in range(0, count, step))


def _carrying_cells(weights: Floats, neglected: float) -> tuple[Ints, ...]:
    """Leave out the lightest cells, for as long as together they hold at most this share. NaN is never left out."""
    flat = weights.ravel()
    places = np.flatnonzero(flat)
    by_weight = places[np.argsort(flat[places], kind="stable")]
    is_light = np.cumsum(flat[by_weight]) <= neglected * flat.sum()
    return np.unravel_index(np.sort(by_weight[~is_light]), weights.shape)


def add_rows(total: Array, places: Array, rows: Array) -> None:
    """Do `total[places] += rows`, where a place may come many times."""
    if isinstance(total, np.ndarray):
        _add_rows(total, places, rows)
    else:
        total.index_add_(0, places, rows)


@loop_kernel
def _add_rows(total: Floats, places: Ints, rows: Floats) -> None:
    for row, place in enumerate(places):
        for column in range(rows.shape[1]):
            total[place, column] += rows[row, column]
