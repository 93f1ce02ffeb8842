"""The whole graph, from stored features or a waveform to log-likelihoods, and its two files."""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

from seqtrain.export import sherpa
from seqtrain.model.model import Model
from seqtrain.scorers.building import Runnable
from seqtrain.scorers.network import Network
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra
from seqtrain.util.files import write_text
from seqtrain.util.guard import Kind
from seqtrain.util.outputs import reserve, together, whole_file

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)

_MAX_PARAMETERS = 500_000_000  # an ONNX file holds 2 GB
_IR_VERSION = 8
_ONNX = Kind("ONNX model", re.compile(rb"\x08[\x01-\x20]").match)  # its first field is the IR version


@together()
def export_onnx(model: Model[Runnable], path: Path) -> None:
    from_extra("onnx", "onnx")
    reserve(path, _ONNX)
    if model.scorer.weights.size > _MAX_PARAMETERS:
        raise InputError(f"an ONNX file holds at most {_MAX_PARAMETERS:,} parameters")
    obstacles = sherpa.obstacles(model)
    proto = _graph_of(model)
    facts = {
        "vocab_size": model.outputs.count,
        "subsampling_factor": model.stride,
        "acoustic_scale": model.outputs.acoustic_scale,
    }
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


def _graph_of(model: Model[Runnable]) -> "ModelProto":
    from onnx import TensorProto, helper

    from seqtrain.export.builder import OPSET, Builder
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
        y = graph.op("Slice", y, [0], [model.outputs.count], [2])
    if model.outputs.softmax:
        y = graph.op("LogSoftmax", y, axis=2)
    graph.op("Sub", y, 0.0 if model.outputs.log_priors is None else model.outputs.log_priors, output="scores")
    outputs = [described("scores", 1 if takes_waveform else "N", "frames", model.outputs.count)]
    if not takes_waveform:
        stride = scorer.subsampling.stride
        graph.op("Div", graph.op("Add", lengths, stride - scorer.subsampling.span), stride, output="score_lengths")
        outputs.append(described("score_lengths", "N"))
    whole = helper.make_graph(graph.nodes, "seqtrain", inputs, outputs, graph.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(whole, producer_name="seqtrain", ir_version=_IR_VERSION, opset_imports=opsets)
