"""The scorers, and the window step that drives them."""

import numpy as np
import pytest

from seqtrain import Derivative, Skip
from seqtrain.engines.optimisers import Optimiser, OptimiserSettings
from seqtrain.engines.window import Utterance, Window
from seqtrain.scorers.network import Network, ScorerSettings
from seqtrain.streams.buffer import DerivativeBuffer, NotReady
from seqtrain.streams.layout import lay_out
from seqtrain.streams.plan import plan_epoch

NAMES = ["dnn", "tdnn", "lstm", "blstm"]
INPUTS, OUTPUTS, LENGTHS = 5, 3, [23, 1, 9, 40, 16, 2]


def network(name, dtype=np.float64, **settings):
    scorer = Network(ScorerSettings(name, **{"layers": 3, "width": 19, "dropout": 0.2, **settings}), INPUTS, OUTPUTS)
    scorer.randomise(0)
    return Network(scorer.settings, INPUTS, OUTPUTS, scorer.weights.astype(dtype))


def utterances(dtype=np.float64, dropout=True):
    rng = np.random.default_rng(1)
    features = [rng.normal(size=(length, INPUTS)).astype(dtype) for length in LENGTHS]
    return [Utterance(f"u{i}", x, noise_key=1000 * i if dropout else None) for i, x in enumerate(features)]


def whole_utterance_loss(scores):
    """Each frame's gradient depends on all the others, as a sequence criterion's does."""
    total = np.sin(scores).sum()
    return Derivative(total**2 / 2, total * np.cos(scores))


def step(scorer, batch, streams=3, chunk_frames=7):
    window = Window(scorer, batch, streams, chunk_frames)
    results = [whole_utterance_loss(x) for x in window.forward(record=True)]
    window.take_derivatives(results)
    scorer.gradient[:] = 0
    window.backward()
    return sum(result.loss for result in results), scorer.gradient.copy()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "settings", [{}, {"activation": ("sigmoid", "tanh", "linear"), "layer_norm": False, "width": (4, 6, 6)}]
)
def test_gradient_of_every_parameter_matches_finite_differences(name, settings):
    scorer, batch, rng = network(name, **settings), utterances(), np.random.default_rng(2)
    step(scorer, batch)
    gradients = {key: parameter.grad.copy() for key, parameter in scorer.parameters.items()}
    for key, parameter in scorer.parameters.items():
        direction, losses = 1e-7 * rng.normal(size=parameter.shape), []
        for move in (direction, -2 * direction):
            parameter.value += move
            losses.append(step(scorer, batch)[0])
        parameter.value += direction
        assert (losses[0] - losses[1]) / 2 == pytest.approx(np.vdot(gradients[key], direction), rel=1e-4), key


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_gradient_does_not_depend_on_streams_or_chunk_frames(name, dtype, tolerance):
    scorer, batch = network(name, dtype), utterances(dtype)
    alone = [step(scorer, [utterance], 1, 1000) for utterance in batch]
    loss, gradient = (sum(part) for part in zip(*alone, strict=True))
    for streams, chunk_frames in (1, 1), (1, 16), (2, 3), (4, 10), (6, 1000), (50, 8):
        found = step(scorer, batch, streams, chunk_frames)
        assert found[0] == pytest.approx(loss, rel=tolerance)
        np.testing.assert_allclose(found[1], gradient, atol=tolerance * np.abs(gradient).max())


def in_torch(torch, scorer, weights, features):
    functional, settings = torch.nn.functional, scorer.settings

    def lstm(x, prefix):
        write, keep, show, candidate = np.split(np.arange(4 * settings.width), 4)
        order = np.r_[write, keep, candidate, show]
        bias = weights[prefix + "gate_bias"] + torch.tensor(np.isin(np.arange(len(order)), keep))
        parameters = {"weight_ih_l0": weights[prefix + "input"].T[order], "bias_ih_l0": bias[order]}
        parameters |= {"weight_hh_l0": weights[prefix + "recurrent"].T[order], "bias_hh_l0": 0 * bias}
        return torch.func.functional_call(torch.nn.LSTM(x.shape[1], settings.width).double(), parameters, x)[0]

    x = torch.tensor(np.pad(features, ((0, scorer.delay), (0, 0)), "edge"), dtype=torch.float64)
    for depth, dilation in enumerate(settings.by_layer("dilation")):
        bypass, bias = x, weights[f"{depth}.bias"]
        if settings.name == "dnn":
            y, bypass = (x @ weights[f"{depth}.weights"] + bias).relu(), 0
        elif settings.name == "tdnn":
            padded, kernel = functional.pad(x.T, (2 * dilation, 0)), weights[f"{depth}.weights"].permute(2, 1, 0)
            y, bypass = (
                functional.conv1d(padded, kernel, bias, dilation=dilation).T.relu(),
                padded.T[dilation:-dilation],
            )
        elif settings.name == "lstm":
            y = lstm(x, f"{depth}.") + bias
        else:
            y = torch.cat([lstm(x, f"{depth}."), lstm(x.flip(0), f"{depth}.reverse_").flip(0)], 1) + bias
        x = functional.layer_norm(y, y.shape[1:]) + (bypass if depth else 0)
    return (x @ weights[f"{settings.layers}.weights"] + weights[f"{settings.layers}.bias"])[scorer.delay :]


