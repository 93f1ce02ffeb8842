"""The built-in scorers in ONNX."""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import TensorProto

from seqtrain.export.builder import Builder
from seqtrain.scorers.layer_settings import Conv2dLayer, DenseLayer, LayerSettings, LstmLayer, TdnnLayer
from seqtrain.scorers.network import Network
from seqtrain.util.arrays import Floats

Arrays = Mapping[str, Floats]

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "linear": "Identity"}
_END = np.iinfo(np.int64).max


def network_outputs(graph: Builder, network: Network, x: str, lengths: str) -> str:
    """Map `[N, T, inputs]` to `[N, T, outputs]`. Each utterance's last frame repeats through the delay."""
    x = graph.frames(x, graph.op("Range", 0, graph.op("Add", graph.length_of(x), network.delay), 1), lengths)
    lengths = graph.op("Add", lengths, network.delay)
    inputs = network.inputs
    for depth, hidden in enumerate(network.settings.hidden_layers()):
        own = _arrays_of(network, depth)
        y, bypass = _PRODUCTS[type(hidden)](graph, hidden, own, x, lengths)
        y = graph.op(_ACTIVATIONS[hidden.activation], graph.op("Add", y, own["bias"]))
        if hidden.layer_norm:
            y = graph.op("LayerNormalization", y, np.ones(hidden.outputs))
        x = graph.op("Add", y, bypass) if hidden.adds_input(inputs) else y
        inputs = hidden.outputs
    x = graph.op("Slice", x, [network.delay], [_END], [1])
    last = _arrays_of(network, network.settings.depth)
    return graph.op("Add", graph.op("MatMul", x, last["weights"]), last["bias"])


def _arrays_of(network: Network, depth: int) -> Arrays:
    return {name.partition(".")[2]: values for name, values in network.arrays.items() if name.startswith(f"{depth}.")}


def _dense(graph: Builder, settings: DenseLayer, own: Arrays, x: str, lengths: str) -> tuple[str, str]:
    return graph.op("MatMul", x, own["weights"]), x


def _tdnn(graph: Builder, settings: TdnnLayer, own: Arrays, x: str, lengths: str) -> tuple[str, str]:
    dilation = settings.dilation
    padded = graph.op("Pad", x, [0, 2 * dilation, 0, 0, 0, 0])
    first = graph.op("Slice", padded, [0], [-2 * dilation], [1])
    middle = graph.op("Slice", padded, [dilation], [-dilation], [1])
    return graph.op("MatMul", graph.op("Concat", first, middle, x, axis=2), np.concatenate(own["weights"])), middle


def _conv2d(graph: Builder, settings: Conv2dLayer, own: Arrays, x: str, lengths: str) -> tuple[str, str]:
    dilation = settings.dilation
    weights = own["weights"].reshape(3, 3, -1, settings.width).transpose(3, 2, 0, 1)
    channels = weights.shape[1]
    padded = graph.op("Pad", x, [0, 2 * dilation, 0, 0, 0, 0])
    if settings.channels_first:
        image = graph.op("Transpose", graph.op("Reshape", padded, [0, 0, channels, settings.bands]), perm=[0, 2, 1, 3])
    else:
        image = graph.op("Transpose", graph.op("Reshape", padded, [0, 0, settings.bands, channels]), perm=[0, 3, 1, 2])
    y = graph.op("Conv", image, weights, strides=[1, settings.stride], pads=[0, 1, 0, 1], dilations=[dilation, 1])
    by_frame = graph.op("Reshape", graph.op("Transpose", y, perm=[0, 2, 3, 1]), [0, 0, settings.outputs])
    return by_frame, graph.op("Slice", padded, [dilation], [-dilation], [1])


def _lstm(graph: Builder, settings: LstmLayer, own: Arrays, x: str, lengths: str) -> tuple[str, str]:
    directions = ["", "reverse_"] if settings.bidirectional else [""]
    width = len(own["recurrent"])
    forget_bias = np.repeat([0.0, 1.0, 0.0, 0.0], width)
    y = graph.op(
        "LSTM",
        graph.op("Transpose", x, perm=[1, 0, 2]),
        np.stack([_in_onnx_order(own[f"{each}input"]) for each in directions]),
        np.stack([_in_onnx_order(own[f"{each}recurrent"]) for each in directions]),
        np.stack([np.r_[_in_onnx_order(own[f"{each}gate_bias"]), _in_onnx_order(forget_bias)] for each in directions]),
        graph.op("Cast", lengths, to=TensorProto.INT32),
        hidden_size=width,
        direction="forward" if len(directions) == 1 else "bidirectional",
    )
    by_utterance = graph.op("Transpose", y, perm=[2, 0, 1, 3])  # from [T, directions, N, width]
    return graph.op("Reshape", by_utterance, [0, 0, -1]), x


# Each gives a layer's output before its bias, and its input as a residual connection adds it.
_PRODUCTS: Mapping[type[LayerSettings], Callable[..., tuple[str, str]]] = {
    DenseLayer: _dense,
    TdnnLayer: _tdnn,
    Conv2dLayer: _conv2d,
    LstmLayer: _lstm,
}


def _in_onnx_order(weights: Floats) -> Floats:
    input_gate, forget_gate, output_gate, candidate = np.split(weights.T, 4)
    return np.concatenate([input_gate, output_gate, forget_gate, candidate])
