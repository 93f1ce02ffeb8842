"""Declaring kernels, and launching them on tensors."""

import ctypes
import sys
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from seqtrain.runtime.device import IS_SIMULATED
from seqtrain.util.extras import from_extra

if TYPE_CHECKING:
    from seqtrain.cuda.driver import LoadedKernel

# numba-cuda 0.30 compiles nothing without this alias, which numpy 2.5 dropped. GPU images come with that pair.
vars(np).setdefault("row_stack", np.vstack)
from_extra("cuda", "numba_cuda")
cuda = from_extra("cuda", "numba.cuda")

if IS_SIMULATED:
    sys.setswitchinterval(2e-5)  # the simulator polls its threads, and would hold each barrier up for 5 ms

device_function = cuda.jit(device=True)

WARP = 1 if IS_SIMULATED else 32  # threads. The simulator has no warps
_SIMULATED_THREADS = 3
_MOST_THREADS = 1024
_SIMULATED_SHARED_BYTES = 128  # so that some graphs of the tests fit, and some do not


class Argument:
    """A C-order array, as in "float32[2]", or a scalar, as in "int64"."""

    def __init__(self, word: str) -> None:
        self.dtype, _, ndim = word.rstrip("]").partition("[")
        self.ndim = int(ndim or 0)
        self._torch_type = getattr(torch, self.dtype)

    def check(self, value: Tensor, device: torch.device) -> None:
        is_of_the_type = value.dtype is self._torch_type and value.ndim == self.ndim
        if not (is_of_the_type and value.device == device and value.is_contiguous()):
            found = f"{value.dtype}[{value.ndim}] on {value.device}"
            raise TypeError(f"expected a C-order {self.dtype}[{self.ndim}] on {device}, got {found}")

    @property
    def numba_type(self) -> str:
        return f"{self.dtype}[{':, ' * (self.ndim - 1)}::1]" if self.ndim else self.dtype

    @property
    def c_types(self) -> list[type]:
        return [ctypes.c_int64] * (5 + 2 * self.ndim) if self.ndim else [np.ctypeslib.as_ctypes_type(self.dtype)]

    def c_values(self, value: Tensor) -> tuple[float, ...]:
        """By numba's calling convention. The two zeros stand for an array's owners on a host."""
        if not self.ndim:
            return (value,)
        size = value.itemsize
        strides = [size * each for each in value.stride()]
        return 0, 0, value.numel(), size, value.data_ptr(), *value.shape, *strides

    def simulated(self, value: Tensor) -> object:
        return value.detach().numpy() if self.ndim else np.dtype(self.dtype).type(value)


class Kernel:
    """`signature` lists the arguments, as in "float32[2] int64". `threads` is the most that a block has."""

    def __init__(self, function: Callable[..., None], signature: str, threads: int) -> None:
        self.function = function
        self.threads = threads
        self.arguments = list(map(Argument, signature.split()))
        self.signature = f"void({', '.join(each.numba_type for each in self.arguments)})"
        self._c_types = tuple(kind for each in self.arguments for kind in each.c_types)
        self._by_gpu: dict[int, LoadedKernel] = {}

    def launch(
        self,
        blocks: tuple[int, ...],
        first: Tensor,
        *others: Tensor | float,
        width: int = _MOST_THREADS,
        shared_bytes: int = 0,
    ) -> None:
        """Start the kernel on PyTorch's stream. `width` says how many threads a block has work for.

        Indices are not checked: callers validate first.
        """
        if 0 in blocks:
            return
        device = first.device
        given = list(zip(self.arguments, (first, *others), strict=True))
        for argument, value in given:
            if argument.ndim:
                argument.check(value, device)
        if IS_SIMULATED:
            simulated = cuda.jit(self.function)[blocks, _SIMULATED_THREADS, 0, shared_bytes]
            simulated(*(each.simulated(value) for each, value in given))
            return
        threads = min(self.threads, WARP * -(-int(max(width, 1)) // WARP))
        values = tuple(chain.from_iterable([each.c_values(value) for each, value in given]))
        stream = torch.cuda.current_stream(device.index).cuda_stream
        self._loaded_on(device).launch(blocks, threads, shared_bytes, stream, values, self._c_types)

    def shared_bytes_on(self, device: torch.device) -> int:
        """Say how much shared memory a launch can ask for."""
        return _SIMULATED_SHARED_BYTES if IS_SIMULATED else self._loaded_on(device).most_shared_bytes

    def _loaded_on(self, gpu: torch.device) -> "LoadedKernel":
        if gpu.index not in self._by_gpu:
            from seqtrain.cuda.driver import LoadedKernel, cached_machine_code

            capability = torch.cuda.get_device_capability(gpu)
            code = cached_machine_code(self.function, self.signature, self.threads, capability)
            self._by_gpu[gpu.index] = LoadedKernel(code, gpu.index)
        return self._by_gpu[gpu.index]


def kernel(signature: str, threads: int) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, signature, threads)
