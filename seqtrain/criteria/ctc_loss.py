"""CTC on plain arrays: the public `seqtrain.ctc_loss`."""

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.criteria.ctc_kernel import BAD_LABELS, BAD_LOGITS, EXACT_SPREAD, ctc_kernel, padded_ctc_kernel
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import check_trellis, graph_occupancy
from seqtrain.fsa.stretches import ONE_STRETCH_BYTES, stretches
from seqtrain.fsa.targets import Targets
from seqtrain.kernels.softmax import log_softmax
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, located

_MANY_FRAMES = 3000
_FEW_LABELS = 3


class BadLogits(InputError):
    def __init__(self, message: str = "the logits hold NaN, +inf, or a frame that is all -inf") -> None:
        super().__init__(message)


def ctc_loss(logits: Sequence[ArrayLike], labels: Sequence[ArrayLike], blank: int = 0) -> tuple[Floats, list[Floats]]:
    """Compute the CTC loss of each utterance, and its gradient with respect to the logits.

    `logits` holds unnormalised float32 `[T, V]` arrays and `labels` holds integer arrays, of any lengths.
    Returns -log p(labels) as a float64 array, and a list of float32 `[T, V]` gradients.

    Labels that no path can emit, such as more than there are frames, give an infinite loss and a zero gradient.
    A logit may be -inf. A NaN or +inf logit, or a label that is blank or out of range, raises ValueError.
    """
    if len(logits) != len(labels):
        raise InputError(f"{len(logits)} arrays of logits, but {len(labels)} of labels")
    blank = operator.index(blank)
    losses = np.empty(len(logits))
    grads = []
    for index, (x, y) in enumerate(zip(logits, labels, strict=True)):
        try:
            losses[index], grad = utterance_loss(np.ascontiguousarray(x, np.float32), np.asarray(y), blank)
        except InputError as error:
            raise InputError(f"utterance {index}: {error}") from None
        grads.append(grad)
    return losses, grads


def utterance_loss(logits: Floats, labels: Ints, blank: int) -> tuple[float, Floats]:
    """Compute one utterance's loss and gradient from float32 `[T, V]` logits in C order."""
    if logits.ndim != 2 or not _are_integers(labels):
        found = f"{logits.shape} and {labels.dtype} {labels.shape}"
        raise InputError(f"expected [T, V] logits and [L] integer labels, got {found}")
    frames, columns = logits.shape
    if not 0 <= blank < columns:
        check_labels([], columns, blank)
    labels = np.ascontiguousarray(labels, np.int64)
    grad = np.empty(logits.shape, np.float32)
    loss = ctc_kernel(logits, labels, blank, grad, _frames_held(frames, len(labels)))
    if 0 <= loss <= EXACT_SPREAD and frames <= _MANY_FRAMES:
        return loss, grad

    if loss == BAD_LOGITS:
        raise BadLogits
    if loss == BAD_LABELS:
        check_labels([labels], columns, blank)
    if loss == math.inf and frames_needed(labels) > frames:
        return loss, np.zeros_like(grad)
    # The kernel takes a logit far below its frame's highest for -inf, which is wrong only if the paths need it.
    is_too_spread = loss > EXACT_SPREAD and float(logits.max()) - float(logits.min()) > EXACT_SPREAD
    # A state that gathers thousands of like terms drifts in float32. That takes few labels, so logs cost little.
    is_too_sparse = frames > _MANY_FRAMES and 0 < len(labels) <= _FEW_LABELS
    if loss == math.inf or is_too_spread or is_too_sparse:
        return _in_logs(logits, labels, blank)
    return loss, grad


