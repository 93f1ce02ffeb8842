"""A pretrained model's large products on a CPU, by the built-in scorers' tiles in int16 or int8."""

from functools import cache, partial, reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from seqtrain.kernels.tiles import Tile
from seqtrain.runtime.threads import Team, even_parts
from seqtrain.scorers.products import Weights
from seqtrain.transducer.stepping import Products
from seqtrain.util.arrays import Floats
from seqtrain.util.pages import MappedFiles

_FEWEST_WEIGHTS = 1 << 16  # below this, rounding the rows costs more than the tiles gain


def compute_with(module: nn.Module, tile: Tile, is_frozen: bool) -> None:
    """Let the linear layers and the pointwise convolutions use the tile. What does not learn is packed only once."""
    mapped = MappedFiles()
    for layer in module.modules():
        is_pointwise = type(layer) is nn.Conv1d and (layer.kernel_size, layer.stride, layer.groups) == ((1,), (1,), 1)
        if (type(layer) is nn.Linear or is_pointwise) and layer.weight.numel() >= _FEWEST_WEIGHTS:
            product = _Product(layer.weight, tile, is_frozen or not layer.weight.requires_grad, mapped)
            layer.forward = partial(_pointwise if is_pointwise else _linear, layer, product)


def search_products(joint: nn.Module, tile: Tile) -> Products:
    """Pack a frozen joint's large matrices. A search reads them whole at every step, so their size sets its speed."""
    mapped = MappedFiles()
    return {
        name: _Product(each, tile, True, mapped).forward
        for name, each in joint.named_parameters()
        if each.ndim == 2 and each.numel() >= _FEWEST_WEIGHTS
    }


def _linear(layer: nn.Module, product: "_Product", x: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        y = _Differentiable.apply(x, layer.weight, product)
        return y if layer.bias is None else y + layer.bias
    y = torch.from_numpy(product.forward(x.contiguous().numpy()))
    return y if layer.bias is None else y.add_(layer.bias)


def _pointwise(layer: nn.Module, product: "_Product", x: Tensor) -> Tensor:
    return _linear(layer, product, x.transpose(1, 2)).transpose(1, 2)


@cache
def _team(threads: int) -> Team:
    return Team(threads)


class _Product:
    """Each of PyTorch's threads takes a share of the outputs, which are the rows of the weights."""

    def __init__(self, weight: nn.Parameter, tile: Tile, is_frozen: bool, mapped: MappedFiles) -> None:
        self._mapped = mapped
        self._weight = weight
        self._tile = tile
        self._is_frozen = is_frozen
        self._shares: list[tuple[slice, Weights]] = []

    def forward(self, x: Floats) -> Floats:
        is_new = not (self._is_frozen and self._shares)
        if is_new:
            self._shares = self._split()
        parts = _team(len(self._shares)).each(lambda share: share[1].times(x, transposed=True), self._shares)
        if is_new and self._is_frozen:
            self._mapped.release(self._weight.detach().numpy())
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def backward(self, x: Floats, dy: Floats, to_input: bool) -> Floats | None:
        """Add to the weights' gradient where it lies, and give that of the input."""
        weight = self._weight
        if weight.requires_grad and weight.grad is None:
            weight.grad = torch.zeros_like(weight)

        def work(share: tuple[slice, Weights]) -> Floats | None:
            rows, matrix = share
            own = np.ascontiguousarray(dy[..., rows])
            if weight.requires_grad:
                matrix.grad = weight.grad.flatten(1).numpy()[rows]
                matrix.add_gradient(own, x)
            return matrix.times(own) if to_input else None

        parts = [each for each in _team(len(self._shares)).each(work, self._shares) if each is not None]
        return reduce(np.add, parts) if parts else None

    def _split(self) -> list[tuple[slice, Weights]]:
        values = self._weight.detach().flatten(1).numpy()
        shares = []
        for rows in even_parts(len(values), min(torch.get_num_threads(), len(values))):
            matrix = Weights(*values[rows].shape)
            matrix.value = values[rows]
            matrix.tile = self._tile
            matrix.is_frozen = self._is_frozen
            shares.append((rows, matrix))
        return shares


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor, weight: Tensor, product: _Product) -> Tensor:
        rows = x.detach().contiguous()
        ctx.product = product
        ctx.save_for_backward(rows)
        return torch.from_numpy(product.forward(rows.numpy()))

    @staticmethod
    def backward(ctx: FunctionCtx, dy: Tensor) -> tuple[Tensor | None, None, None]:
        dx = ctx.product.backward(ctx.saved_tensors[0].numpy(), dy.numpy(), ctx.needs_input_grad[0])
        return None if dx is None else torch.from_numpy(dx), None, None
