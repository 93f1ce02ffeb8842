"""A PyTorch scorer in ONNX, by PyTorch's own exporter."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

import onnx
import torch
from torch import Tensor, nn

from seqtrain.export.builder import OPSET, Builder
from seqtrain.scorers.module_scorer import ModuleScorer
from seqtrain.scorers.modules import forward_takes
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

_PREFIX = "scorer/"
_EXAMPLE_FRAMES = 23


class _Positional(nn.Module):
    def __init__(self, scorer: ModuleScorer) -> None:
        super().__init__()
        self.module = scorer.module
        self._takes_length_list = scorer.takes_length_list

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        if self._takes_length_list:
            return self.module(x, length_list=[x.shape[1]])
        return self.module(x, lengths=lengths) if forward_takes(self.module, "lengths") else self.module(x)


def module_outputs(graph: Builder, scorer: ModuleScorer, x: str, lengths: str, takes_batches: bool) -> str:
    """Map `[N, T, inputs]` to `[N, T', outputs]`."""
    exported = onnx.compose.add_prefix_graph(_exported(scorer, takes_batches).graph, _PREFIX, inplace=True)
    given = {f"{_PREFIX}x": x, f"{_PREFIX}lengths": lengths}
    for each in exported.input:
        graph.op("Identity", given[each.name], output=each.name)
    graph.nodes += exported.node
    graph.constants += exported.initializer
    return str(exported.output[0].name)


@contextlib.contextmanager
def _plain_attention(scorer: ModuleScorer) -> Iterator[None]:
    """The exporter cannot follow the strides of PyTorch's fused attention where that has a bias for positions."""
    if not scorer.settings.imported:
        yield
        return
    base = scorer.module.base
    usual = base.config._attn_implementation
    base.set_attn_implementation("eager")
    try:
        yield
    finally:
        base.set_attn_implementation(usual)


def _exported(scorer: ModuleScorer, takes_batches: bool) -> onnx.ModelProto:
    from_extra("onnx", "onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    subsampling = scorer.subsampling
    length = subsampling.span + _EXAMPLE_FRAMES * subsampling.stride
    count = 2 if takes_batches else 1
    example = torch.ones(count, length, scorer.inputs), torch.full((count,), length)
    batch = {0: torch.export.Dim.AUTO} if takes_batches else {}
    shapes = {**batch, 1: torch.export.Dim.DYNAMIC}, batch
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
            _plain_attention(scorer),
        ):
            program = torch.onnx.export(
                _Positional(scorer).eval(),
                example,
                input_names=["x", "lengths"],
                dynamic_shapes=shapes,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export this scorer for any length: {cause}") from error
    return program.model_proto
