"""The transducer losses for PyTorch. Each is two steps: from logits to the cells' scores, and their sum."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from seqtrain.criteria.ctc_loss import check_labels
from seqtrain.runtime.device import Array, beside, zeros_beside
from seqtrain.torch.autograd import WithGradients, as_array, takes_kernels
from seqtrain.transducer.alignments import check_durations, sum_alignments
from seqtrain.transducer.cells import PADDING, read_cells, write_gradient
from seqtrain.transducer.tiles import NEGLECTED, Activation, Head, TiledJoint
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError

Lengths: TypeAlias = Tensor | ArrayLike


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """Compute the RNN-T loss of `[N, T, U + 1, V]` logits, in place of `torchaudio.functional.rnnt_loss`."""
    _check_reduction(reduction, "none", "mean", "sum")
    batch = _Batch.of(logits.shape, targets, logit_lengths, target_lengths, blank)

    def losses_of(x: Tensor) -> Tensor:
        return _Sum.apply(_token_scores(x, batch) if fused_log_softmax else _picked(x, batch), batch, ())

    def clamped(utterances: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        with torch.enable_grad():
            x = torch.stack(list(utterances)).detach().requires_grad_()
            losses = losses_of(x)
            (grad,) = torch.autograd.grad(losses.sum(), x)
        return losses.detach(), grad.clamp_(-clamp, clamp).unbind()

    losses = WithGradients.apply(clamped, False, *logits.unbind()) if clamp > 0 else losses_of(logits)
    return _reduced(losses, logits, batch, "mean_batch" if reduction == "mean" else reduction)


def tdt_loss(
    token_logits: Tensor,
    duration_logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank_token_id: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """Compute the loss of a token-and-duration transducer, in place of transformers' `tdt_loss`."""
    _check_reduction(reduction, "none", "mean", "sum", "mean_batch", "mean_volume")
    durations = tuple(map(operator.index, durations))
    check_durations(durations)
    batch = _Batch.of(token_logits.shape, targets, logit_lengths, target_lengths, blank_token_id)
    if duration_logits.shape != (*token_logits.shape[:3], len(durations)):
        raise InputError(f"expected {len(durations)} duration logits for each cell, got {list(duration_logits.shape)}")
    is_real = torch.from_numpy(batch.next_labels != PADDING).to(duration_logits.device)
    timings = duration_logits.where(is_real[..., None], 0).double().movedim(3, 0).log_softmax(0).movedim(0, 3)
    cells = torch.cat([_token_scores(token_logits, batch) - sigma, timings], 3)
    return _reduced(_Sum.apply(cells, batch, durations), token_logits, batch, reduction)


def joint_loss(
    encoded: Tensor,
    predicted: Tensor,
    head: torch.nn.Linear,
    targets: Tensor,
    encoded_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    durations: Sequence[int] = (),
    activation: Activation = "relu",
    neglected: float = NEGLECTED,
    reduction: str = "mean_batch",
) -> Tensor:
    """Compute the loss of `head(activation(encoded[:, :, None] + predicted[:, None]))`, and never hold those logits.

    `encoded` is `[N, T, width]`, and `predicted` is `[N, U + 1, width]`. With `durations` it is the TDT loss, and
    their logits come last. The backward pass leaves out cells that together hold `neglected` of the gradient.
    """
    _check_reduction(reduction, "none", "mean", "sum", "mean_batch", "mean_volume")
    durations = tuple(map(operator.index, durations))
    if durations:
        check_durations(durations)
    shapes = encoded.shape, predicted.shape, head.weight.shape
    if not (
        encoded.ndim == predicted.ndim == 3 and len(encoded) == len(predicted) and len({s[-1] for s in shapes}) == 1
    ):
        raise InputError(f"expected [N, T, width], [N, U + 1, width] and a head of that width, got {shapes}")
    if activation not in ("relu", "tanh") or not 0 <= neglected < 1:
        raise InputError(f"expected relu or tanh, and a share to neglect, got {activation} and {neglected}")
    shape = *encoded.shape[:2], predicted.shape[1], len(head.weight) - len(durations)
    batch = _Batch.of(shape, targets, encoded_lengths, target_lengths, blank)
    bias = head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias
    tiles = partial(TiledJoint, blank=batch.blank, durations=len(durations), activation=activation)
    with torch.autocast(encoded.device.type, enabled=False):
        cells = _Joint.apply(*(x.float() for x in (encoded, predicted, head.weight, bias)), batch, tiles, neglected)
    return _reduced(_Sum.apply(cells, batch, durations), encoded, batch, reduction)


class _Batch(NamedTuple):
    frames: Ints
    counts: Ints
    labels: list[Ints]
    next_labels: Ints  # [N, T, U + 1]: each cell's; the blank after the last, and PADDING outside the utterance
    blank: int

    @classmethod
    def of(
        cls, shape: Sequence[int], targets: Tensor, lengths: Lengths, target_lengths: Lengths, blank: int
    ) -> "_Batch":
        padded, frames, counts = map(as_array, (targets, lengths, target_lengths))
        if len(shape) != 4 or 0 in shape or padded.ndim != 2:
            raise InputError(
                f"expected [N, T, U + 1, V] logits and [N, U] targets, got {list(shape)} and {padded.shape}"
            )
        batch, longest, height, columns = shape
        are_whole = frames.dtype.kind in "iu" and counts.dtype.kind in "iu"
        if not (are_whole and frames.shape == counts.shape == (batch,) == padded.shape[:1]):
            raise InputError(f"expected {batch} targets, and as many whole numbers in each list of lengths")
        most = min(height - 1, padded.shape[1])
        if not (0 <= frames.min() <= frames.max() <= longest and 0 <= counts.min() <= counts.max() <= most):
            raise InputError(
                f"expected at most {longest} frames and {most} labels, got {frames.max()} and {counts.max()}"
            )
        blank = operator.index(blank) + (columns if blank < 0 else 0)
        labels = [own[:count] for own, count in zip(padded, counts, strict=True)]
        check_labels(labels, columns, blank)
        next_labels = np.full((batch, longest, height), PADDING, np.int32)
        for cells, length, own in zip(next_labels, frames, labels, strict=True):
            cells[:length, : len(own) + 1] = np.append(own, blank)
        return cls(frames.astype(np.int64), counts.astype(np.int64), labels, next_labels, blank)


