"""Choosing a GPU, and arrays that may be numpy's or PyTorch's. Importing this does not import PyTorch."""

import logging
import os
from typing import Any

import numpy as np

from seqtrain.runtime.launcher import local_rank
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

log = logging.getLogger(__name__)

# numba's simulator runs the CUDA kernels in Python threads, on tensors in host memory. It is for tests.
IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def find_gpu() -> Any:
    """A torch.device. The ranks of one machine take its GPUs in turn."""
    torch = from_extra("cuda", "torch")
    if not (IS_SIMULATED or torch.cuda.is_available()):
        raise InputError(f"--device cuda: PyTorch {torch.__version__} finds no GPU")
    from_extra("cuda", "numba_cuda")
    if IS_SIMULATED:
        log.warning("NUMBA_ENABLE_CUDASIM is set, so this runs in a slow simulator, and on no GPU")
        return torch.device("cpu")
    return torch.device("cuda", local_rank() % torch.cuda.device_count())


def zeros_beside(array: Any, *shape: int) -> Any:
    """Of the same kind and type, and on the same device."""
    return np.zeros(shape, array.dtype) if isinstance(array, np.ndarray) else array.new_zeros(shape)


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)
