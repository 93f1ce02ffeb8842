"""What a PyTorch module holds besides its parameters, such as BatchNorm's statistics, as the bytes of a file."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.runtime.device import on_host


def shared_tensor(values: np.ndarray) -> Tensor:
    """View an array that may be read-only. The tensor must never be written to."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(values)


def persistent_buffers(module: nn.Module) -> dict[str, Tensor]:
    persistent = module.state_dict().keys()
    return {name: each.detach() for name, each in module.named_buffers() if name in persistent}


def buffer_bytes(buffers: Mapping[str, Tensor]) -> np.ndarray:
    pieces = (on_host(each.contiguous().view(-1).view(torch.uint8)) for each in buffers.values())
    return np.concatenate([np.zeros(0, np.uint8), *pieces])


def load_buffer_bytes(buffers: Mapping[str, Tensor], data: np.ndarray) -> None:
    start = 0
    for buffer in buffers.values():
        stop = start + buffer.nbytes
        buffer.copy_(torch.tensor(data[start:stop]).view(buffer.dtype).view(buffer.shape))
        start = stop
