"""Declaring kernels, and launching them on tensors."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from seqtrain.runtime.device import IS_SIMULATED
from seqtrain.util.extras import from_extra

# numba-cuda 0.30 compiles nothing without this alias, which numpy 2.5 dropped. GPU images come with that pair.
vars(np).setdefault("row_stack", np.vstack)
from_extra("cuda", "numba_cuda")
cuda = from_extra("cuda", "numba.cuda")

warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")  # there is a block for each utterance

device_function = cuda.jit(device=True)

_SIMULATED_THREADS = 3


class Kernel:
    """`signature` lists the arguments, as in "float32[2] int64": a C-order array of two dimensions, and a scalar."""

    def __init__(self, function: Callable[..., None], signature: str, threads: int) -> None:
        self.function = function
        self.threads = _SIMULATED_THREADS if IS_SIMULATED else threads
        self.arguments = [
            (name, int(ndim or 0)) for name, _, ndim in (w.rstrip("]").partition("[") for w in signature.split())
        ]
        # The bound keeps the compiler from taking more registers than a block of that size can have.
        self._compiled = cuda.jit(function) if IS_SIMULATED else cuda.jit(function, launch_bounds=threads)

    def launch(self, blocks: tuple[int, ...], first: Tensor, *others: Tensor | float) -> None:
        """Start the kernel on PyTorch's stream.

        Indices are not checked: callers validate first.
        """
        arguments = first, *others
        device = first.device
        if 0 not in blocks:
            with nullcontext() if IS_SIMULATED else cuda.gpus[device.index]:
                stream = 0 if IS_SIMULATED else cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
                given = [_shared(value, *kind, device) for value, kind in zip(arguments, self.arguments, strict=True)]
                self._compiled[blocks, self.threads, stream](*given)


def _shared(value: Tensor, dtype: str, ndim: int, device: torch.device) -> object:
    if ndim == 0:
        return np.dtype(dtype).type(value)
    if (value.dtype, value.ndim, value.device, value.is_contiguous()) != (getattr(torch, dtype), ndim, device, True):
        raise TypeError(
            f"expected a C-order {dtype}[{ndim}] on {device}, got {value.dtype}[{value.ndim}] on {value.device}"
        )
    return value.detach().numpy() if IS_SIMULATED else cuda.as_cuda_array(value.detach(), sync=False)


def kernel(signature: str, threads: int) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, signature, threads)
