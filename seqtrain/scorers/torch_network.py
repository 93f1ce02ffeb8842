"""The built-in scorers in PyTorch, for a GPU. They take whole utterances."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtrain.kernels import tiles
from seqtrain.scorers.layer_settings import Conv2dLayer, DenseLayer, LayerSettings, LstmLayer, TdnnLayer
from seqtrain.scorers.network import Network
from seqtrain.scorers.recurrence import in_float32
from seqtrain.transducer.joint import PREFIX

_ACTIVATIONS = {"relu": torch.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh, "linear": lambda x: x}


class TorchNetwork(nn.Module):
    """Its parameters have the names and the order of the network's, so both have one model file and one checkpoint."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._settings = network.settings
        for depth in range(network.settings.depth + 1):
            self.add_module(str(depth), nn.Module())
        for full_name, values in network.arrays.items():
            if full_name.startswith(PREFIX):
                continue
            layer, name = full_name.split(".")
            self.get_submodule(layer).register_parameter(name, nn.Parameter(torch.tensor(values)))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map `[S, T, inputs]` to `[S, T, outputs]`. The scores lag the input by the network's delay."""
        settings = self._settings
        *layers, output = self.children()
        for layer, hidden in zip(layers, settings.hidden_layers(), strict=True):
            y, bypass = _PRODUCTS[type(hidden)](hidden, layer, x, lengths)
            y = _ACTIVATIONS[hidden.activation](y + layer.bias)
            if hidden.layer_norm:
                y = functional.layer_norm(y, y.shape[2:])
            y = functional.dropout(y, settings.dropout, self.training)
            x = y + bypass if hidden.adds_input(x.shape[2]) else y
        return x @ output.weights + output.bias


def _dense(settings: DenseLayer, layer: nn.Module, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    return x @ layer.weights, x


def _tdnn(settings: TdnnLayer, layer: nn.Module, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    dilation = settings.dilation
    padded = functional.pad(x, (0, 0, 2 * dilation, 0))
    middle = padded[:, dilation:-dilation]
    taps = torch.cat([padded[:, : -2 * dilation], middle, x], 2)
    return taps @ layer.weights.flatten(0, 1), middle


def _conv2d(settings: Conv2dLayer, layer: nn.Module, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    dilation = settings.dilation
    padded = functional.pad(x, (0, 0, 2 * dilation, 0))
    if settings.channels_first:
        image = padded.unflatten(2, (-1, settings.bands)).permute(0, 2, 1, 3)  # [S, channels, T, bands]
    else:
        image = padded.unflatten(2, (settings.bands, -1)).permute(0, 3, 1, 2)
    weights = layer.weights.unflatten(1, (3, -1)).permute(3, 2, 0, 1)
    image = image.contiguous(memory_format=torch.channels_last)
    y = functional.conv2d(image, weights, stride=(1, settings.stride), padding=(0, 1), dilation=(dilation, 1))
    return y.permute(0, 2, 3, 1).flatten(2), padded[:, dilation:-dilation]


def _lstm(settings: LstmLayer, layer: nn.Module, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    has_bf16 = not x.is_cuda and tiles.BF16.runs_here  # on another CPU, oneDNN refuses it
    recur = _recur if has_bf16 else in_float32(_recur, x.device)
    y = recur(x, layer.input, layer.recurrent, layer.gate_bias)
    if settings.bidirectional:
        back = recur(_mirrored(x, lengths), layer.reverse_input, layer.reverse_recurrent, layer.reverse_gate_bias)
        y = torch.cat([y, _mirrored(back, lengths)], 2)
    return y, x


# Each gives a layer's output before its bias, and its input as a residual connection adds it.
_PRODUCTS: Mapping[type[LayerSettings], Callable[..., tuple[Tensor, Tensor]]] = {
    DenseLayer: _dense,
    TdnnLayer: _tdnn,
    Conv2dLayer: _conv2d,
    LstmLayer: _lstm,
}


def _mirrored(x: Tensor, lengths: Tensor) -> Tensor:
    """Turn each utterance back to front, with its padding still last."""
    time = torch.arange(x.shape[1], device=x.device)
    source = torch.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)
    return x.take_along_dim(source[..., None], 1)


def _in_torch_order(weights: Tensor) -> Tensor:
    input_gate, forget_gate, output_gate, candidate = weights.t().chunk(4)
    return torch.cat([input_gate, forget_gate, candidate, output_gate])


def _recur(x: Tensor, input_weights: Tensor, recurrent_weights: Tensor, gate_bias: Tensor) -> Tensor:
    width = len(recurrent_weights)
    forget_bias = torch.zeros_like(gate_bias)
    forget_bias[width : 2 * width] = 1
    parameters = [*map(_in_torch_order, (input_weights, recurrent_weights, gate_bias)), forget_bias]
    state = x.new_zeros(1, len(x), width)
    y, _, _ = torch.lstm(
        x,
        (state, state),
        parameters,
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=True,
    )
    return y