def padded_loss(logits: Floats, frames: Ints, targets: Targets, blank: int, weights: Floats) -> tuple[Floats, Floats]:
    """Compute each utterance's loss from `[T, N, V]` logits, and the gradient of their weighted sum.

    Frames and targets must be known to fit. Bad logits give NaN, as in PyTorch, so a gradient scaler can skip the step.
    """
    longest, batch, columns = logits.shape
    grad = np.empty(logits.shape, logits.dtype)
    losses = np.full(batch, math.nan)
    is_plain = logits.dtype == np.float32 and targets.labels.dtype == np.int64 and 0 <= blank < columns
    if is_plain and _frames_held(longest, int(targets.counts.max())) == longest:
        losses = padded_ctc_kernel(np.ascontiguousarray(logits), frames, *targets, blank, weights, grad)

    is_settled = (losses >= 0) & (losses <= EXACT_SPREAD)
    if longest > _MANY_FRAMES:
        is_settled &= targets.counts > _FEW_LABELS
    compute = exact_loss if logits.dtype == np.float64 else utterance_loss
    for n in np.flatnonzero(~is_settled).tolist():
        grad[:, n] = 0
        with located(f"utterance {n}"):
            try:
                losses[n], own = compute(np.ascontiguousarray(logits[: frames[n], n]), targets.of(n), blank)
                grad[: frames[n], n] = weights[n] * own
            except BadLogits:
                losses[n] = grad[: frames[n], n] = math.nan
    return losses, grad


def exact_loss(logits: Floats, labels: Ints, blank: int) -> tuple[float, Floats]:
    """Do the same for float64 logits: slower, with a loss that is exact enough for finite differences."""
    loss, grad = utterance_loss(np.ascontiguousarray(logits, np.float32), labels, blank)
    if loss < math.inf:
        loss, grad = _in_logs(logits, labels.astype(np.int64), blank)
    return loss, grad.astype(np.float64)


def check_labels(labels: Sequence[Ints], columns: int, blank: int) -> None:
    if not 0 <= blank < columns:
        raise InputError(f"blank is {blank}, but the logits have {columns} columns")
    if not all(map(_are_integers, labels)):
        raise InputError("expected [L] integer labels")
    joined = np.concatenate([*labels, np.zeros(0, int)])
    wrong = joined[(joined == blank) | (joined < 0) | (joined >= columns)]
    if len(wrong):
        raise InputError(f"label {int(wrong[0])} is not allowed: labels lie in 0..{columns - 1}, and {blank} is blank")


def frames_needed(labels: Ints) -> int:
    """Count one frame for each label, and one for the blank between two that are the same."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))


def _are_integers(labels: Ints) -> bool:
    return labels.ndim == 1 and (labels.dtype.kind in "iu" or len(labels) == 0)


def _frames_held(frames: int, labels: int) -> int:
    """Say for how many frames the kernel may keep its alphas at once."""
    if 8 * frames * labels <= ONE_STRETCH_BYTES or labels > frames:
        return frames or 1
    check_trellis(frames, labels)
    _, length = stretches(frames, 8 * labels, 16 * labels)[0]
    return length


def _in_logs(logits: Floats, labels: Ints, blank: int) -> tuple[float, Floats]:
    """Take the slow way: a sum over CTC's graph in float64 logs."""
    log_probs = log_softmax(logits.astype(np.float64))
    total, occupancy = graph_occupancy(_ctc_graph(labels, blank), log_probs)
    if total == -math.inf:
        return math.inf, occupancy
    return -total, np.exp(log_probs).astype(np.float32) - occupancy


def _ctc_graph(labels: Ints, blank: int) -> Graph:
    """Build a state for each label, with a blank state before it and one after the last."""
    column = np.full(2 * len(labels) + 1, blank)
    column[1::2] = labels
    states = np.arange(len(column))
    jumps = states[1:-2:2][labels[1:] != labels[:-1]]  # over the blank between two different labels
    source = np.r_[states, states[:-1], jumps]
    target = np.r_[states, states[1:], jumps + 2]
    final = np.where(states >= len(states) - 2, 0.0, -np.inf)
    zeros = np.zeros_like(source)
    return Graph.of(0, source, target, column[target] + 1, zeros, zeros, final)
