"""One training step of a scorer: forward, backward and Adam, from a given gradient of the scores."""

import statistics

import numpy as np

from benchmarks.harness import Row, agreement, in_turn, library, low_precision, timed
from seqtrain import Derivative
from seqtrain.engines.numba_optimiser import NumbaOptimiser
from seqtrain.engines.settings import OptimiserSettings
from seqtrain.engines.window import Utterance, Window
from seqtrain.scorers.network import Network
from seqtrain.scorers.precision import tile_for
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.training.defaults import tdnn_for

UTTERANCES = 32
FRAMES = 150
INPUTS = 120
OUTPUTS = 208
NETWORKS = {
    "TDNN 5 x 512": ScorerSettings("tdnn", 5, 512, dropout=0.0),
    "LSTM 3 x 256": ScorerSettings("lstm", 3, 256, dropout=0.0),
    "BLSTM 3 x 256": ScorerSettings("blstm", 3, 256, dropout=0.0),
}


def torch_layers(scorer):
    """The same network in PyTorch's own layers: (module, bias after it) for each, on [S, T, D]."""
    torch = library("torch")
    settings = scorer.settings
    weights = {name: torch.tensor(parameter.value) for name, parameter in scorer.parameters.items()}
    write, keep, show, candidate = np.split(np.arange(4 * settings.width), 4)
    order = np.r_[write, keep, candidate, show]
    layers = torch.nn.ModuleList()
    for depth in range(settings.layers):
        if settings.name == "tdnn":
            taps = weights[f"{depth}.weights"]
            layer = torch.nn.Linear(3 * taps.shape[1], settings.width)
            layer.load_state_dict({"weight": taps.flatten(0, 1).T, "bias": weights[f"{depth}.bias"]})
        else:
            both = settings.name == "blstm"
            state = {}
            layer = torch.nn.LSTM(len(weights[f"{depth}.input"]), settings.width, bidirectional=both)
            for prefix, suffix in [(f"{depth}.", ""), (f"{depth}.reverse_", "_reverse")][: 1 + both]:
                state["weight_ih_l0" + suffix] = weights[prefix + "input"].T[order]
                state["weight_hh_l0" + suffix] = weights[prefix + "recurrent"].T[order]
                state["bias_ih_l0" + suffix] = weights[prefix + "gate_bias"][order]
                state["bias_hh_l0" + suffix] = torch.tensor(np.isin(np.arange(len(order)), keep))
            layer.load_state_dict(state)
            layer.shift = torch.nn.Parameter(weights[f"{depth}.bias"])
        layers.append(layer)
    last = weights[f"{settings.layers}.weights"]
    layers.append(torch.nn.Linear(*last.shape))
    layers[-1].load_state_dict({"weight": last.T, "bias": weights[f"{settings.layers}.bias"]})
    return layers


def torch_step(scorer, inputs, gradients, autocast=False):
    """On a padded batch, PyTorch's fastest way. A BLSTM then reads the padding, which only helps its time."""
    torch = library("torch")
    functional = torch.nn.functional
    layers = torch_layers(scorer)
    delay = scorer.delay
    optimiser = torch.optim.AdamW(layers.parameters(), 1e-6, fused=True)
    padded = torch.tensor(np.stack([np.pad(x, ((0, FRAMES + delay - len(x)), (0, 0)), "edge") for x in inputs], 1))
    d_scores = torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in gradients])

    @torch.autocast("cpu", enabled=autocast)
    def forward():
        x = padded
        for depth, (layer, hidden) in enumerate(zip(layers, scorer.settings.hidden_layers(), strict=False)):
            if scorer.settings.name == "tdnn":  # faster than Conv1d, which would need transposes around LayerNorm
                d = hidden.dilation
                wide = functional.pad(x, (0, 0, 0, 0, 2 * d, 0))
                y = layer(torch.cat([wide[: -2 * d], wide[d:-d], x], 2)).relu()
                bypass = wide[d:-d]
            else:
                y = layer(x)[0] + layer.shift
                bypass = x
            x = functional.layer_norm(y, y.shape[2:])
            x = x + bypass if depth else x
        return layers[-1](x)[delay:].float()

    def step():
        scores = forward()
        optimiser.zero_grad()
        scores.backward(d_scores)
        optimiser.step()
        return scores.detach().numpy()[:, 0]

    return step


