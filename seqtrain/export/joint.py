"""A transducer's predictor and joiner, each a graph for one step of N hypotheses."""

import numpy as np
from onnx import GraphProto, TensorProto, helper

from seqtrain.export.builder import Builder
from seqtrain.transducer.stepping import SteppingJoint


def predictor_graph(joint: SteppingJoint) -> GraphProto:
    """From each hypothesis's last label and its state, to its vector and its next state. Both start as zeros."""
    settings = joint.settings
    graph = Builder()
    if settings.lstm_layers:
        state = TensorProto.FLOAT, ["N", settings.lstm_layers, 2, settings.width]
        _lstm_step(graph, joint)
    else:
        state = TensorProto.INT64, ["N", settings.context]
        _stateless_step(graph, joint)
    described = helper.make_tensor_value_info
    inputs = [described("labels", TensorProto.INT64, ["N"]), described("state", *state)]
    outputs = [described("predicted", TensorProto.FLOAT, ["N", settings.width]), described("next_state", *state)]
    return helper.make_graph(graph.nodes, "predictor", inputs, outputs, graph.constants)


def joiner_graph(joint: SteppingJoint) -> GraphProto:
    graph = Builder()
    hidden = graph.op("Relu", graph.op("Add", "encoded", "predicted"))
    graph.op("Gemm", hidden, *joint.head, transB=1, output="logits")
    described = helper.make_tensor_value_info
    inputs = [described(name, TensorProto.FLOAT, ["N", joint.settings.width]) for name in ("encoded", "predicted")]
    outputs = [described("logits", TensorProto.FLOAT, ["N", joint.settings.logits])]
    return helper.make_graph(graph.nodes, "joiner", inputs, outputs, graph.constants)


def _stateless_step(graph: Builder, joint: SteppingJoint) -> None:
    settings = joint.settings
    earlier = graph.op("Slice", "state", [0], [settings.context - 1], [1])
    contexts = graph.op("Concat", graph.op("Unsqueeze", "labels", [1]), earlier, axis=1, output="next_state")
    rows = graph.op("Add", contexts, settings.labels * np.arange(settings.context))
    vectors = graph.op("Gather", joint.arrays["embeddings"].reshape(-1, settings.width), rows)
    graph.op("ReduceSum", vectors, [1], keepdims=0, output="predicted")


def _lstm_step(graph: Builder, joint: SteppingJoint) -> None:
    arrays = joint.arrays
    width = joint.settings.width

    def product(x: str, side: str, layer: int) -> str:
        return graph.op(
            "Gemm", x, arrays[f"lstm.weight_{side}_l{layer}"], arrays[f"lstm.bias_{side}_l{layer}"], transB=1
        )

    x = graph.op("Gather", arrays["embedding.weight"], "labels")
    states: list[str] = []
    for layer in range(joint.settings.lstm_layers):
        own = graph.op("Gather", "state", layer, axis=1)
        output, cell = (graph.op("Gather", own, part, axis=1) for part in (0, 1))
        gates = graph.op("Add", product(x, "ih", layer), product(output, "hh", layer))
        admit, forget, candidate, reveal = (
            graph.op(kind, graph.op("Slice", gates, [place * width], [(place + 1) * width], [1]))
            for place, kind in enumerate(("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"))
        )
        cell = graph.op("Add", graph.op("Mul", forget, cell), graph.op("Mul", admit, candidate))
        x = graph.op("Mul", reveal, graph.op("Tanh", cell))
        states += x, cell
    shape = [-1, joint.settings.lstm_layers, 2, width]
    graph.op("Reshape", graph.op("Concat", *states, axis=1), shape, output="next_state")
    graph.op("Gemm", x, arrays["projection.weight"], arrays["projection.bias"], transB=1, output="predicted")
