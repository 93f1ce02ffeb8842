"""Compiling a kernel, keeping its machine code, and starting it.

numba's own launch takes longer than most of these kernels, so this one goes straight to the driver.
"""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cuda.bindings import driver
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda

from seqtrain.kernels.cache import kernel_home
from seqtrain.util.cache import taking_turns

log = logging.getLogger(__name__)

Capability = tuple[int, int]

_COMPILERS = "numba", "numba-cuda", "cuda-bindings"
_MOST_SHARED_BYTES = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
_OWN_SHARED_BYTES = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
_MORE_SHARED_BYTES = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def machine_code(function: Callable[..., None], signature: str, threads: int, capability: Capability) -> bytes:
    """The bound keeps the compiler from taking more registers than a block of so many threads can have."""
    ptx, _ = cuda.compile_ptx(function, signature, cc=capability, launch_bounds=threads)
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code


@cache
def _folder(capability: Capability) -> Path:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    tools = capability, *map(version, _COMPILERS)
    return kernel_home() / hashlib.sha256(str(tools).encode() + sources).hexdigest()[:16]


def cached_machine_code(function: Callable[..., None], signature: str, threads: int, capability: Capability) -> bytes:
    """A cache that cannot be read or written only costs a compilation."""
    path = _folder(capability) / f"{function.__module__}.{function.__name__}.cubin"
    draft = path.with_suffix(".part")
    try:
        with taking_turns(path.with_suffix(".lock")):
            if not path.exists():
                draft.write_bytes(machine_code(function, signature, threads, capability))
                draft.replace(path)
            return path.read_bytes()
    except OSError as error:
        log.warning("compiled kernels cannot be kept in %s: %s", kernel_home(), error.strerror)
        return machine_code(function, signature, threads, capability)


def _checked(results: tuple[Any, ...]) -> Any:
    status, *values = results
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver failed with {status.name}")
    return values[0] if values else None


class LoadedKernel:
    """One kernel on one GPU, in the context that PyTorch has there."""

    def __init__(self, code: bytes, gpu: int) -> None:
        _checked(driver.cuInit(0))
        device = _checked(driver.cuDeviceGet(gpu))
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._code = code  # the driver reads it later
        library = _checked(driver.cuLibraryLoadData(code, [], [], 0, [], [], 0))
        (self._kernel,) = _checked(driver.cuLibraryEnumerateKernels(1, library))
        of_a_block = _checked(driver.cuDeviceGetAttribute(_MOST_SHARED_BYTES, device))
        self.most_shared_bytes = of_a_block - _checked(
            driver.cuKernelGetAttribute(_OWN_SHARED_BYTES, self._kernel, device)
        )
        _checked(driver.cuKernelSetAttribute(_MORE_SHARED_BYTES, self.most_shared_bytes, self._kernel, device))

    def launch(
        self,
        blocks: Sequence[int],
        threads: int,
        shared_bytes: int,
        stream: int,
        values: tuple[float, ...],
        types: tuple[type, ...],
    ) -> None:
        grid = (*blocks, 1, 1)[:3]
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            _checked(
                driver.cuLaunchKernel(self._kernel, *grid, threads, 1, 1, shared_bytes, stream, (values, types), 0)
            )
        finally:
            driver.cuCtxPopCurrent()