@pytest.mark.parametrize("name", NAMES)
def test_float32_matches_torch_in_float64(torch, name):
    scorer, batch = network(name, np.float32), utterances(np.float32, dropout=False)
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


def test_chunk_updates_cut_the_gradient_between_chunks_only():
    scorer, batch = network("lstm"), utterances()
    _, exact = step(scorer, batch)
    for chunk_frames, is_exact in (1000, True), (5, False):
        window, shares = Window(scorer, batch, 2, chunk_frames), []
        results = [whole_utterance_loss(x) for x in window.forward(record=False)]
        window.take_derivatives(results)
        scorer.gradient[:] = 0
        window.backward_by_chunk(lambda *share, shares=shares: shares.append(share))
        assert len(shares) == window.layout.num_chunks
        np.testing.assert_allclose(np.sum(shares, axis=0), [sum(each.loss for each in results), sum(LENGTHS)])
        assert np.allclose(scorer.gradient, exact) == is_exact


def test_a_skipped_utterance_leaves_the_others_gradient():
    scorer, batch = network("tdnn"), utterances()
    _, expected = step(scorer, batch[1:])
    window = Window(scorer, batch, 2, 6)
    window.take_derivatives([Skip("any"), *map(whole_utterance_loss, window.forward(record=True)[1:])])
    scorer.gradient[:] = 0
    window.backward()
    np.testing.assert_allclose(scorer.gradient, expected, atol=1e-9)


def test_streams_interleave_and_the_buffer_puts_utterances_together_again():
    features = [np.arange(start, start + length, dtype=float)[:, None] for start, length in ((10, 5), (20, 2), (30, 1))]
    layout = lay_out([5, 2, 1], max_streams=2, chunk_frames=3)
    chunks = [layout.chunk(index, features) for index in range(layout.num_chunks)]
    assert [chunk.inputs.ravel().tolist() for chunk in chunks] == [[10, 20, 11, 21, 12, 0], [13, 30, 14, 0]]
    assert [chunk.reset.tolist() for chunk in chunks] == [[True, True], [False, True]]

    buffer = DerivativeBuffer(layout, ["a", "b", "c"])
    buffer.put_scores(0, chunks[0].inputs)
    with pytest.raises(NotReady, match=r"^a: "):
        buffer.scores()
    buffer.put_scores(1, chunks[1].inputs)
    assert [x.tolist() for x in buffer.scores()] == [x.tolist() for x in features]
    buffer.put_derivative(0, 10.0, -features[0])
    buffer.put_derivative(1, 1.0, -features[1])
    assert buffer.derivatives(0).ravel().tolist() == [-10, -20, -11, -21, -12, 0]
    assert buffer.objective(0) == (7.0, 5)
    with pytest.raises(NotReady, match=r"^c: its derivatives are not ready"):
        buffer.derivatives(1)


def test_a_plan_has_each_utterance_once_and_depends_on_seed_and_epoch_alone():
    lengths = [5000, *np.random.default_rng(0).integers(10, 400, 200).tolist()]
    plan = plan_epoch(lengths, 8, 1500, seed=1, epoch=2)
    assert sorted(i for window in plan for i in window) == list(range(201))
    assert all(window == [0] or (len(window) <= 8 and sum(lengths[i] for i in window) <= 1500) for window in plan)
    assert plan == plan_epoch(lengths, 8, 1500, 1, 2) != plan_epoch(lengths, 8, 1500, 1, 3)


@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_optimisers_match_torch(torch, name):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=50).astype(np.float32)
    theirs = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
    settings = OptimiserSettings(name, 0.05, weight_decay=0.1 * (name == "adam"), clip=1.5, warmup=0.0, decay="none")
    ours = Optimiser(settings, weights)
    peer = (
        torch.optim.AdamW([theirs], 0.05, (0.9, 0.99), weight_decay=0.1)
        if name == "adam"
        else torch.optim.SGD([theirs], 0.05, 0.9)
    )
    for size in (1, 5, 0.1, 9, 1):
        gradient = rng.normal(0, size, 50).astype(np.float32)
        assert not ours.update(gradient * np.float32("nan"), 10, 0.5)
        assert ours.update(gradient, 10, 0.5)
        theirs.grad = torch.tensor(gradient / 10, dtype=torch.float64)
        torch.nn.utils.clip_grad_norm_([theirs], 1.5)
        peer.step()
    np.testing.assert_allclose(weights, theirs.detach(), atol=1e-5)


@pytest.mark.parametrize(("decay", "rate"), [("cosine", 1.7364), ("linear", 1.55), ("none", 2)])
def test_the_rate_warms_up_and_decays(decay, rate):
    settings = OptimiserSettings(learning_rate=2, warmup=0.2, decay=decay, final_share=0.1)
    expected = [1, 2, rate, 2 if decay == "none" else 0.2]
    assert [settings.rate_at(progress) for progress in (0.1, 0.2, 0.4, 1)] == pytest.approx(expected, abs=1e-4)
