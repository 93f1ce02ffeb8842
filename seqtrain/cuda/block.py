"""Reductions over the threads of a block. Every thread must call them, and every thread gets the result."""

import math
from collections.abc import Callable

import numpy as np

from seqtrain.cuda.launch import WARP, cuda, device_function
from seqtrain.kernels.scalar import Real
from seqtrain.util.arrays import Floats

_MOST_WARPS = 32
_WHOLE_WARP = 0xFFFFFFFF
_HALVINGS = WARP.bit_length() - 1


def _over_a_block(combine: Callable[[float, float], float], neutral: float) -> Callable[[Real], float]:
    @device_function
    def over_a_warp(value: float) -> float:
        for step in range(_HALVINGS):
            value = combine(value, cuda.shfl_xor_sync(_WHOLE_WARP, value, 1 << step))
        return value

    @device_function
    def over_a_block(value: Real) -> float:
        by_warp = cuda.shared.array(_MOST_WARPS, np.float64)
        warp, lane = divmod(cuda.threadIdx.x, WARP)
        own = over_a_warp(np.float64(value))
        if lane == 0:
            by_warp[warp] = own
        cuda.syncthreads()
        result = neutral
        for other in range(lane, cuda.blockDim.x // WARP, WARP):
            result = combine(result, by_warp[other])
        cuda.syncthreads()
        return over_a_warp(result)

    return over_a_block


block_sum = _over_a_block(device_function(lambda a, b: a + b), 0.0)
block_max = _over_a_block(device_function(lambda a, b: max(a, b)), -math.inf)


@device_function
def softmax_terms(logits: Floats) -> tuple[np.float32, float]:
    """Find the highest logit, and the sum of exp(logit - that), which is NaN if there is no softmax."""
    peak = np.float32(-math.inf)
    for column in range(cuda.threadIdx.x, len(logits), cuda.blockDim.x):
        peak = max(peak, logits[column])
    peak = np.float32(block_max(peak))
    total = 0.0
    for column in range(cuda.threadIdx.x, len(logits), cuda.blockDim.x):
        total += math.exp(logits[column] - peak)
    return peak, block_sum(total)
