"""Choosing a GPU, and arrays that may be numpy's or PyTorch's. Importing this does not import PyTorch."""

import logging
import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from seqtrain.runtime.launcher import local_rank
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

if TYPE_CHECKING:
    from torch import Tensor
    from torch import device as Device
else:
    Tensor = Device = object  # in annotations only

log = logging.getLogger(__name__)

Array: TypeAlias = np.ndarray | Tensor

# numba's simulator runs the CUDA kernels in Python threads, on tensors in host memory. It is for tests.
IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
_FIRST_WITH_BF16 = 8, 0  # Ampere
_SENT_AT_ONCE = 1 << 16  # bytes


def claim_gpu() -> Device:
    """Choose this rank's GPU, and make it PyTorch's current one. The ranks of one machine take its GPUs in turn."""
    torch = from_extra("cuda", "torch")
    if not (IS_SIMULATED or torch.cuda.is_available()):
        raise InputError(f"--device cuda: PyTorch {torch.__version__} finds no GPU")
    from_extra("cuda", "numba_cuda")
    if IS_SIMULATED:
        log.warning("NUMBA_ENABLE_CUDASIM is set, so this runs in a slow simulator, and on no GPU")
        return torch.device("cpu")
    gpu = torch.device("cuda", local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(gpu)  # or a module that calls `.cuda()` would take GPU 0 on every rank
    torch.backends.cudnn.allow_tf32 = False  # it would move wav2vec2's log-probabilities by up to 0.4
    torch.backends.cuda.enable_cudnn_sdp(False)  # its plan for each new length takes longer than a step
    warnings.filterwarnings("ignore", "RNN module weights")  # cuDNN copies them, which is little beside a window
    return gpu


def has_bf16(gpu: Device) -> bool:
    import torch

    return not IS_SIMULATED and torch.cuda.get_device_capability(gpu) >= _FIRST_WITH_BF16


def zeros_beside(array: Array, *shape: int, dtype: DTypeLike | None = None) -> Array:
    """Make zeros of the same kind as `array` and on the same device, by default of its type too."""
    if isinstance(array, np.ndarray):
        return np.zeros(shape, dtype or array.dtype)
    import torch

    return array.new_zeros(shape, dtype=dtype and getattr(torch, np.dtype(dtype).name))


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def beside(array: Array, values: ArrayLike | Tensor, dtype: DTypeLike) -> Array:
    """Convert values to this type and to the kind of `array`, on its device, with no copy that can be spared."""
    if isinstance(array, np.ndarray):
        return np.asarray(values, dtype)
    import torch

    if isinstance(values, torch.Tensor):
        return values.to(array.device, getattr(torch, np.dtype(dtype).name))
    return sent_to(array.device, np.array(values, dtype, order="C"))


def sent_to(device: Device, array: np.ndarray) -> Tensor:
    """Start a copy, and do not wait for it. A GPU can fetch a large array in the background only from pinned memory."""
    import torch

    tensor = torch.from_numpy(array)
    if device.type == "cuda" and array.nbytes > _SENT_AT_ONCE:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def largest_magnitude(matrices: Sequence[Array]) -> float:
    """Find the largest absolute value, or NaN. A GPU takes all the matrices at once."""
    if all(isinstance(each, np.ndarray) for each in matrices):
        return float(np.max([np.abs(each).max() for each in matrices]))
    import torch

    return float(torch.cat(list(matrices)).abs().max())


def finite_flags(matrices: Sequence[Array]) -> list[bool]:
    """Say for each matrix whether all its values are finite. A GPU is waited for only once."""
    if all(isinstance(each, np.ndarray) for each in matrices):
        # A finite sum of squares proves it in one quick pass.
        return [math.isfinite(np.vdot(each, each)) or bool(np.isfinite(each).all()) for each in matrices]
    import torch

    by_row = on_host(torch.cat(list(matrices)).isfinite().all(1))
    ends = np.cumsum([len(each) for each in matrices])
    return [bool(rows.all()) for rows in np.split(by_row, ends[:-1])]
