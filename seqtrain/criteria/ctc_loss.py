"""CTC on plain arrays: the public `seqtrain.ctc_loss`."""

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.criteria.ctc_kernel import BAD_LABELS, BAD_LOGITS, EXACT_SPREAD, ctc_kernel
from seqtrain.criteria.softmax import log_softmax
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import check_trellis, graph_occupancy
from seqtrain.fsa.stretches import ONE_STRETCH_BYTES, stretches
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

_MANY_FRAMES = 3000


class BadLogits(InputError):
    def __init__(self, message: str = "the logits hold NaN, +inf, or a frame that is all -inf") -> None:
        super().__init__(message)


def ctc_loss(logits: Sequence[ArrayLike], labels: Sequence[ArrayLike], blank: int = 0) -> tuple[Floats, list[Floats]]:
    """The CTC loss of each utterance, and its gradient with respect to the logits.

    `logits` holds unnormalised float32 `[T, V]` arrays and `labels` holds integer arrays, of any lengths.
    Returns -log p(labels) as a float64 array, and a list of float32 `[T, V]` gradients.

    Labels that no path can emit, such as more than there are frames, give an infinite loss and a zero gradient.
    A logit may be -inf. A NaN or +inf logit, or a label that is blank or out of range, raises ValueError.
    """
    if len(logits) != len(labels):
        raise InputError(f"{len(logits)} arrays of logits, but {len(labels)} of labels")
    losses = np.empty(len(logits))
    grads = []
    blank = operator.index(blank)
    for index, (x, y) in enumerate(zip(logits, labels, strict=True)):
        try:
            losses[index], grad = utterance_loss(np.ascontiguousarray(x, np.float32), np.asarray(y), blank)
        except InputError as error:
            raise InputError(f"utterance {index}: {error}") from None
        grads.append(grad)
    return losses, grads


def utterance_loss(x: Floats, y: Ints, blank: int) -> tuple[float, Floats]:
    """`x` is float32 in C order."""
    if x.ndim != 2 or y.ndim != 1 or (y.dtype.kind not in "iu" and len(y)):
        raise InputError(f"expected [T, V] logits and [L] integer labels, got {x.shape} and {y.dtype} {y.shape}")
    if not 0 <= blank < x.shape[1]:
        check_labels([], x.shape[1], blank)
    y = np.ascontiguousarray(y, np.int64)
    grad = np.empty(x.shape, np.float32)
    held = len(x) or 1
    if 8 * held * len(y) > ONE_STRETCH_BYTES and len(y) <= held:
        check_trellis(held, len(y))
        held = stretches(held, 8 * len(y), 16 * len(y))[0][1]
    loss = ctc_kernel(x, y, blank, grad, held)
    if 0 <= loss <= EXACT_SPREAD and len(x) <= _MANY_FRAMES:
        return loss, grad
    if loss == BAD_LOGITS:
        raise BadLogits
    if loss == BAD_LABELS:
        check_labels([y], x.shape[1], blank)
    if loss == math.inf and frames_needed(y) > len(x):
        return loss, np.zeros_like(grad)
    # The kernel takes a logit far below its frame's highest for -inf, which is wrong only if the paths need it.
    too_spread = loss > EXACT_SPREAD and float(x.max()) - float(x.min()) > EXACT_SPREAD
    # A state that gathers thousands of like terms drifts in float32. That takes few labels, so logs cost little.
    too_sparse = len(x) > _MANY_FRAMES and 0 < len(y) < 4
    return _in_logs(x, y, blank) if loss == math.inf or too_spread or too_sparse else (loss, grad)


def exact_loss(x: Floats, y: Ints, blank: int) -> tuple[float, Floats]:
    """For float64 logits: slower, with a loss that is exact enough for finite differences."""
    loss, grad = utterance_loss(np.ascontiguousarray(x, np.float32), y, blank)
    loss, grad = _in_logs(x, y.astype(np.int64), blank) if loss < math.inf else (loss, grad)
    return loss, grad.astype(np.float64)


def check_labels(labels: Sequence[Ints], columns: int, blank: int) -> None:
    if not 0 <= blank < columns:
        raise InputError(f"blank is {blank}, but the logits have {columns} columns")
    if any(y.ndim != 1 or (y.dtype.kind not in "iu" and len(y)) for y in labels):
        raise InputError("expected [L] integer labels")
    y = np.concatenate([*labels, np.zeros(0, int)])
    if len(wrong := y[(y == blank) | (y < 0) | (y >= columns)]):
        raise InputError(f"label {int(wrong[0])} is not allowed: labels lie in 0..{columns - 1}, and {blank} is blank")


def frames_needed(labels: Ints) -> int:
    """One for each label, and one for the blank between two that are the same."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))


def _in_logs(x: Floats, y: Ints, blank: int) -> tuple[float, Floats]:
    """The slow way, in float64."""
    column = np.full(2 * len(y) + 1, blank)
    column[1::2] = y
    states = np.arange(len(column))
    jumps = states[1:-2:2][y[1:] != y[:-1]]
    source = np.r_[states, states[:-1], jumps]
    target = np.r_[states, states[1:], jumps + 2]
    final = np.where(states >= len(states) - 2, 0.0, -np.inf)
    graph = Graph.of(0, source, target, column[target] + 1, 0 * source, 0 * source, final)
    log_probs = log_softmax(x.astype(np.float64))
    total, occupancy = graph_occupancy(graph, log_probs)
    return -total, occupancy if total == -math.inf else np.exp(log_probs).astype(np.float32) - occupancy
