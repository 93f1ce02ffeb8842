"""CTC for PyTorch."""

import math
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from seqtrain.criteria.ctc_loss import BadLogits, check_labels, exact_loss, padded_loss, utterance_loss
from seqtrain.fsa.graph_sum import check_trellis
from seqtrain.fsa.targets import Targets
from seqtrain.torch.autograd import WithGradients, as_array, as_numpy, takes_kernels
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError


def ctc_loss(logits: Sequence[Tensor], labels: Sequence[Tensor | ArrayLike], blank: int = 0) -> Tensor:
    """Compute each utterance's CTC loss, as `seqtrain.ctc_loss` does, in a tensor that can be differentiated.

    `logits` holds unnormalised `[T, V]` tensors on one device, and `labels` integer sequences, of any lengths.
    """
    if len(logits) != len(labels):
        raise InputError(f"{len(logits)} tensors of logits, but {len(labels)} of labels")
    if len(logits) == 0:
        return torch.zeros(0)
    on_list = _list_on_gpu if takes_kernels(logits[0]) else _list_on_cpu
    compute = partial(on_list, [as_array(each) for each in labels], operator.index(blank))
    return WithGradients.apply(compute, False, *logits)


class CTCLoss(torch.nn.CTCLoss):
    """In place of `torch.nn.CTCLoss`. It applies log-softmax itself, so it takes logits too."""

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Tensor | ArrayLike, target_lengths: Tensor | ArrayLike
    ) -> Tensor:
        if log_probs.ndim not in (2, 3) or self.reduction not in ("none", "mean", "sum"):
            found = f"{log_probs.shape}, {self.reduction}"
            raise InputError(f"expected [T, N, C] or [T, C] scores and a reduction, got {found}")
        is_batched = log_probs.ndim == 3
        x = log_probs if is_batched else log_probs[:, None]
        frames = as_array(input_lengths).ravel()
        counts = as_array(target_lengths).ravel()
        longest, batch, _ = x.shape
        if not (batch and len(frames) == len(counts) == batch and 0 <= frames.min() <= frames.max() <= longest):
            raise InputError(f"expected {batch} input lengths of at most {longest}, and as many target lengths")
        labels = _targets(as_array(targets) if is_batched else as_array(targets).reshape(1, -1), counts)
        frames = frames.astype(np.int64)

        if self.reduction != "none" and not takes_kernels(x):
            return WithGradients.apply(partial(self._reduced_on_cpu, frames, labels), False, x)
        on_padded = _padded_on_gpu if takes_kernels(x) else _padded_on_cpu
        losses = WithGradients.apply(partial(on_padded, frames, labels, self.blank), True, x)
        if self.zero_infinity:
            losses = losses.masked_fill(losses == math.inf, 0)
        if self.reduction == "mean":
            return (losses / losses.new_tensor(counts).clamp(min=1)).mean()
        return losses if self.reduction == "none" and is_batched else losses.sum()

    def _reduced_on_cpu(self, frames: Ints, targets: Targets, scores: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Let the kernel apply the reduction's weights, which spares a pass over the gradient."""
        x = as_numpy(scores[0])
        weights = np.ones(len(frames)) if self.reduction == "sum" else 1 / (len(frames) * np.maximum(targets.counts, 1))
        losses, grad = padded_loss(x, frames, targets, self.blank, weights.astype(x.dtype))
        if self.zero_infinity:
            losses[losses == math.inf] = 0
        return torch.from_numpy(np.asarray(losses @ weights)), [torch.from_numpy(grad)]


def _targets(labels: Ints, counts: Ints) -> Targets:
    """Find each utterance's labels in a padded `[N, L]` array, or in one that has them end to end."""
    is_padded = labels.ndim > 1
    fits = len(labels) == len(counts) and labels.shape[1] >= counts.max() if is_padded else len(labels) == counts.sum()
    if counts.min() < 0 or labels.ndim > 2 or not fits:
        raise InputError(f"targets of shape {labels.shape} do not fit the target lengths")
    if is_padded:
        labels = labels[np.arange(labels.shape[1]) < counts[:, None]]
    if labels.dtype.kind in "iu" or (labels == labels.round()).all():  # PyTorch takes whole floats too
        labels = labels.astype(np.int64)
    return Targets.cutting(labels, counts.astype(np.int64))


def _on_cpu(x: Floats, y: Ints, blank: int) -> tuple[float, Floats]:
    return exact_loss(x, y, blank) if x.dtype == np.float64 else utterance_loss(np.ascontiguousarray(x), y, blank)


def _list_on_cpu(labels: list[Ints], blank: int, logits: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    losses = np.empty(len(logits))
    grads = []
    for index, x in enumerate(logits):
        try:
            losses[index], grad = _on_cpu(as_numpy(x), labels[index], blank)
        except InputError as error:
            raise InputError(f"utterance {index}: {error}") from None
        grads.append(torch.from_numpy(grad))
    return torch.from_numpy(losses), grads


def _padded_on_cpu(frames: Ints, targets: Targets, blank: int, scores: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    x = as_numpy(scores[0])
    losses, grad = padded_loss(x, frames, targets, blank, np.ones(len(frames), x.dtype))
    return torch.from_numpy(losses), [torch.from_numpy(grad)]


def _on_gpu(
    x: Tensor, first_rows: Ints, step: int, frames: Ints, targets: Targets, blank: int
) -> tuple[Tensor, Tensor]:
    from seqtrain.cuda.ctc import ctc

    check_trellis(int(frames.max()), int(targets.counts.max()))
    return ctc(x.float().contiguous(), first_rows, step, frames, targets, blank)


def _list_on_gpu(labels: list[Ints], blank: int, logits: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    if any(x.ndim != 2 or x.shape[1] != logits[0].shape[-1] for x in logits):
        raise InputError("expected [T, V] logits, with the same V")
    frames = np.array([len(x) for x in logits])
    check_labels(labels, logits[0].shape[1], blank)
    losses, grad = _on_gpu(torch.cat(list(logits)), offsets_of(frames)[:-1], 1, frames, Targets.joining(labels), blank)
    if len(bad := losses.isnan().nonzero()):
        raise InputError(f"utterance {int(bad[0])}: {BadLogits()}")
    return losses, grad.split(frames.tolist())


def _padded_on_gpu(frames: Ints, targets: Targets, blank: int, scores: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    (x,) = scores
    check_labels([targets.labels], x.shape[2], blank)
    losses, grad = _on_gpu(x.flatten(0, 1), np.arange(len(frames)), len(frames), frames, targets, blank)
    return losses, [grad.view(x.shape)]
