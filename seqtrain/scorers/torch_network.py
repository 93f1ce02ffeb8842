"""The built-in scorers in PyTorch, with the parameters of the model file. They take whole utterances."""

import warnings

import torch
from torch import Tensor
from torch.nn import functional

from seqtrain.scorers.network import Network

_ACTIVATIONS = {"relu": torch.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh, "linear": lambda x: x}


class TorchNetwork(torch.nn.Module):
    """From `[S, T, inputs]` to `[S, T, outputs]`. The scores lag the input by the network's delay."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._settings = network.settings
        self._names = list(network.parameters)
        self.values = torch.nn.ParameterList(torch.tensor(each.value) for each in network.parameters.values())

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        settings = self._settings
        weights = dict(zip(self._names, self.values, strict=True))
        for depth, (activation, d) in enumerate(zip(*map(settings.by_layer, ("activation", "dilation")), strict=True)):
            bypass = x
            activate = _ACTIVATIONS["linear" if settings.name.endswith("lstm") else activation]
            if settings.name == "dnn":
                y = x @ weights[f"{depth}.weights"]
            elif settings.name == "tdnn":
                padded = functional.pad(x, (0, 0, 2 * d, 0))
                bypass = padded[:, d:-d]
                y = torch.cat([padded[:, : -2 * d], bypass, x], 2) @ weights[f"{depth}.weights"].flatten(0, 1)
            else:
                y = _lstm(x, weights, f"{depth}.")
                if settings.name == "blstm":
                    back = _lstm(_mirrored(x, lengths), weights, f"{depth}.reverse_")
                    y = torch.cat([y, _mirrored(back, lengths)], 2)
            y = activate(y + weights[f"{depth}.bias"])
            y = functional.layer_norm(y, y.shape[2:]) if settings.layer_norm else y
            y = functional.dropout(y, settings.dropout, self.training)
            x = y + bypass if settings.residual and settings.name != "dnn" and depth and y.shape == x.shape else y
        return x @ weights[f"{settings.layers}.weights"] + weights[f"{settings.layers}.bias"]


def _mirrored(x: Tensor, lengths: Tensor) -> Tensor:
    """Each utterance back to front, with its padding still last."""
    time = torch.arange(x.shape[1], device=x.device)
    return x.take_along_dim(torch.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)[..., None], 1)


def _lstm(x: Tensor, weights: dict[str, Tensor], prefix: str) -> Tensor:
    def in_torch_order(name: str) -> Tensor:
        write, keep, show, candidate = weights[prefix + name].t().chunk(4)
        return torch.cat([write, keep, candidate, show])

    width = len(weights[prefix + "recurrent"])
    bias = in_torch_order("gate_bias")
    remember = torch.zeros_like(bias)
    remember[width : 2 * width] = 1
    state = x.new_zeros(1, len(x), width)
    parameters = [in_torch_order("input"), in_torch_order("recurrent"), bias, remember]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights")  # cuDNN copies them, which is little beside a window
        return torch.lstm(x, (state, state), parameters, True, 1, 0.0, torch.is_grad_enabled(), False, True)[0]
