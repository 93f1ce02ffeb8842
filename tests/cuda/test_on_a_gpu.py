"""What needs a real GPU: sizes that fill warps and blocks, streams, NCCL, its memory, and whole commands."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import seqtrain
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.model.model_file import load_model
from tests.helpers.graphs import random_graph
from tests.helpers.paths import ROOT
from tests.helpers.processes import python
from tests.helpers.runs import table, training
from tests.helpers.synthetic import assert_same, matrices

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
losses = pytest.importorskip("seqtrain.torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

ON_THE_GPU = "--device", "cuda"


def scores_of(rng, frames, columns, scale=3):
    return [np.float32(scale * rng.standard_normal((each, columns))) for each in frames]


def leaf(array, device="cuda"):
    return torch.tensor(array, device=device, requires_grad=True)


@pytest.mark.parametrize(
    ("columns", "most_labels"), [(2, 15), (33, 16), (129, 512), (1031, 767), (5003, 768), (9, 2500)]
)
def test_ctc_and_cross_entropy_of_any_width_match_the_cpu(columns, most_labels):
    from seqtrain.cuda.softmax import cross_entropy

    rng = np.random.default_rng(columns)
    labels = [rng.integers(1, columns, count) for count in (most_labels, *rng.integers(0, most_labels, 4))]
    logits = scores_of(rng, [2 * len(each) + rng.integers(1, 50) for each in labels], columns)
    logits[0][:, 1] -= 1e4
    given = list(map(leaf, logits))
    (found := losses.ctc_loss(given, labels)).sum().backward()
    expected, grads = seqtrain.ctc_loss(logits, labels)
    np.testing.assert_allclose(found.tolist(), expected, 1e-6)
    for x, grad in zip(given, grads, strict=True):
        np.testing.assert_allclose(x.grad.cpu(), grad, atol=1e-5)

    exact = leaf(np.float64(logits[1]), "cpu")
    targets = rng.integers(0, columns, len(exact))
    nll = torch.nn.functional.cross_entropy(exact, torch.tensor(targets), reduction="none")
    frames = cross_entropy(given[1].detach(), targets)
    np.testing.assert_allclose(frames.nll.cpu(), nll.detach(), atol=1e-5)
    np.testing.assert_allclose(frames.grad.cpu(), torch.autograd.grad(nll.sum(), exact)[0], atol=1e-6)
    assert frames.is_mistake.tolist() == (logits[1].argmax(1) != targets).tolist()


@pytest.mark.parametrize(
    ("states", "arcs", "columns"), [(31, 400, 7), (1025, 9000, 300), (5000, 70_001, 2500)]
)  # the last is past shared memory
def test_large_graphs_match_the_cpu(states, arcs, columns):
    from seqtrain.cuda.graph_sum import graph_occupancies
    from seqtrain.cuda.leaky_sum import GpuLeakyGraph

    rng = np.random.default_rng(states)
    frames = np.array([60, 9, 33])
    scores = scores_of(rng, frames, columns)
    x = torch.tensor(np.concatenate(scores), device="cuda")
    graphs = [random_graph(rng, states, columns, arcs) for _ in frames]
    initial = np.full(states, 1 / states)
    numerators = graph_occupancies(x, frames, graphs), map(graph_occupancy, graphs, scores)
    denominators = (
        GpuLeakyGraph(x, graphs[0], initial, 0.1).occupancies(x, frames),
        LeakyGraph(graphs[0], initial, 0.1).occupancies(scores),
    )
    for (totals, occupancy), on_the_cpu in numerators, denominators:
        expected_totals, expected = zip(*on_the_cpu, strict=True)
        np.testing.assert_allclose(totals.cpu(), expected_totals, 1e-5, equal_nan=False)
        np.testing.assert_allclose(occupancy.cpu(), np.concatenate(expected), atol=2e-5)


@pytest.mark.parametrize(("frames", "labels", "columns"), [(700, 600, 5), (90, 33, 131), (20, 9, 8193)])
def test_large_transducers_match_the_cpu(frames, labels, columns):
    rng = np.random.default_rng(frames)
    logits = 3 * rng.standard_normal((3, frames, labels + 1, columns + 3), np.float32)
    targets = torch.tensor(rng.integers(1, columns, (3, labels)))
    batch = targets, [frames, frames // 2, 1], [labels, labels // 3, 2], 0
    results = {}
    for device in "cpu", "cuda":
        x = leaf(logits, device)
        rnnt = losses.rnnt_loss(x, *batch, reduction="none")
        tdt = losses.tdt_loss(x[..., :columns], x[..., columns:], *batch, (0, 1, 3), reduction="none")
        grads = (torch.autograd.grad(each.sum(), x)[0] for each in (rnnt, tdt))
        results[device] = [each.detach().cpu() for each in (rnnt, tdt, *grads)]
    torch.testing.assert_close(results["cuda"], results["cpu"], rtol=1e-6, atol=2e-5)


def test_a_loss_waits_for_its_own_stream():
    (logits,) = scores_of(np.random.default_rng(0), [50], 9)
    source = torch.tensor(logits, device="cuda")
    losses.ctc_loss([source], [[1]])  # compiling would outlast the delay
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros_like(source)
        torch.cuda._sleep(200_000_000)
        found = losses.ctc_loss([x.copy_(source)], [[1, 2]]).item()
    assert found == pytest.approx(seqtrain.ctc_loss([logits], [[1, 2]])[0][0])


def test_a_lone_rank_sums_through_nccl():
    program = """
