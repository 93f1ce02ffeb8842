"""Sums over the threads of a block. Every thread must call them, and every thread gets the result."""

import numpy as np

from seqtrain.cuda.launch import cuda, device_function
from seqtrain.runtime.device import IS_SIMULATED

_MAX_THREADS = 1024
_FAN = 2 if IS_SIMULATED else 32  # fewer than a block has, so that the simulator takes both steps too


@device_function
def block_sum(value: float) -> float:
    parts = cuda.shared.array(_MAX_THREADS, np.float64)
    own = cuda.threadIdx.x
    parts[own] = value
    cuda.syncthreads()
    if own < _FAN:
        for other in range(own + _FAN, cuda.blockDim.x, _FAN):
            parts[own] += parts[other]
    cuda.syncthreads()
    total = 0.0
    for other in range(_FAN):
        total += parts[other]
    cuda.syncthreads()
    return total
