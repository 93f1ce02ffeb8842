"""Launches every CUDA kernel on made-up tensors, for a process whose driver is stub_driver.c."""

import importlib
import pkgutil
from types import SimpleNamespace

from tests.helpers.paths import ROOT

STREAM = 0x5EED


def all_kernels():
    from seqtrain.cuda.launch import Kernel

    names = [each.name for each in pkgutil.iter_modules([str(ROOT / "seqtrain/cuda")], "seqtrain.cuda.")]
    return [each for name in names for each in vars(importlib.import_module(name)).values() if isinstance(each, Kernel)]


def as_if_on_a_gpu(torch, dtype, ndim):
    host = torch.zeros((2,) * ndim, dtype=getattr(torch, dtype))
    interface = host.numpy().__array_interface__
    memory = SimpleNamespace(__cuda_array_interface__=interface, kept=host)
    device = torch.device("cuda", 0)
    return SimpleNamespace(
        dtype=host.dtype, ndim=ndim, device=device, is_contiguous=lambda: True, detach=lambda: memory
    )


if __name__ == "__main__":
    import torch

    torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=STREAM)
    for number, kernel in enumerate(all_kernels(), 1):
        print("asked", number, 3, kernel.threads, STREAM)
        kernel.launch((number, 3), *(as_if_on_a_gpu(torch, *each) if each[1] else 1 for each in kernel.arguments))
