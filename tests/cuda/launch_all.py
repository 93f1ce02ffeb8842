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


if __name__ == "__main__":
    import torch

    torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=STREAM)
    torch.cuda.get_device_capability = lambda device: (9, 0)
    torch.Tensor.device = torch.device("cuda", 0)
    for number, kernel in enumerate(all_kernels(), 1):
        tensors = [torch.zeros((number,) * each.ndim, dtype=getattr(torch, each.dtype)) for each in kernel.arguments]
        print("asked", number, 3, kernel.threads, STREAM, tensors[0].data_ptr(), number)
        kernel.launch((number, 3), *(each if each.ndim else 1 for each in tensors))
