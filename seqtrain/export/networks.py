"""The built-in scorers in ONNX."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from seqtrain.export.builder import Builder
from seqtrain.scorers.network import Network
from seqtrain.util.arrays import Floats

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "linear": "Identity"}
_END = np.iinfo(np.int64).max


def network_outputs(graph: Builder, network: Network, x: str, lengths: str) -> str:
    """Map `[N, T, inputs]` to `[N, T, outputs]`. Each utterance's last frame repeats through the delay."""
    settings = network.settings
    arrays = network.arrays
    x = graph.frames(x, graph.op("Range", 0, graph.op("Add", graph.length_of(x), network.delay), 1), lengths)
    inputs = network.inputs
    for depth, hidden in enumerate(settings.hidden_layers()):
        own = {name.partition(".")[2]: values for name, values in arrays.items() if name.startswith(f"{depth}.")}
        bypass = x
        if settings.name == "dnn":
            y = graph.op("MatMul", x, own["weights"])
        elif settings.name == "tdnn":
            y, bypass = _convolution(graph, x, own["weights"], hidden.dilation)
        else:
            y = _lstm(graph, x, own, graph.op("Add", lengths, network.delay))
        width = len(own["bias"])
        y = graph.op(_ACTIVATIONS[hidden.activation], graph.op("Add", y, own["bias"]))
        if settings.layer_norm:
            y = graph.op("LayerNormalization", y, np.ones(width))
        is_residual = settings.residual and settings.name != "dnn" and depth > 0 and width == inputs
        x = graph.op("Add", y, bypass) if is_residual else y
        inputs = width
    x = graph.op("Slice", x, [network.delay], [_END], [1])
    return graph.op(
        "Add", graph.op("MatMul", x, arrays[f"{settings.layers}.weights"]), arrays[f"{settings.layers}.bias"]
    )


def _convolution(graph: Builder, x: str, weights: Floats, dilation: int) -> tuple[str, str]:
    """Give the product over three taps that end at the present frame, and the middle tap."""
    padded = graph.op("Pad", x, [0, 2 * dilation, 0, 0, 0, 0])
    first = graph.op("Slice", padded, [0], [-2 * dilation], [1])
    middle = graph.op("Slice", padded, [dilation], [-dilation], [1])
    return graph.op("MatMul", graph.op("Concat", first, middle, x, axis=2), np.concatenate(weights)), middle


def _lstm(graph: Builder, x: str, own: Mapping[str, Floats], lengths: str) -> str:
    directions = ["", "reverse_"] if "reverse_input" in own else [""]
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
    return graph.op(
        "Reshape", graph.op("Transpose", y, perm=[2, 0, 1, 3]), [0, 0, -1]
    )  # from [T, directions, N, width]


def _in_onnx_order(weights: Floats) -> Floats:
    input_gate, forget_gate, output_gate, candidate = np.split(weights.T, 4)
    return np.concatenate([input_gate, output_gate, forget_gate, candidate])