import torch
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.torch_ranks import TensorSum
x = torch.arange(3.0, device="cuda")
TensorSum(Ranks(), x.device)(x)
print(torch.distributed.get_backend(), x.tolist())
"""
    assert "nccl [0.0, 1.0, 2.0]" in python("-c", program).stdout


def test_a_run_that_fills_the_memory_resumes_with_fewer_streams(run, fails, corpus):
    wide = "scorer = { layers = 1, width = 100_000 }"
    Path("wide.toml").write_text(f"{wide}\ntraining = {{ window_utterances = 32, activation_megabytes = 0 }}")
    command = *training("ce"), "--config", "wide.toml", "--epochs", 1, *ON_THE_GPU
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.get_device_properties().total_memory)
    try:
        fails(*command, saying=("ran out of memory", "--streams"))
        assert "resuming" in run(*command, "--streams", 1).err
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_build_makes_a_recogniser_that_a_cpu_runs_too(run, here):
    from seqtrain.tasks.demo import unpack

    demo = ROOT / "seqtrain/demo_data"
    for part in "train", "test":
        unpack(demo / part, here / part)
    Path("short.toml").write_text("training.epochs = 4")
    log = run("build", "train", "exp", "--lexicon", demo / "lexicon.txt", "--config", "short.toml", *ON_THE_GPU).err
    assert 2 == log.count("$ seqtrain train") == len(re.findall("seqtrain train .* --device cuda", log))
    for device in "cpu", "cuda":
        run("decode", "exp", "test", device, "--device", device, "--precision", "float32")
    assert table("cpu/text") == table("cuda/text")
    assert float(run("score", "test", "cuda").out.split()[1]) < 5


@pytest.mark.parametrize("kind", ["ctc", "tdt"])
def test_parakeet_hears_what_it_hears_on_a_cpu_and_a_build_tunes_all_its_layers(run, here, kind):
    pytest.importorskip("soundfile", reason="soundfile is not installed")
    from tests.helpers.pretrained import save_parakeet
    from tests.helpers.tones import write_data

    write_data("data", 16)
    save_parakeet("parakeet", kind)
    printed = []
    for device in "cpu", "cuda":
        flags = "--device", device, "--precision", "float32"
        run("forward", "parakeet", "data", f"ark:{device}.ark", *flags)
        printed.append(run("transcribe", "parakeet", "data/audio/s0/u000.wav", *flags).out)
    assert_same(matrices("cuda.ark"), matrices("cpu.ark"), 5e-3)  # beside a pure tone, an FFT's rounding is large
    assert printed[0] == printed[1]

    assert "Fine-tuning took it from" in run("build", "data", "exp", "--init", "parakeet", *ON_THE_GPU).out
    assert json.loads(Path("exp/run.json").read_text())["config"]["fine_tuning"]["top_layers"] == 0
    assert np.isfinite(load_model(Path("exp")).scorer.weights).all()
