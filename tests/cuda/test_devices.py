"""One set of criterion tests for the CPU, a GPU, and the CUDA simulator, which test_without_a_gpu.py starts."""

import math
from pathlib import Path

import numpy as np
import pytest

from seqtrain import Derivative
from seqtrain.graphs.chain import initial_distribution
from seqtrain.kaldi.fsts import FST, from_graph
from seqtrain.kaldi.writing import write_object, write_table
from seqtrain.model.model_file import load_model
from seqtrain.runtime.device import IS_SIMULATED
from tests.helpers.graphs import all_paths, leaky_reference, random_graph, summed
from tests.helpers.processes import succeed, torchrun
from tests.helpers.runs import start_for
from tests.helpers.synthetic import PDFS, SUPERVISION, assert_same, floats, matrices, write_corpus
from tests.helpers.transducers import defined_loss

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


losses = pytest.importorskip("seqtrain.torch")


@pytest.fixture(params=["simulator"] if IS_SIMULATED else ["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda" if request.param == "cuda" else "cpu"


only_on_a_gpu = pytest.mark.parametrize("device", ["simulator" if IS_SIMULATED else "cuda"], indirect=True)


def leaves(arrays, device):
    return [torch.tensor(np.float32(each), device=device, requires_grad=True) for each in arrays]


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found.detach().cpu().double(), expected, rtol=1e-6, atol=tolerance)


def exact_ctc(x, labels, blank=0):
    x = x.detach().cpu().double().requires_grad_()
    targets = torch.tensor(labels, dtype=torch.long)
    loss = torch.nn.functional.ctc_loss(x.log_softmax(1), targets, (len(x),), (len(labels),), blank, "sum")
    return loss.item(), torch.autograd.grad(loss, x)[0]


@pytest.mark.parametrize(("scale", "blank"), [(1, 0), (1000, 4)])
def test_ctc_matches_float64_and_respects_the_incoming_gradient(device, scale, blank):
    rng = np.random.default_rng(0)
    labels = [[1, 1, 3, 2], [], [2], [3, 3]]
    logits = leaves([scale * rng.standard_normal((frames, 5)) for frames in (9, 2, 1, 3)], device)
    found = losses.ctc_loss(logits, labels, blank)
    weights = torch.tensor([1, 0.5, -2, 0], device=device)
    for _ in range(2):
        grads = torch.autograd.grad(found @ weights, logits, retain_graph=True)
        for x, y, loss, grad, weight in zip(logits, labels, found, grads, weights.cpu(), strict=True):
            expected = exact_ctc(x, y, blank)
            assert_close(loss, expected[0])
            assert_close(grad, weight * expected[1])


def test_ctc_on_a_long_peaky_utterance(device):
    frames = 40 if IS_SIMULATED else 10_000
    rng = np.random.default_rng(0)
    (x,) = leaves([300 * rng.standard_normal((frames, 4))], device)
    labels = rng.integers(1, 4, frames // 8).tolist()
    (loss := losses.ctc_loss([x], [labels])).backward()
    assert_close(loss[0], (expected := exact_ctc(x, labels))[0])
    assert_close(x.grad, expected[1])


def test_ctc_with_no_path_no_frames_or_bad_input(device):
    logits = leaves(
        [np.zeros((2, 3)), np.zeros((0, 3)), np.zeros((0, 3)), [[0, -np.inf, 0]], [[0, -np.inf, 0]]], device
    )
    (found := losses.ctc_loss(logits, [[1, 1], [], [1], [1], [2]])).sum().backward()
    assert found.tolist() == pytest.approx([math.inf, 0, math.inf, math.inf, math.log(2)])
    assert not logits[0].grad.any() and not logits[3].grad.any()
    assert_close(logits[4].grad, [[0.5, 0, -0.5]])
    for x, labels, saying in ([[0, 0]], [2], "label 2"), ([[0, 0]], [0], "is blank"), ([[0, np.nan]], [1], "NaN"):
        with pytest.raises(ValueError, match=saying):
            losses.ctc_loss(leaves([x], device), [labels])


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_the_module_replaces_pytorchs(device, reduction):
    torch.manual_seed(0)
    x = torch.randn(5, 3, 4, dtype=torch.float64)
    targets = torch.tensor([[1, 2, 2], [3, 0, 0], [1, 1, 1]])
    for scores, *arguments in (
        (x, targets, (5, 3, 4), (3, 0, 3)),
        (x, torch.tensor([1, 2, 2, 3]).int(), torch.tensor([5, 2, 1]), torch.tensor([3, 1, 0])),
        (x[:, 0], targets[0], torch.tensor(5), torch.tensor(3)),
    ):
        theirs = scores.clone().requires_grad_()
        (ours,) = leaves([scores], device)
        expected = torch.nn.CTCLoss(0, reduction, True)(theirs.log_softmax(-1), *arguments)
        found = losses.CTCLoss(0, reduction, True)(ours, *arguments)
        assert found.shape == expected.shape
        weights = torch.rand(expected.shape)
        expected.backward(weights.double())
        found.backward(weights.to(device))
        assert_close(found, expected.detach())
        assert_close(ours.grad, theirs.grad)
    (bad,) = leaves([x * math.nan], device)
    (found := losses.CTCLoss()(bad, targets, (1, 1, 1), (1, 1, 1))).backward()
    assert found.isnan() and bad.grad[0].isnan().all()
    with pytest.raises(ValueError, match="lengths"):
        losses.CTCLoss()(x.to(device), targets, (6, 1, 1), (1, 1, 1))


def test_autocast(device):
    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 4).to(device)
    x = torch.randn(6, 3, device=device)
    with torch.autocast(device, torch.bfloat16):
        scores = layer(x)
        found = (
            losses.ctc_loss([scores], [[1, 2]])[0],
            losses.CTCLoss(reduction="sum")(scores, torch.tensor([1, 2]), (6,), (2,)),
        )
    assert scores.dtype == torch.bfloat16
    for loss in found:
        assert loss.dtype == torch.float32
        assert_close(loss, (expected := exact_ctc(scores, [1, 2]))[0])
        assert_close(torch.autograd.grad(loss, scores)[0], expected[1], 1e-2)


@pytest.mark.parametrize(("seed", "scale", "leak"), [(0, 1, 0.1), (1, 20, 1e-5), (3, 3, 0.0)])
def test_lfmmi_matches_the_enumeration_of_paths_and_dense_matrices(device, here, seed, scale, leak):
    rng = np.random.default_rng(seed)
    denominator = random_graph(rng, 5, 4, 25)
    numerators = {key: random_graph(rng, 3, 4, 7) for key in "abc"}
    write_object("den", FST, from_graph(denominator))
    with write_table(here / "num", FST) as write:
        for key, graph in numerators.items():
            write(key, from_graph(graph))
    scores = leaves([scale * rng.standard_normal((frames, 4)) for frames in (4, 2, 5)], device)
    loss = losses.CriterionLoss(
        "lfmmi", num_outputs=4, den_graph="den", num_graphs="num", leaky_hmm=leak, output_l2=0.01
    )
    (found := loss(scores, list(numerators))).sum().backward()
    assert not loss.skipped
    for graph, x, total in zip(numerators.values(), scores, found, strict=True):
        host = x.detach().cpu().numpy()
        paths = [(labels, score + graph.final[last]) for labels, score, last in all_paths(graph, graph.start, len(x))]
        num = summed(paths, host)
        den = leaky_reference(denominator, initial_distribution(denominator), leak, host)
        assert_close(total, den[0] - num[0] + 0.005 * (host**2).sum(), 1e-4)
        assert_close(x.grad, den[1] - num[1] + 0.01 * host, 2e-5)


@pytest.mark.parametrize("name", SUPERVISION)
def test_every_criterion_gives_what_derivs_gives(run, corpus, device, name):
    run("derivs", "ark:scores.ark", "ark:grads", *SUPERVISION[name], "--losses", "ark:losses")
    flags = SUPERVISION[name]
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    options |= {"boost": 0.1} if "boost" in options else {}
    loss = losses.CriterionLoss(options.pop("criterion"), num_outputs=PDFS, **options)
    scores = matrices("scores.ark")
    keys = sorted(scores, key=lambda key: len(scores[key]))[:3]
    lengths = [len(scores[key]) for key in keys] + [3]
    given = [torch.tensor(scores[key]) for key in keys]
    (x,) = leaves([torch.nn.utils.rnn.pad_sequence([*given, given[0]], batch_first=True)], device)
    found = loss(x, [*keys, "unknown"], lengths)
    (found * torch.arange(1, 5, device=device)).sum().backward()
    assert_close(found, [*map(floats("losses").get, keys), 0], 1e-4)
    for i, key in enumerate(keys):
        assert_close(x.grad[i, : lengths[i]], (i + 1) * matrices("grads")[key], 3e-5)
        assert not x.grad[i, lengths[i] :].any()
    assert list(loss.skipped) == ["unknown"] and not x.grad[3].any()


class Squares:
    def prepare(self, key, num_frames):
        return float(key)

    def compute(self, scores, supervisions):
        assert all(isinstance(x, np.ndarray) for x in scores)
        return [Derivative(((x - aim) ** 2).sum(), 2 * (x - aim)) for x, aim in zip(scores, supervisions, strict=True)]


@pytest.mark.parametrize("criterion", [Squares(), "tests.cuda.test_devices:Squares"])
def test_a_plug_in_becomes_differentiable(device, criterion):
    scores = leaves([[[1, 2]], [[0, 0], [3, 0]], [[np.inf, 0]]], device)
    (found := losses.CriterionLoss(criterion, num_outputs=2)(scores, ["1", "2", "0"])).sum().backward()
    assert found[:2].tolist() == [1, 13] and found[2].isnan() and scores[2].grad.isnan().all()
    assert scores[1].grad.tolist() == [[-4, -4], [2, -4]]


@only_on_a_gpu
def test_top_n_mistakes_and_repeated_elements(device):
    """The CPU's counterparts are tested through `evaluate`, and in criteria/test_lattice.py."""
    from seqtrain.cuda.elements import Elements
    from seqtrain.cuda.softmax import cross_entropy

    x = torch.tensor([[1.0, 5, 3, 3, 0], [900, 0, -900, 1, 2], [0, 0, 0, 0, 0]], device=device)
    targets = np.array([2, 4, 1])
    expected = torch.nn.functional.cross_entropy(x.cpu().double(), torch.tensor(targets), reduction="none")
    assert_close(cross_entropy(x, targets).nll, expected)
    mistakes = [cross_entropy(x, targets, top).is_mistake.tolist() for top in (2, 3, 5)]
    assert mistakes == [[True, False, True], [False, False, True], [False] * 3]
    elements = Elements(np.array([(0, 1), (1, 2), (0, 1), (2, 4)]), x)
    elements.add(total := torch.zeros_like(x), elements.lookup(x), -2.0)
    assert total[[0, 1], [1, 2]].tolist() == [-20, 1800] and total.count_nonzero() == 2
    with pytest.raises(IndexError):
        Elements(np.array([(3, 0)]), x)
    with pytest.raises(ValueError, match="a target in"):
        cross_entropy(x, targets + 1)


@only_on_a_gpu
@pytest.mark.parametrize(
    ("name", "scorer"), [("smoothed", "tdnn"), ("ctc", "blstm"), ("lfmmi", "tests.helpers.modules:normed")]
)
def test_training_and_scoring_on_the_device_match_the_cpu(run, here, device, name, scorer):
    write_corpus(here, utterances=3)
    built_in = "" if ":" in scorer else "scorer = { layers = 2, width = 6, dropout = 0.0 }\n"
    Path("tiny.toml").write_text(f"{built_in}optimiser.name = 'sgd'\ntraining = {{ epochs = 1, valid_share = 0.0 }}")
    on_device = "--device", "cuda"
    for folder, flags in ("plain", ()), ("exp", on_device):
        run(
            "train",
            "data",
            folder,
            "--config",
            "tiny.toml",
            *SUPERVISION[name],
            *start_for(name, "tiny.toml"),
            "--scorer",
            scorer,
            *("--learning-rate", 1, "--precision", "float32"),
            *flags,
        )
        run("forward", "plain", "data", f"ark:{folder}.ark", "--scorer", scorer, *flags)
    np.testing.assert_allclose(*(load_model(Path(each)).scorer.weights for each in ("exp", "plain")), atol=1e-4)
    np.testing.assert_allclose(
        *(np.concatenate(list(matrices(each).values())) for each in ("exp.ark", "plain.ark")), atol=1e-3
    )


@only_on_a_gpu
@pytest.mark.parametrize("criterion", ["smbr", "mwer"])
def test_a_conformer_learns_from_its_rivals_on_the_device_as_on_the_cpu(run, here, device, criterion):
    write_corpus(here, utterances=3)
    scorer = "scorer = { name = 'conformer', layers = 1, width = 4, heads = 1, kernel = 3, dropout = 0.0 }"
    Path("tiny.toml").write_text(f"{scorer}\noptimiser.name = 'sgd'\ntraining = {{ epochs = 1, valid_share = 0.0 }}")
    run("lang", "lexicon.txt", "graph")
    run("graph", "graph", "graph", "--data", "data")
    alike = "--config", "tiny.toml", "--graph", "graph", "--learning-rate", 0.1, "--precision", "float32"
    run("train", "data", "start", "--criterion", "lfmmi", *alike)
    for folder, flags in ("plain", ()), ("exp", ("--device", "cuda")):
        run("train", "data", folder, "--init", "start", "--criterion", criterion, *alike, *flags)
    start, plain, found = (load_model(Path(each)).scorer.weights for each in ("start", "plain", "exp"))
    assert np.abs(found - plain).max() < 0.05 * np.abs(plain - start).max()


@only_on_a_gpu
def test_a_transducer_learns_on_the_device_as_on_the_cpu(run, here, device):
    write_corpus(here, utterances=1)
    tiny = "scorer = { layers = 1, width = 6, dropout = 0.0 }\ncriteria.tdt.width = 4\nfeatures.subsampling = 8"
    Path("tiny.toml").write_text(f"{tiny}\noptimiser.name = 'sgd'\ntraining = {{ epochs = 1, valid_share = 0.0 }}")
    flags = "--config", "tiny.toml", "--criterion", "tdt", *SUPERVISION["ctc"][2:], "--precision", "float32"
    for folder, more in ("start", (1e-9,)), ("plain", (1,)), ("exp", (1, "--device", "cuda")):
        run("train", "data", folder, *flags, "--learning-rate", *more)
    start, plain, found = (load_model(Path(each)).scorer.arrays for each in ("start", "plain", "exp"))
    for name, values in plain.items():
        assert np.abs(found[name] - values).max() < 0.05 * np.abs(values - start[name]).max()


def moved_alike(start, plain, found, tolerance):
    """Say whether two runs took the same step from one start."""
    start, plain, found = (load_model(Path(each)).scorer.weights for each in (start, plain, found))
    return np.linalg.norm(found - plain) < tolerance * np.linalg.norm(plain - start)


@only_on_a_gpu
def test_adam_bf16_and_two_ranks_learn_on_the_device_as_on_the_cpu(run, here, device):
    """With two GPUs, the ranks sum their gradients by NCCL."""
    write_corpus(here, utterances=2)
    tiny = "scorer = { name = 'lstm', layers = 1, width = 6, dropout = 0.0 }\nmasking = { time_share = 0.0, bands = 0 }"
    Path("tiny.toml").write_text(f"{tiny}\ntraining = {{ epochs = 2, valid_share = 0.0 }}")
    flags = "--config", "tiny.toml", *SUPERVISION["ce"], "--precision"
    run("train", "data", "start", *flags, "float32", "--learning-rate", 1e-9)
    run("train", "data", "plain", *flags, "float32")
    run("train", "data", "narrow", *flags, "bf16", "--device", "cuda")
    succeed("train", "data", "ranks", *flags, "float32", "--device", "cuda", launcher=torchrun(2))
    assert moved_alike("start", "plain", "ranks", 0.05) and moved_alike("start", "plain", "narrow", 0.5)


@only_on_a_gpu
def test_an_imported_model_scores_and_learns_on_the_device_as_on_the_cpu(run, here, device):
    pytest.importorskip("soundfile", reason="soundfile is not installed")
    from tests.helpers.pretrained import save_tiny
    from tests.helpers.tones import write_data

    write_data("data", 1)
    dropouts = "hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout", "layerdrop"
    save_tiny("start", **dict.fromkeys(dropouts, 0.0))
    Path("tiny.toml").write_text("optimiser.name = 'sgd'\ntraining = { epochs = 1, valid_share = 0.0 }")
    flags = "--init", "start", "--criterion", "ctc", "--config", "tiny.toml", "--learning-rate", 0.1
    for folder, where in ("plain", "cpu"), ("exp", "cuda"):
        run("train", "data", folder, *flags, "--precision", "float32", "--device", where)
        run("forward", "start", "data", f"ark:{folder}.ark", "--device", where)
    assert_same(matrices("exp.ark"), matrices("plain.ark"), 1e-3)
    assert moved_alike("start", "plain", "exp", 0.05)


TARGETS = [[1, 1, 3, 2], [], [2], [3, 3, 1]]
FRAMES = [6, 3, 2, 5]


def padded_targets(device):
    return torch.tensor([each + [99] * (4 - len(each)) for each in TARGETS], device=device)


def defined_losses(logits, blank, durations, sigma=0.0):
    pairs = zip(logits, FRAMES, TARGETS, strict=True)
    return torch.stack([defined_loss(x[:frames], labels, blank, durations, sigma) for x, frames, labels in pairs])


@pytest.mark.parametrize(
    ("durations", "scale", "blank", "columns"),
    [((), 1, 0, 5), ((), 100, 18, 19), ((0, 1, 2, 4), 100, 0, 5), ((1, 2), 1, 18, 19)],
)
def test_transducer_losses_match_their_definitions(device, durations, scale, blank, columns):
    (logits,) = leaves([scale * np.random.default_rng(0).standard_normal((4, 6, 5, columns + len(durations)))], device)
    exact = logits.detach().cpu().double().requires_grad_()
    with torch.no_grad():
        logits[1, 3:] = logits[2, :, 2:] = math.nan  # padding is never read
    lengths = torch.tensor(FRAMES), torch.tensor([len(each) for each in TARGETS])
    if durations:
        parts = logits[..., :columns], logits[..., columns:]
        found = losses.tdt_loss(*parts, padded_targets(device), *lengths, blank, durations, 0.05, "none")
    else:
        found = losses.rnnt_loss(logits, padded_targets(device), *lengths, blank, reduction="none")
    expected = defined_losses(exact, blank, durations, 0.05 if durations else 0)
    weights = torch.tensor([1, 0.5, -2, 1])
    (found.cpu() @ weights).backward()
    (expected @ weights.double()).backward()
    assert_close(found, expected.detach())
    assert_close(logits.grad, exact.grad)


@pytest.mark.parametrize(("durations", "activation"), [((), "tanh"), ((0, 1, 3), "relu")])
def test_the_tiled_joint_matches_the_whole_one(device, durations, activation, monkeypatch):
    monkeypatch.setattr("seqtrain.transducer.tiles._ROWS_ON_A_CPU", 7)
    monkeypatch.setattr("seqtrain.transducer.tiles._LOGITS_ON_A_GPU", 70)
    rng = np.random.default_rng(1)
    head = torch.nn.Linear(8, 5 + len(durations), device=device)
    inputs = [*leaves([2 * rng.standard_normal((4, length, 8)) for length in (6, 5)], device), *head.parameters()]
    counts = [len(each) for each in TARGETS]
    options = {"blank": 0, "durations": durations, "activation": activation, "reduction": "sum"}
    found = losses.joint_loss(*inputs[:2], head, padded_targets(device), FRAMES, counts, **options)
    encoded, predicted, weights, bias = exact = [each.detach().cpu().double().requires_grad_() for each in inputs]
    hidden = getattr(torch, activation)(encoded[:, :, None] + predicted[:, None])
    expected = defined_losses(hidden @ weights.T + bias, 0, durations).sum()
    assert_close(found, expected.detach(), 1e-4)
    for grad, wanted in zip(torch.autograd.grad(found, inputs), torch.autograd.grad(expected, exact), strict=True):
        assert_close(grad, wanted, 3e-3)


def test_a_transducer_with_no_alignment_or_with_nan_spoils_only_its_own_utterance(device):
    tokens, timings = leaves([np.zeros((3, 3, 3, 4)), np.zeros((3, 3, 3, 1))], device)
    with torch.no_grad():
        tokens[2, 0, 0, 3] = math.nan
    found = losses.tdt_loss(
        tokens, timings, torch.ones(3, 2, dtype=int), [3, 2, 3], [2, 2, 2], 0, [1], reduction="none"
    )
    found.sum().backward()
    assert found[0].item() == pytest.approx(3 * math.log(4)) and found[1] == math.inf and found[2].isnan()
    assert tokens.grad[0].isfinite().all() and not tokens.grad[1].any() and tokens.grad[2].isnan().any()
