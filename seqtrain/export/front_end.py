"""The front end in ONNX. A graph sees one utterance at a time, so there each is its own speaker."""

import numpy as np
from onnx import TensorProto

from seqtrain.export.builder import Builder
from seqtrain.features.cmvn import EMPTY_BAND, LOUDNESS_MARGIN, LOUDNESS_ROUNDS, VARIANCE_FLOOR, mean_and_deviation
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
        centre, deviation = mean_and_deviation(front_end.global_stats)
        centred = graph.op("Sub", x, centre)
        return centred if settings.cmvn == "mean" else graph.op("Div", centred, deviation)

    mask = real_frames(graph, time, lengths)
    if settings.has_speech_cmvn:
        mask = _loud_frames(graph, x, mask)
    mean = _mean_over(graph, x, mask)
    normalised = graph.op("Sub", x, mean)
    if settings.cmvn == "mean-var":
        variance = _mean_over(graph, graph.op("Mul", normalised, normalised), mask)
        normalised = graph.op("Div", normalised, graph.op("Sqrt", graph.op("Max", variance, VARIANCE_FLOOR)))
    if not settings.has_speech_cmvn:
        return normalised
    floor = graph.op("Sub", graph.op("ReduceMax", mean, [2]), EMPTY_BAND)
    return graph.op("Mul", normalised, graph.as_floats(graph.op("GreaterOrEqual", mean, floor)))


def _mean_over(graph: Builder, values: str, mask: str) -> str:
    """Average over the frames of a mask, or give 0 for none. A long sum in float32 would lose too many digits."""

    def total(each: str) -> str:
        return graph.as_floats(graph.op("ReduceSum", graph.op("Cast", each, to=TensorProto.DOUBLE), [1]))

    return graph.op("Div", total(graph.op("Mul", values, mask)), graph.op("Max", total(mask), 1.0))


def _loud_frames(graph: Builder, x: str, real: str) -> str:
    """Do as `cmvn.loud_frames` does."""
    level = graph.op("ReduceMean", x, [2])
    highest = graph.op("ReduceMax", graph.op("Where", graph.op("Greater", real, 0.0), level, -1e30), [1])

    def reaching(threshold: str) -> str:
        is_loud = graph.op("GreaterOrEqual", level, graph.op("Min", threshold, highest))
        return graph.op("Mul", graph.as_floats(is_loud), real)

    mask = reaching(_mean_over(graph, level, real))
    for _ in range(LOUDNESS_ROUNDS):
        loud = _mean_over(graph, level, mask)
        halfway = graph.op("Div", graph.op("Add", loud, _mean_over(graph, level, graph.op("Sub", real, mask))), 2.0)
        mask = reaching(graph.op("Max", graph.op("Sub", loud, LOUDNESS_MARGIN), halfway))
    return mask