def _check_reduction(reduction: str, *known: str) -> None:
    if reduction not in known:
        raise InputError(f"expected a reduction of {', '.join(known)}, got {reduction}")


def _reduced(losses: Tensor, like: Tensor, batch: _Batch, reduction: str) -> Tensor:
    """An empty target counts as one label, where dividing by none would make the loss infinite."""
    if reduction == "mean":
        losses = (losses / losses.new_tensor(np.maximum(batch.counts, 1))).mean()
    elif reduction != "none":
        divisors = {"sum": 1, "mean_batch": len(losses), "mean_volume": max(int(batch.counts.sum()), 1)}
        losses = losses.sum() / divisors[reduction]
    return losses.to(torch.promote_types(like.dtype, torch.float32))


def _token_scores(logits: Tensor, batch: _Batch) -> Tensor:
    """Give each cell's float64 log-probabilities of the blank and of its label."""
    if logits.dtype != torch.float64:
        return _Tokens.apply(logits.float(), batch)
    is_real = torch.from_numpy(batch.next_labels != PADDING).to(logits.device)
    return _picked(logits.where(is_real[..., None], 0).log_softmax(3), batch)


def _picked(log_probs: Tensor, batch: _Batch) -> Tensor:
    labels = np.maximum(batch.next_labels, 0)
    columns = beside(log_probs, np.stack([np.full_like(labels, batch.blank), labels], 3), np.int64)
    return log_probs.gather(3, columns).double()


def _for_kernels(x: Tensor) -> Array:
    return x.detach() if takes_kernels(x) else x.numpy(force=True)


def _rows(logits: Tensor) -> Array:
    """View the cells as rows. A slice of wider logits needs no copy."""
    rows = logits.flatten(0, 2)
    return _for_kernels(rows if rows.stride(1) == 1 else rows.contiguous())


class _Tokens(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, logits: Tensor, batch: _Batch) -> Tensor:
        rows = _rows(logits)
        ctx.labels = beside(rows, batch.next_labels.ravel(), np.int32)
        ctx.blank = batch.blank
        cells = torch.as_tensor(read_cells(rows, logits.shape[3], ctx.labels, batch.blank))
        ctx.save_for_backward(logits, cells[:, 2].contiguous())
        return cells.view(*logits.shape[:3], 3)[..., :2]

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, d_cells: Tensor) -> tuple[Tensor, None]:
        logits, normalisers = ctx.saved_tensors
        rows = _rows(logits)
        grad = zeros_beside(rows, *rows.shape)
        d_rows = _for_kernels(d_cells.reshape(-1, 2).contiguous())
        write_gradient(rows, logits.shape[3], ctx.labels, ctx.blank, _for_kernels(normalisers), d_rows, grad)
        return torch.as_tensor(grad).view(logits.shape), None


class _Joint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx,
        encoded: Tensor,
        predicted: Tensor,
        weights: Tensor,
        bias: Tensor,
        batch: _Batch,
        tiles: Callable[..., TiledJoint],
        neglected: float,
    ) -> Tensor:
        ctx.save_for_backward(encoded, predicted, weights, bias)  # so that a change in place is noticed
        ctx.neglected = neglected
        head = Head(_for_kernels(weights), _for_kernels(bias))
        utterances = zip(_for_kernels(encoded), _for_kernels(predicted), batch.frames, batch.labels, strict=True)
        ctx.tiles = [tiles(head, x[:frames], y[: len(labels) + 1], labels) for x, y, frames, labels in utterances]
        ctx.cells = [each.forward() for each in ctx.tiles]
        scores = encoded.new_zeros((*batch.next_labels.shape, 2 + ctx.tiles[0].durations), dtype=torch.float64)
        for padded, (own, _) in zip(scores, ctx.cells, strict=True):
            padded[: own.shape[0], : own.shape[1]] = torch.as_tensor(own)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        d_encoded, d_predicted = map(torch.zeros_like, ctx.saved_tensors[:2])
        d_head = ctx.tiles[0].head.zeros()
        for n, (tiles, cells) in enumerate(zip(ctx.tiles, ctx.cells, strict=True)):
            frames, height = cells.normalisers.shape
            grads = tiles.backward(cells, _for_kernels(d_scores[n, :frames, :height]), d_head, ctx.neglected)
            d_encoded[n, :frames], d_predicted[n, :height] = map(torch.as_tensor, grads)
        return d_encoded, d_predicted, *map(torch.as_tensor, d_head), None, None, None


class _Sum(torch.autograd.Function):
    """Each utterance's loss from the scores of its cells."""

    @staticmethod
    def forward(ctx: FunctionCtx, cells: Tensor, batch: _Batch, durations: tuple[int, ...]) -> Tensor:
        totals, posteriors = sum_alignments(_for_kernels(cells), batch.frames, batch.counts, durations)
        ctx.save_for_backward(torch.as_tensor(posteriors))
        return -torch.as_tensor(totals)

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, incoming: Tensor) -> tuple[Tensor, None, None]:
        return -incoming[:, None, None, None] * ctx.saved_tensors[0], None, None
