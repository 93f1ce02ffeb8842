"""Recurrent layers under autocast. cuDNN would get them in fp16, whose gradients underflow with no scaling."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


def in_float32(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    @wraps(function)
    def exact(*arguments: Any, **keywords: Any) -> Any:
        with torch.autocast(device.type, enabled=False):
            return function(*map(_widened, arguments), **{name: _widened(each) for name, each in keywords.items()})

    return exact


def keep_recurrence_in_float32(module: nn.Module, device: torch.device) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer.forward = in_float32(layer.forward, device)


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor | PackedSequence):
        return value.float()
    return tuple(map(_widened, value)) if isinstance(value, tuple) else value
