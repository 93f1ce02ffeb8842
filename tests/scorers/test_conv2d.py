"""The convolution over time and frequency."""

import numpy as np
import pytest

from seqtrain.engines.window import Utterance, Window
from seqtrain.scorers.network import Network
from seqtrain.scorers.precision import tile_for
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.util.errors import InputError
from tests.helpers.networks import step

SHAPES = [(40, 3, (24, 32, 48)), (23, 1, (5, 17)), (1, 2, (3, 3)), (6, 9, (16,))]  # bands, and channels in and out


def made(bands, inputs, channels):
    scorer = Network(ScorerSettings("tdnn", 0, dropout=0.0, channels=channels, bands=bands), bands * inputs, 4)
    scorer.randomise(0)
    rng = np.random.default_rng(1)
    return scorer, [Utterance(str(n), rng.standard_normal((n, bands * inputs), np.float32)) for n in (31, 1, 12)]


@pytest.mark.parametrize(("bands", "inputs", "channels"), SHAPES)
def test_loss_and_gradient_match_pytorchs_convolution_in_float64(torch, bands, inputs, channels):
    scorer, batch = made(bands, inputs, channels)
    loss, gradient = step(scorer, batch)
    weights = {name: torch.tensor(values).double().requires_grad_() for name, values in scorer.arrays.items()}

    def scores(features):
        x = torch.tensor(np.pad(features, ((0, scorer.delay), (0, 0)), "edge")).double()
        image = x.view(len(x), inputs, bands).transpose(0, 1)
        for depth, width in enumerate(channels):
            kernel = weights[f"{depth}.weights"].view(3, 3, -1, width).permute(3, 2, 0, 1)
            image = torch.conv2d(torch.nn.functional.pad(image, (1, 1, 2, 0)), kernel, stride=(1, 2 if depth else 1))
            image = (image + weights[f"{depth}.bias"].view(-1, width).T[:, None]).relu()
        x = image.permute(1, 2, 0).flatten(1)
        last = len(channels)
        return (torch.layer_norm(x, x.shape[1:]) @ weights[f"{last}.weights"] + weights[f"{last}.bias"])[last:]

    expected = sum(scores(each.inputs).sin().sum() ** 2 / 2 for each in batch)
    expected.backward()
    flat = np.concatenate([weight.grad.numpy().ravel() for weight in weights.values()])
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    np.testing.assert_allclose(gradient, flat, atol=1e-4 * np.abs(flat).max())


@pytest.mark.parametrize(("precision", "tolerance"), [("int16", 0.02), ("bf16", 0.2)])
def test_a_low_precision_rounds_the_gradient_a_little(monkeypatch, precision, tolerance):
    if not tile_for(precision):
        monkeypatch.setenv("SEQTRAIN_EMULATE_PRECISION", "1")
    if not tile_for(precision):
        pytest.skip(f"this CPU has no {precision}")
    scorer, batch = made(*SHAPES[0])
    _, exact = step(scorer, batch)
    scorer.compute_with(tile_for(precision))
    _, rounded = step(scorer, batch)
    assert 0 < np.linalg.norm(rounded - exact) < tolerance * np.linalg.norm(exact)


def test_chunks_and_streams_do_not_change_the_scores():
    scorer, batch = made(*SHAPES[1])
    cut, whole = (Window(scorer, batch, *layout).forward(record=False) for layout in [(2, 5), (3, 100)])
    np.testing.assert_allclose(np.concatenate(cut), np.concatenate(whole), atol=1e-5)


def test_frames_that_are_not_whole_bands_are_refused():
    with pytest.raises(InputError, match="over 40 bands cannot take frames of 39"):
        Network(ScorerSettings(channels=(8,)), 39, 4)
