"""Training and scoring in low precision."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqtrain.kernels import tiles
from seqtrain.scorers.precision import fastest_precision
from seqtrain.scorers.settings import IMPORTED, Origin, ScorerSettings
from tests.helpers.networks import NAMES, network, step, utterances
from tests.helpers.processes import stopped
from tests.helpers.runs import GRAPH, assert_same_run, errors, faulty, training, weights
from tests.helpers.synthetic import matrices


@pytest.fixture
def emulated(monkeypatch):
    monkeypatch.setenv("SEQTRAIN_EMULATE_PRECISION", "1")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("tile", "tolerance"), [(tiles.EMULATED_BF16, 0.05), (tiles.INT16, 0.01)], ids=["bf16", "int16"]
)
def test_the_gradient_is_close_to_that_of_float64(name, tile, tolerance):
    _, expected = step(network(name, activation="tanh"), utterances())
    scorer = network(name, np.float32, activation="tanh")
    scorer.compute_with(tile)
    _, found = step(scorer, utterances(np.float32))
    assert 1e-5 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < tolerance


@pytest.mark.parametrize("precision", ["bf16", "int16"])
def test_a_stopped_run_resumes_exactly(run, corpus, emulated, precision):
    run(*faulty("whole"), "--precision", precision)
    assert stopped("SIGTERM 9 9", *faulty(), "--precision", precision)[0] == 143
    run(*faulty(), "--precision", precision)
    assert_same_run("exp", "whole")
    run(*faulty("plain"), "--precision", "float32")
    assert 0 < np.abs(weights("plain") - weights("exp")).mean() < 0.01


def test_a_cpu_without_the_instructions_says_so_and_runs_in_float32(run, corpus, monkeypatch):
    monkeypatch.setattr("seqtrain.kernels.cpu.features", lambda: "+avx2")
    assert "no bf16 instructions" in run(*training("ce"), "--epochs", 1, "--precision", "bf16").err
    run(*training("ce", "plain"), "--epochs", 1, "--precision", "float32")
    assert np.array_equal(weights("plain"), weights("exp"))


@pytest.mark.parametrize(
    ("features", "to_train", "for_parakeet"),
    [
        ("+neon", "float32", "float32"),
        ("+avx2", "int16", "int8"),
        ("+avx2,+avx512f,+avx512bw,+avx512vnni", "int16", "int8"),
        ("+avx2,+avx512f,+avx512bw,+avx512vnni,+avx512bf16", "bf16", "int8"),
    ],
)
def test_auto_is_what_the_cpu_has(monkeypatch, features, to_train, for_parakeet):
    monkeypatch.setattr("seqtrain.kernels.cpu.features", lambda: features)
    assert fastest_precision(ScorerSettings(), None, learns=True) == to_train
    for kind, expected in ("parakeet_tdt", for_parakeet), ("wav2vec2", for_parakeet.replace("int8", "int16")):
        settings = ScorerSettings(name=IMPORTED, imported=Origin(json.dumps({"model_type": kind})))
        assert fastest_precision(settings, None, learns=False) == expected
    assert fastest_precision(ScorerSettings(name="mine:Net"), None, learns=True) == "float32"


def test_on_a_gpu_auto_is_bf16_for_large_models_only(monkeypatch):
    narrow, wide = (ScorerSettings(name="conformer", width=width, heads=4, kernel=15) for width in (144, 256))
    scorers = ScorerSettings(), narrow, wide, ScorerSettings(name=IMPORTED, imported=Origin("{}"))
    for is_ampere, of_large in (True, "bf16"), (False, "float32"):
        monkeypatch.setattr("seqtrain.scorers.precision.has_bf16", lambda gpu, answer=is_ampere: answer)
        chosen = [fastest_precision(settings, "cuda", learns=True) for settings in scorers]
        assert chosen == ["float32", "float32", of_large, of_large]


def test_the_choice_is_logged_and_recorded_and_forward_stays_in_float32(run, corpus):
    fastest = fastest_precision(ScorerSettings(), None, learns=True)
    assert f"its products are in {fastest}" in run(*training("ce"), "--epochs", 1).err
    assert json.loads(Path("exp/run.json").read_text())["config"]["training"]["precision"] == fastest
    run("forward", "exp", "data", "ark:usual")
    run("forward", "exp", "data", "ark:exact", "--precision", "float32")
    assert Path("usual").read_bytes() == Path("exact").read_bytes()


def test_a_stopped_run_resumes_on_a_cpu_that_lacks_its_precision(run, corpus, emulated, monkeypatch):
    assert stopped("SIGTERM 9 9", *faulty(), "--precision", "bf16")[0] == 143
    monkeypatch.delenv("SEQTRAIN_EMULATE_PRECISION")
    monkeypatch.setattr("seqtrain.kernels.cpu.features", lambda: "")
    log = run(*faulty()).err
    assert "resuming" in log and "its products are in float32" in log
    assert errors(run, *GRAPH) == 0


@pytest.mark.parametrize("scorer", NAMES)
def test_int8_scores_are_close_and_do_not_depend_on_the_threads(run, corpus, scorer):
    run(*training("ce"), "--epochs", 6, "--scorer", scorer)
    found = {}
    for precision, threads in ("float32", 1), ("int8", 1), ("int8", 2):
        run("forward", "exp", "data", "ark:out", "--precision", precision, "--threads", threads)
        found[precision, threads] = np.concatenate(list(matrices("out").values()))
    assert np.array_equal(found["int8", 1], found["int8", 2])
    assert 0 < np.abs(found["int8", 1] - found["float32", 1]).mean() < 0.05
    assert errors(run, *GRAPH, "--precision", "int8") == errors(run, *GRAPH)