def our_step(scorer, inputs, gradients):
    optimiser = NumbaOptimiser(OptimiserSettings(learning_rate=1e-6), scorer.weights)
    utterances = [Utterance(str(i), x) for i, x in enumerate(inputs)]

    def step():
        window = Window(scorer, utterances, UTTERANCES, 1000)
        scores = window.forward(record=True)
        window.take_derivatives([Derivative(0.0, each) for each in gradients])
        scorer.gradient[:] = 0
        window.backward()
        optimiser.update(scorer.gradient, sum(map(len, inputs)), 0.5)
        return scores[0]

    return step


def sgemm_peak():
    """In floating-point operations a second: the best of several large products."""
    a = np.ones((2048, 2048), np.float32)
    out = np.empty((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timed(lambda: np.matmul(a, a, out=out))() for _ in range(5))


def direct_operations(scorer):
    """Of the plain matrix products on the padded batch: forward, to the weights, and past layer 0 to the input."""
    matrices = {name: each.value.size for name, each in scorer.parameters.items() if each.value.ndim > 1}
    unread = sum(size for name, size in matrices.items() if name.startswith("0.") and "recurrent" not in name)
    return 2 * (3 * sum(matrices.values()) - unread) * UTTERANCES * (FRAMES + scorer.delay)


def beside_torch(work):
    rng = np.random.default_rng(0)
    lengths = [FRAMES, *rng.integers(int(0.85 * FRAMES), FRAMES, UTTERANCES - 1)]  # as in a window of like lengths
    inputs = [rng.standard_normal((length, INPUTS), np.float32) for length in lengths]
    gradients = [rng.standard_normal((length, OUTPUTS), np.float32) for length in lengths]
    for name, settings in NETWORKS.items():
        scorer = Network(settings, INPUTS, OUTPUTS)
        scorer.randomise(0)
        theirs = torch_step(scorer, inputs, gradients)
        ours = our_step(scorer, inputs, gradients)
        agreed = agreement("scores", [ours()], [theirs()], 1e-4)
        seconds = in_turn(timed(ours), timed(theirs), 9)
        peak = sgemm_peak()
        share = direct_operations(scorer) / statistics.median(seconds[0]) / peak
        yield f"{name}: {share:.0%} of the sgemm peak of {peak / 1e9:.0f} GFLOP/s"
        yield Row(f"A training step, {name}", "PyTorch", agreed, *seconds)

        precision = low_precision()
        expected = ours()
        peers = {"PyTorch": theirs}
        if precision == "bf16":  # with no such instructions, autocast is many times slower
            peers["PyTorch with autocast"] = torch_step(scorer, inputs, gradients, autocast=True)
        fastest = min(peers, key=lambda peer, peers=peers: min(timed(peers[peer])() for _ in range(3)))
        scorer.compute_with(tile_for(precision))
        agreed = agreement("scores", [ours()], [expected], 0.1)
        seconds = in_turn(timed(ours), timed(peers[fastest]), 9)
        yield Row(f"A training step in {precision}, {name}", fastest, agreed, *seconds)


def twin_step(scorer, inputs, gradients):
    """The twin that runs on a GPU. Its convolutions are oneDNN's, with the channels last."""
    torch = library("torch")
    from seqtrain.scorers.torch_network import TorchNetwork

    twin = TorchNetwork(scorer)
    optimiser = torch.optim.AdamW(twin.parameters(), 1e-6, fused=True)
    frames = max(map(len, inputs)) + scorer.delay
    padded = torch.tensor(np.stack([np.pad(x, ((0, frames - len(x)), (0, 0)), "edge") for x in inputs]))
    d_scores = torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in gradients], batch_first=True)

    def step():
        scores = twin(padded, None)[:, scorer.delay :]
        optimiser.zero_grad()
        scores.backward(d_scores)
        optimiser.step()
        return scores.detach().numpy()[0]

    return step


def default_beside_torch(work):
    """The default network for five hours, on one of its windows."""
    rng = np.random.default_rng(0)
    lengths = [430, *rng.integers(400, 430, 7)]
    inputs = [rng.standard_normal((length, INPUTS), np.float32) for length in lengths]
    gradients = [rng.standard_normal((length, 330), np.float32) for length in lengths]
    scorer = Network(ScorerSettings(**tdnn_for(5, 40)["scorer"]), INPUTS, 330)
    scorer.randomise(0)
    theirs = twin_step(scorer, inputs, gradients)
    ours = our_step(scorer, inputs, gradients)
    agreed = agreement("scores", [ours()], [theirs()], 1e-4)
    yield Row("A training step, the default network", "PyTorch", agreed, *in_turn(timed(ours), timed(theirs), 9))
