"""Softmax cross-entropy, with one block for each frame."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.block import block_sum, softmax_terms
from seqtrain.cuda.launch import cuda, kernel
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError


class FrameResults(NamedTuple):
    nll: Tensor  # float64
    is_mistake: Tensor  # the target is not among the best `top` outputs; a tie is no success
    grad: Tensor


def cross_entropy(x: Tensor, targets: Ints, top: int = 1) -> FrameResults:
    if len(targets) != len(x) or (len(x) and not 0 <= targets.min() <= targets.max() < x.shape[1]):
        raise InputError(f"expected a target in 0..{x.shape[1] - 1} for each of {len(x)} frames")
    figures = x.new_empty((2, len(x)), dtype=torch.float64)
    grad = torch.empty_like(x)
    _cross_entropy.launch((len(x),), x, beside(x, targets, np.int32), figures, grad, width=x.shape[1] // 8)
    return FrameResults(figures[0], figures[1] > top, grad)


@kernel("float32[2] int32[1] float64[2] float32[2]", threads=256)
def _cross_entropy(x: Floats, targets: Ints, figures: Floats, grad: Floats) -> None:
    row = cuda.blockIdx.x
    target = targets[row]
    chosen = x[row, target]
    peak, total = softmax_terms(x[row])
    inverse = np.float32(1 / total)
    rank = 0
    for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
        logit = x[row, column]
        rank += logit >= chosen
        grad[row, column] = math.exp(logit - peak) * inverse - np.float32(column == target)
    whole_rank = block_sum(rank)
    if cuda.threadIdx.x == 0:
        figures[0, row] = math.log(total) + np.float64(peak) - np.float64(chosen)
        figures[1, row] = whole_rank
