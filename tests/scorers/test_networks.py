"""The built-in scorers' scores and gradients."""

import numpy as np
import pytest

from seqtrain import Derivative
from seqtrain.engines.window import Utterance, Window
from seqtrain.scorers import network as network_module
from seqtrain.scorers.network import Network
from seqtrain.scorers.settings import ScorerSettings
from tests.helpers.networks import NAMES, network, step, utterances


@pytest.mark.parametrize("share", [0.0, 0.3])
def test_a_dnn_passes_over_frames_with_no_gradient(monkeypatch, share):
    def gradient():
        scorer = network("dnn", np.float32)
        rng = np.random.default_rng(0)
        window = Window(scorer, utterances(np.float32), 3, 7)
        grads = [x * (rng.random((len(x), 1)) < share) for x in window.forward(record=True)]
        window.take_derivatives([Derivative(0.0, each) for each in grads])
        window.backward()
        return scorer.gradient

    sparse = gradient()
    monkeypatch.setattr(network_module, "_FEW_ROWS", 0)
    np.testing.assert_allclose(sparse, gradient(), atol=1e-5)
    assert sparse.any() == bool(share)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "settings", [{}, {"activation": ("sigmoid", "tanh", "linear"), "layer_norm": False, "width": (4, 6, 6)}]
)
def test_gradient_of_every_parameter_matches_finite_differences(name, settings):
    scorer = network(name, **settings)
    batch = utterances()
    rng = np.random.default_rng(2)
    step(scorer, batch)
    gradients = {key: parameter.grad.copy() for key, parameter in scorer.parameters.items()}
    for key, parameter in scorer.parameters.items():
        direction = 1e-7 * rng.normal(size=parameter.shape)
        losses = []
        for move in (direction, -2 * direction):
            parameter.value += move
            losses.append(step(scorer, batch)[0])
        parameter.value += direction
        assert (losses[0] - losses[1]) / 2 == pytest.approx(np.vdot(gradients[key], direction), rel=1e-4), key


def in_torch(torch, scorer, weights, features):
    functional = torch.nn.functional
    settings = scorer.settings

    def lstm(x, prefix):
        write, keep, show, candidate = np.split(np.arange(4 * settings.width), 4)
        order = np.r_[write, keep, candidate, show]
        bias = weights[prefix + "gate_bias"] + torch.tensor(np.isin(np.arange(len(order)), keep))
        parameters = {"weight_ih_l0": weights[prefix + "input"].T[order], "bias_ih_l0": bias[order]}
        parameters |= {"weight_hh_l0": weights[prefix + "recurrent"].T[order], "bias_hh_l0": 0 * bias}
        return torch.func.functional_call(torch.nn.LSTM(x.shape[1], settings.width).double(), parameters, x)[0]

    x = torch.tensor(np.pad(features, ((0, scorer.delay), (0, 0)), "edge"), dtype=torch.float64)
    for depth in range(settings.layers):
        dilation = 1 + depth // 2
        bypass = x
        bias = weights[f"{depth}.bias"]
        if settings.name == "dnn":
            y = (x @ weights[f"{depth}.weights"] + bias).relu()
            bypass = 0
        elif settings.name == "tdnn":
            padded = functional.pad(x.T, (2 * dilation, 0))
            kernel = weights[f"{depth}.weights"].permute(2, 1, 0)
            y = functional.conv1d(padded, kernel, bias, dilation=dilation).T.relu()
            bypass = padded.T[dilation:-dilation]
        elif settings.name == "lstm":
            y = lstm(x, f"{depth}.") + bias
        else:
            y = torch.cat([lstm(x, f"{depth}."), lstm(x.flip(0), f"{depth}.reverse_").flip(0)], 1) + bias
        x = functional.layer_norm(y, y.shape[1:]) + (bypass if depth else 0)
    return (x @ weights[f"{settings.layers}.weights"] + weights[f"{settings.layers}.bias"])[scorer.delay :]


@pytest.mark.parametrize("name", NAMES)
def test_float32_matches_torch_in_float64(torch, name):
    scorer = network(name, np.float32)
    batch = utterances(np.float32, dropout=False)
    loss, gradient = step(scorer, batch)
    weights = {key: torch.tensor(each.value).double().requires_grad_() for key, each in scorer.parameters.items()}
    expected = sum(in_torch(torch, scorer, weights, each.inputs).sin().sum() ** 2 / 2 for each in batch)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    flat = np.concatenate([weight.grad.numpy().ravel() for weight in weights.values()])
    np.testing.assert_allclose(gradient, flat, atol=1e-4 * np.abs(flat).max())


def test_dropout_drops_its_share_and_keeps_the_mean():
    scorer = Network(ScorerSettings("dnn", 1, 400, "linear", layer_norm=False, dropout=0.25), 1, 400)
    scorer.parameters["0.bias"].value[:] = 1
    scorer.parameters["1.weights"].value[:] = np.eye(400)
    batch = [Utterance("u", np.zeros((300, 1), np.float32), noise_key=key) for key in (7, 99999)]
    first, second = Window(scorer, batch, 2, 64).forward(record=False)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.02
