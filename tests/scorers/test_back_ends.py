"""Every kind of layer gives the same scores in numba, in PyTorch and in ONNX, alone and among the others."""

from typing import get_args

import numpy as np
import pytest
from onnx import TensorProto, helper

from seqtrain.engines.window import Window
from seqtrain.export.builder import OPSET, Builder
from seqtrain.export.networks import network_outputs
from seqtrain.model.model_file import load_model
from seqtrain.scorers.building import placed
from seqtrain.scorers.layer_settings import AnyLayer, Conv2dLayer, DenseLayer, LstmLayer, TdnnLayer
from tests.helpers.clients import onnx_session
from tests.helpers.networks import INPUTS, LENGTHS, OUTPUTS, network, step, utterances
from tests.helpers.runs import errors, training

KINDS = get_args(AnyLayer)
STACKS = {
    **{kind.__name__: (kind(INPUTS), kind(7, "tanh", layer_norm=False), kind(7)) for kind in KINDS},
    "causal": (*(kind(6) for kind in KINDS), LstmLayer(6, lookahead=2), TdnnLayer(6, dilation=3)),
    "bands": (
        DenseLayer(12),
        Conv2dLayer(4, bands=6, channels_first=True),
        Conv2dLayer(4, bands=6, residual=True, dilation=2),
        Conv2dLayer(5, bands=3, stride=2),
    ),
    "whole": (*(kind(6) for kind in KINDS), LstmLayer(3, bidirectional=True)),
}

each_stack = pytest.mark.parametrize("layers", STACKS.values(), ids=STACKS)


def scores_of(scorer):
    return Window(scorer, utterances(np.float32, dropout=False), 3, 7).forward(record=False)


@each_stack
def test_numbas_gradient_matches_finite_differences(layers):
    scorer = network("stack", layers=layers)
    direction = 1e-7 * np.random.default_rng(0).normal(size=scorer.weights.shape)
    _, gradient = step(scorer, utterances())
    losses = []
    for move in direction, -2 * direction:
        scorer.weights += move
        losses.append(step(scorer, utterances())[0])
    assert (losses[0] - losses[1]) / 2 == pytest.approx(gradient @ direction, rel=1e-4)


@each_stack
def test_pytorch_gives_the_same_scores(torch, layers):
    scorer = network("stack", np.float32, layers=layers)
    for ours, theirs in zip(scores_of(scorer), scores_of(placed(scorer, torch.device("cpu"))), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@each_stack
def test_onnx_gives_the_same_scores(tmp_path, layers):
    scorer = network("stack", np.float32, layers=layers)
    graph = Builder()
    graph.op("Identity", network_outputs(graph, scorer, "x", "lengths"), output="y")
    described = helper.make_tensor_value_info
    inputs = [described("x", TensorProto.FLOAT, ["N", "T", INPUTS]), described("lengths", TensorProto.INT64, ["N"])]
    outputs = [described("y", TensorProto.FLOAT, ["N", "T", OUTPUTS])]
    whole = helper.make_graph(graph.nodes, "stack", inputs, outputs, graph.constants)
    model = helper.make_model(whole, ir_version=8, opset_imports=[helper.make_opsetid("", OPSET)])
    (tmp_path / "stack.onnx").write_bytes(model.SerializeToString())

    padded = np.stack(
        [np.pad(each.inputs, ((0, max(LENGTHS) - len(each.inputs)), (0, 0))) for each in utterances(np.float32)]
    )
    (found,) = onnx_session(tmp_path / "stack.onnx").run(None, {"x": padded, "lengths": np.array(LENGTHS)})
    for ours, theirs in zip(scores_of(scorer), found, strict=True):
        np.testing.assert_allclose(ours, theirs[: len(ours)], atol=2e-5)


def test_a_stack_in_a_toml_file_is_trained_and_stored(run, fails, corpus):
    layers = '[{ kind = "tdnn", width = 24, dilation = 2 }, { kind = "lstm", width = 24 }]'
    (corpus / "small.toml").write_text(
        f'scorer = {{ name = "stack", layers = {layers} }}\noptimiser.learning_rate = 0.02'
    )
    run(*training("ce"), "--epochs", 20)
    assert load_model(corpus / "exp").scorer.settings.layers == (TdnnLayer(24, dilation=2), LstmLayer(24))
    assert errors(run, "--graph", "HCLG.txt", "--words", "words.txt", "--acoustic-scale", 1) < 5
    fails(*training("ce", "other"), "--scorer", "tdnn", saying='goes with name = "stack"')
