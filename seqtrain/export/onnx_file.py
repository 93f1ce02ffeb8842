"""The whole graph, from stored features or a waveform to log-likelihoods, and its files."""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

from seqtrain.export import sherpa
from seqtrain.model.model import Model
from seqtrain.scorers.building import Runnable
from seqtrain.scorers.network import Network
from seqtrain.scorers.protocol import count_parameters, stepping_joint
from seqtrain.transducer.stepping import SteppingJoint
from seqtrain.util.extras import from_extra
from seqtrain.util.files import write_text
from seqtrain.util.guard import Kind
from seqtrain.util.outputs import reserve, together, whole_file

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

log = logging.getLogger(__name__)

_MOST_IN_ONE_FILE = 500_000_000  # parameters, since it holds 2 GB
_LEAST_OUTSIDE = 1024  # bytes
_PAGE = 4096
_IR_VERSION = 8
_ONNX = Kind("ONNX model", re.compile(rb"\x08[\x01-\x20]").match)  # its first field is the IR version


@together()
def export_onnx(model: Model[Runnable], path: Path) -> None:
    from_extra("onnx", "onnx")
    reserve(path, _ONNX)
    obstacles = sherpa.obstacles(model)
    proto = _model_of(_graph_of(model), path if count_parameters(model.scorer) > _MOST_IN_ONE_FILE else None)
    facts: dict[str, object] = {
        "vocab_size": model.outputs.count,
        "subsampling_factor": model.stride,
        "acoustic_scale": model.outputs.acoustic_scale,
    }
    if joint := model.outputs.joint:
        facts["durations"] = ",".join(map(str, joint.durations))
        _write_joint(stepping_joint(model.scorer), path)
    for key, value in (facts | ({} if obstacles else sherpa.metadata(model))).items():
        proto.metadata_props.add(key=key, value=str(value))

    tokens = path.with_name(f"{path.stem}.tokens.txt")
    with whole_file(path, _ONNX) as file:
        file.write(proto.SerializeToString())
        write_text(tokens, "".join(f"{token} {number}\n" for number, token in enumerate(sherpa.tokens(model))))
    log.info("wrote %s and %s", path, tokens)
    settings = model.front_end.settings
    if settings.cmvn != "none" and settings.cmvn_scope == "speaker":
        log.info('it normalises each utterance by itself; training with features.cmvn_scope = "utterance" matches that')
    for obstacle in obstacles:
        log.warning("onnxruntime can run it, but sherpa-onnx cannot: %s", obstacle)
    if not obstacles:
        log.info("sherpa-onnx takes it as %s", sherpa.loader(model))


def _write_joint(joint: SteppingJoint, path: Path) -> None:
    from seqtrain.export.joint import joiner_graph, predictor_graph

    for graph in predictor_graph(joint), joiner_graph(joint):
        beside = path.with_name(f"{path.stem}.{graph.name}.onnx")
        with whole_file(beside, _ONNX) as file:
            file.write(_model_of(graph).SerializeToString())
        log.info("wrote %s", beside)


def _model_of(graph: "GraphProto", outgrown: Path | None = None) -> "ModelProto":
    """The weights of a file that they have `outgrown` go to one beside it."""
    from onnx import external_data_helper, helper

    from seqtrain.export.builder import OPSET

    if outgrown:
        weights = outgrown.with_name(f"{outgrown.name}.data")
        with whole_file(weights) as file:
            for tensor in graph.initializer:
                if len(data := tensor.raw_data) >= _LEAST_OUTSIDE:
                    external_data_helper.set_external_data(tensor, weights.name, file.tell(), len(data))
                    tensor.ClearField("raw_data")
                    file.write(data + bytes(-len(data) % _PAGE))
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, producer_name="seqtrain", ir_version=_IR_VERSION, opset_imports=opsets)


def _graph_of(model: Model[Runnable]) -> "GraphProto":
    from onnx import TensorProto, helper

    from seqtrain.export.builder import Builder
    from seqtrain.export.front_end import feature_inputs, real_frames, waveform_inputs
    from seqtrain.export.networks import network_outputs

    def described(name: str, *shape: str | int) -> object:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT if len(shape) > 1 else TensorProto.INT64, shape)

    graph = Builder()
    scorer = model.scorer
    takes_waveform = model.front_end.settings.takes_waveform
    if takes_waveform:
        inputs = [described("waveform", 1, "samples")]
        x = waveform_inputs(graph, model.front_end, "waveform")
        lengths = graph.op("Unsqueeze", graph.length_of(x), [0])
    else:
        inputs = [described("features", "N", "T", model.front_end.dim), described("lengths", "N")]
        x, lengths = feature_inputs(graph, model.front_end, "features", "lengths")

    if isinstance(scorer, Network):
        y = network_outputs(graph, scorer, x, lengths)
    else:
        from seqtrain.export.modules import module_outputs

        padded = graph.op("Mul", x, real_frames(graph, graph.op("Range", 0, graph.length_of(x), 1), lengths))
        y = module_outputs(graph, scorer, padded, lengths, takes_batches=not takes_waveform)

    if model.outputs.heads:
        y = graph.op("Slice", y, [0], [model.outputs.columns], [2])
    if model.outputs.softmax:
        y = graph.op("LogSoftmax", y, axis=2)
    graph.op("Sub", y, 0.0 if model.outputs.log_priors is None else model.outputs.log_priors, output="scores")
    outputs = [described("scores", 1 if takes_waveform else "N", "frames", model.outputs.columns)]
    if not takes_waveform:
        stride = scorer.subsampling.stride
        graph.op("Div", graph.op("Add", lengths, stride - scorer.subsampling.span), stride, output="score_lengths")
        outputs.append(described("score_lengths", "N"))
    whole = helper.make_graph(graph.nodes, "seqtrain", inputs, outputs)
    for constant in graph.constants:  # together they may be more than one message can hold
        whole.initializer.add().CopyFrom(constant)
    return whole
