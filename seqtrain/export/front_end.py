"""The front end in ONNX. A graph sees one utterance at a time, so there each is its own speaker."""

import numpy as np
from onnx import TensorProto

from seqtrain.export.builder import Builder
from seqtrain.features.cmvn import VARIANCE_FLOOR, mean_and_deviation
from seqtrain.features.front_end import FrontEnd, delta_filters
from seqtrain.features.waveform import VARIANCE_OFFSET


def feature_inputs(graph: Builder, front_end: FrontEnd, x: str, lengths: str) -> tuple[str, str]:
    """Turn `[N, T, dim]` stored features into the scorer's inputs, and give their lengths."""
    settings = front_end.settings
    total = graph.length_of(x)
    time = graph.op("Range", 0, total, 1)
    x = _with_cmvn(graph, front_end, x, lengths, time)
    if settings.deltas:
        reach = 2 * settings.deltas
        taps = [graph.frames(x, graph.op("Add", time, offset), lengths) for offset in range(-reach, reach + 1)]
        filters = np.kron(delta_filters(settings.deltas).T, np.eye(front_end.dim))
        x = graph.op("MatMul", graph.op("Concat", *taps, axis=2), filters)

    kept = graph.op("Range", 0, total, settings.subsampling)
    spliced = [graph.frames(x, graph.op("Add", kept, offset), lengths) for offset in settings.offsets]
    inputs = graph.op("Mul", graph.op("Add", graph.op("Concat", *spliced, axis=2), front_end.shift), front_end.scale)
    return inputs, graph.op("Div", graph.op("Add", lengths, settings.subsampling - 1), settings.subsampling)


def waveform_inputs(graph: Builder, front_end: FrontEnd, x: str) -> str:
    """Turn a `[1, samples]` waveform into the scorer's `[1, samples, 1]`."""
    cmvn = front_end.settings.cmvn
    x = graph.op("Cast", x, to=TensorProto.DOUBLE)
    if cmvn != "none":
        x = graph.op("Sub", x, graph.op("ReduceMean", x, [1]))
    variance = graph.as_floats(graph.op("ReduceMean", graph.op("Mul", x, x), [1]))
    x = graph.as_floats(x)
    if cmvn == "mean-var":
        x = graph.op("Div", x, graph.op("Sqrt", graph.op("Add", variance, VARIANCE_OFFSET)))
    return graph.op("Unsqueeze", x, [2])


def real_frames(graph: Builder, time: str, lengths: str) -> str:
    """Make an `[N, T, 1]` mask, which is 0 in the padding."""
    is_real = graph.op("Less", graph.op("Unsqueeze", time, [0]), graph.op("Unsqueeze", lengths, [1]))
    return graph.as_floats(graph.op("Unsqueeze", is_real, [2]))


def _with_cmvn(graph: Builder, front_end: FrontEnd, x: str, lengths: str, time: str) -> str:
    settings = front_end.settings
    if settings.cmvn == "none":
        return x
    if settings.has_global_cmvn:
        assert front_end.global_stats is not None
        mean, deviation = mean_and_deviation(front_end.global_stats)
        centred = graph.op("Sub", x, mean)
        return centred if settings.cmvn == "mean" else graph.op("Div", centred, deviation)

    mask = real_frames(graph, time, lengths)
    count = graph.op("Cast", graph.op("Unsqueeze", lengths, [1, 2]), to=TensorProto.DOUBLE)

    def mean_of(values: str) -> str:
        """A long sum in float32 would lose too many digits."""
        exact = graph.op("Cast", graph.op("Mul", values, mask), to=TensorProto.DOUBLE)
        return graph.as_floats(graph.op("Div", graph.op("ReduceSum", exact, [1]), count))

    centred = graph.op("Sub", x, mean_of(x))
    if settings.cmvn == "mean":
        return centred
    variance = graph.op("Max", mean_of(graph.op("Mul", centred, centred)), VARIANCE_FLOOR)
    return graph.op("Div", centred, graph.op("Sqrt", variance))
