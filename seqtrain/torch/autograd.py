"""Losses whose gradients are computed along with them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd.function import FunctionCtx

from seqtrain.runtime.device import IS_SIMULATED

Compute = Callable[[Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]]

_NUMPY_TYPES = torch.float32, torch.float64


def takes_kernels(x: Tensor) -> bool:
    return x.is_cuda or IS_SIMULATED


def as_array(values: Tensor | ArrayLike) -> np.ndarray:
    return values.numpy(force=not values.is_cpu) if isinstance(values, Tensor) else np.asarray(values)


def as_numpy(x: Tensor) -> np.ndarray:
    """Give a float32 or float64 array on the host, for use inside `compute`.

    It shares the tensor's memory where it can.
    """
    return (x if x.dtype in _NUMPY_TYPES else x.float()).numpy(force=not x.is_cpu)


class WithGradients(torch.autograd.Function):
    """`compute(scores)` gives a loss for each utterance, and a new gradient for each tensor of scores.

    A tensor is one utterance, or with `is_padded` all of them as [T, N, V]. One tensor may also have one scalar loss.
    """

    @staticmethod
    def forward(ctx: FunctionCtx, compute: Compute, is_padded: bool, *scores: Tensor) -> Tensor:
        losses, ctx.grads = compute(scores)
        ctx.compute = compute
        ctx.is_padded = is_padded
        ctx.save_for_backward(*scores)
        return losses.to(scores[0].device, torch.promote_types(scores[0].dtype, torch.float32))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: FunctionCtx, incoming: Tensor) -> tuple[Tensor | None, ...]:
        # They are given away, which spares autograd a copy. A second backward pass computes them again.
        grads = ctx.grads or ctx.compute(ctx.saved_tensors)[1]
        ctx.grads = None
        if ctx.is_padded:
            if incoming.is_cuda or (incoming != 1).any():
                grads[0].mul_(incoming[:, None])
        elif incoming.is_cuda:
            torch._foreach_mul_(list(grads), incoming.to(grads[0].dtype).reshape(-1).unbind())
        else:
            for grad, factor in zip(grads, incoming.reshape(-1).tolist(), strict=True):
                if factor != 1:
                    grad.mul_(factor)
        return None, None, *grads
