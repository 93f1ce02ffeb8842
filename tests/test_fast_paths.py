"""The short cuts that speed depends on give the answers of the plain ways, and the kernels' cache can be trusted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from synthetic import SUPERVISION, assert_same, matrices
from test_lfmmi import leaky_reference, random_graph
from test_scorers import network, step, utterances, whole_utterance_loss

from seqtrain import Derivative, ctc_loss
from seqtrain.criteria.ctc_kernel import ctc_kernel
from seqtrain.engines.window import Window
from seqtrain.fsa import stretches
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.fsa.scaled_sum import scaled_occupancy
from seqtrain.graphs.chain import initial_distribution
from seqtrain.scorers import network as network_module
from seqtrain.scorers.products import Mix, add_mixed_outers, add_outer, mixed_products, product_threads, project
from seqtrain.util.errors import InputError


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_products_of_any_shape_match_float64(seed, threads):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = (int(rng.choice([1, 5, 16, 17, 97, largest])) for largest in (800, 400, 700))
    shapes = (6, rows, inputs), (6, rows, outputs), (3, inputs, outputs), (6, 3)
    x, dy, weights, shares = (rng.standard_normal(shape, np.float32) for shape in shapes)
    mixed, outers = np.tensordot(shares, weights.astype(float), 1), x.swapaxes(1, 2).astype(float) @ dy
    grad, plain_grad = weights.copy(), weights[0].copy()
    with product_threads(threads):
        add_mixed_outers(x, dy, Mix(shares), grad)
        add_outer(x, dy, plain_grad)
        for found, expected in (
            (mixed_products(x, Mix(shares), weights), x @ mixed),
            (mixed_products(dy, Mix(shares), weights, transposed=True), dy @ mixed.swapaxes(1, 2)),
            (project(x, weights[0]), x @ weights[0].astype(float)),
            (project(dy, weights[0], transposed=True), dy @ weights[0].T.astype(float)),
            (grad, weights + np.tensordot(shares.T, outers, 1)),
            (plain_grad, weights[0] + outers.sum(0)),
        ):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("share", [0.0, 0.3])
def test_a_dnn_passes_over_frames_with_no_gradient(monkeypatch, share):
    def gradient():
        scorer, rng = network("dnn", np.float32), np.random.default_rng(0)
        window = Window(scorer, utterances(np.float32), 3, 7)
        grads = [x * (rng.random((len(x), 1)) < share) for x in window.forward(record=True)]
        window.take_derivatives([Derivative(0.0, each) for each in grads])
        window.backward()
        return scorer.gradient

    sparse = gradient()
    monkeypatch.setattr(network_module, "_FEW_ROWS", 0)
    np.testing.assert_allclose(sparse, gradient(), atol=1e-5)
    assert sparse.any() == bool(share)


def test_chunks_within_the_budget_are_scored_once():
    scorer, batch = network("tdnn"), utterances()
    _, expected = step(scorer, batch)
    calls, forward = [], scorer.forward
    scorer.forward = lambda *arguments, **options: calls.append(1) or forward(*arguments, **options)
    passes = []
    for budget in 0, 150_000, 1 << 30:
        calls.clear()
        window = Window(scorer, batch, 3, 7, budget)
        window.take_derivatives([whole_utterance_loss(x) for x in window.forward(record=True)])
        scorer.gradient[:] = 0
        window.backward()
        np.testing.assert_array_equal(scorer.gradient, expected)
        passes.append(len(calls) - window.layout.num_chunks)
    assert window.layout.num_chunks - 1 == passes[0] > passes[1] > passes[2] == 0


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("held", [1, 7, 16, 89])
def test_ctc_in_stretches(held, scale):
    rng = np.random.default_rng(held)
    x, labels = scale * rng.standard_normal((90, 9), np.float32), rng.integers(1, 9, 40)
    (loss,), (expected,) = ctc_loss([x], [labels])
    grad = np.empty_like(x)
    assert ctc_kernel(x, labels, 0, grad, held) == loss
    np.testing.assert_array_equal(grad, expected)


def test_graph_sums_in_stretches(monkeypatch):
    rng = np.random.default_rng(0)
    graph, scores = random_graph(rng, 9, 5, 40), [rng.standard_normal((n, 5), np.float32) for n in (70, 33, 1, 64)]
    initial, whole = initial_distribution(graph), graph_occupancy(graph, scores[0])
    monkeypatch.setattr(stretches, "ONE_STRETCH_BYTES", 0)
    assert len(stretches.stretches(70, 8, 8)) > 5
    found = [graph_occupancy(graph, scores[0].astype(float)), *LeakyGraph(graph, initial, 0.1).occupancies(scores)]
    for (total, occupancy), expected in zip(
        found, [whole, *(leaky_reference(graph, initial, 0.1, x) for x in scores)], strict=True
    ):
        assert total == pytest.approx(expected[0], abs=1e-4)
        np.testing.assert_allclose(occupancy, expected[1], atol=1e-5)
    with pytest.raises(InputError, match="cut the utterance"):
        stretches.stretches(1_000_000, 1 << 26, 1 << 26)


def test_the_rescaled_numerator_is_right_or_says_that_it_is_not():
    """On a chain, peaky scores favour states that cannot be on a path."""
    chain, outcomes = np.arange(60), set()
    label, final = np.r_[chain, chain[1:]] % 7 + 1, np.where(chain == 59, 0, -np.inf)
    graph = Graph.of(0, np.r_[chain, chain[:-1]], np.r_[chain, chain[1:]], label, label, 0 * label, final)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        peaks = np.eye(7, dtype=np.float32)[rng.integers(0, 7, rng.integers(6, 30)).repeat(10)]
        x = (2 * peaks - 1) * np.float32(rng.uniform(0, 45))
        total = scaled_occupancy(graph, x, occupancy := np.zeros_like(x))
        outcomes.add(bool(np.isnan(total)))
        if not np.isnan(total):
            expected = graph_occupancy(graph, x.astype(float))
            assert total == pytest.approx(expected[0], abs=1e-4)
            np.testing.assert_allclose(occupancy, expected[1], atol=1e-5)
    assert outcomes == {False, True}


@pytest.mark.parametrize("method", [2, 3, 5])
def test_compressed_matrices_of_any_shape_read_as_in_kaldi(run, kaldi, here, method):
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (9, 16), (16, 17), (33, 40), (100, 13)]
    Path("x").write_text(
        "".join(
            f"u{n} [\n" + "\n".join(" ".join(map(str, row)) for row in rng.normal(0, 9, (n, d))) + " ]\n"
            for n, d in sizes
        )
    )
    kaldi(f"copy-feats --compress=true --compression-method={method} ark:x ark:small; copy-feats ark:small ark:plain")
    assert_same(matrices("small"), matrices("plain"), 1e-5)


def python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_kernels_pass_their_tests_without_avx():
    tests = [ROOT / "tests" / name for name in ("test_ctc.py", "test_lfmmi.py", "test_scorers.py")]
    chosen = "not kaldi and not finite_differences and not float64-"
    assert " passed" in python("-m", "pytest", "-qx", "-k", chosen, *tests, NUMBA_CPU_NAME="generic").stdout


def test_an_install_is_never_written_to_and_a_changed_helper_is_compiled_again(corpus):
    shutil.copytree(ROOT / "seqtrain", "site/seqtrain", ignore=shutil.ignore_patterns("__pycache__"))
    files = set(Path("site").rglob("*"))

    def derivs(cache="cache"):
        command = "-B", "-m", "seqtrain", "derivs", "ark:scores.ark", "ark,t:-", *SUPERVISION["ce"]
        return python(*command, PYTHONPATH="site", NUMBA_CACHE_DIR="", XDG_CACHE_HOME=str(corpus / cache))

    assert "compiling kernels" in (first := derivs()).stderr
    assert "compiling" not in derivs().stderr
    assert derivs("ali.txt/no-folder-can-be-here").stdout == first.stdout
    for name in "kernels/scalar.py", "kaldi/transitions.py":
        status = (path := Path("site/seqtrain", name)).stat()
        path.write_text(path.read_text().replace('"""', "'''"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert "compiling kernels" in derivs().stderr
    assert set(Path("site").rglob("*")) - files <= set(Path("site").rglob("__pycache__"))  # numba tries the folder
