"""Built-in transducers, from training to words with times."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from seqtrain import Recogniser
from seqtrain.criteria.objective import Objective
from seqtrain.criteria.registry import build_terms
from seqtrain.engines.window import Utterance, Window
from seqtrain.model.model_file import load_model
from seqtrain.scorers.network import Network
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.settings import SupervisionSettings
from seqtrain.supervision.sources import Sources
from seqtrain.transducer.settings import JointSettings
from tests.helpers.clients import words_by_onnxruntime
from tests.helpers.processes import stopped, succeed
from tests.helpers.runs import EXACT, assert_same_run, table, weights
from tests.helpers.synthetic import matrices
from tests.helpers.tones import QUICK, RATE, sentence, spoken, write_data

JOINTS = "criteria = { rnnt = { width = 32 }, tdt = { width = 32 } }\n"
STOPPING = """
import os, signal
from pathlib import Path
from seqtrain.criteria.transducer import Tdt

class Stopping(Tdt):
    calls = 0

    def compute(self, scores, supervisions):
        self.calls += 1
        if Path("fault").exists() and self.calls == int(Path("fault").read_text()):
            os.kill(os.getpid(), signal.SIGTERM)
        return super().compute(scores, supervisions)
"""


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transducers")
    write_data(folder / "data", 80)
    run("features", folder / "data")
    (folder / "quick.toml").write_text(QUICK + JOINTS)
    for name, criterion in ("rnnt", "rnnt,ctc=0.3"), ("tdt", "tdt"):
        flags = "--criterion", criterion, "--config", folder / "quick.toml", "--threads", 1, "--epochs", 25
        run("train", folder / "data", folder / name, *flags)
    return folder


@pytest.mark.parametrize(
    ("criterion", "durations"), [("rnnt,ctc=0.5", ()), ("tdt=2", (0, 1, 2)), ("mwer,rnnt=0.1", ())]
)
def test_the_gradient_of_every_weight_matches_differences(criterion, durations):
    rng = np.random.default_rng(0)
    joint = JointSettings(4, 6, durations)
    outputs = Outputs(4, heads={"ctc": 4} if "ctc" in criterion else {}, joint=joint)
    network = Network(ScorerSettings(layers=1, width=8, dropout=0.0, activation="tanh", joint=joint), 3, outputs.width)
    network.randomise(0)
    labels = {"a": [1, 3, 3], "b": [], "c": [2]}
    sources = Sources(SupervisionSettings(criterion, labels="given"), outputs, in_memory={"labels": labels})
    objective = Objective.of_model(build_terms(sources, {}, {}, {}), outputs, network.joint)
    utterances = [Utterance(key, rng.standard_normal((7, 3), np.float32)) for key in labels]
    window = Window(network, utterances, 2, 4)
    scores = window.forward(record=True)
    fixed = [objective.searched(x, objective.prepare(key, 7)) for key, x in zip(labels, scores, strict=True)]
    window.take_derivatives(objective.compute(scores, fixed))
    window.backward()

    def loss():
        return sum(
            each.loss for each in objective.compute(Window(network, utterances, 2, 4).forward(record=False), fixed)
        )

    for parameter in network.parameters.values():
        step = 1e-3 * parameter.grad / np.abs(parameter.grad).max()
        parameter.value += step
        above = loss()
        parameter.value -= 2 * step
        below = loss()
        parameter.value += step
        assert above - below == pytest.approx(2 * np.vdot(step, parameter.grad), rel=0.03)


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
@pytest.mark.parametrize("search", [{}, {"beam_size": 4}])
def test_a_long_recording_gets_its_words_and_their_times_and_so_does_a_stream(trained, kind, search):
    rng = np.random.default_rng(1)
    words = sentence(rng, 80)
    samples, times = spoken(words, rng)
    recogniser = Recogniser.load(trained / kind, **search)
    found = recogniser.transcribe(samples, RATE).words
    right = [
        each
        for each in found
        if any(
            each.word == word and start - 0.3 < each.start < each.end < end + 0.5
            for word, (start, end) in zip(words, times, strict=True)
        )
    ]
    assert len(right) >= 72 and len(found) <= 84 and np.median([each.confidence for each in right]) > 0.7
    assert all(one.end <= other.start for one, other in pairwise(found))

    stream = recogniser.stream(RATE)
    partial = [stream.accept(piece) for piece in np.array_split(samples[: 8 * RATE], 16)][-1]
    assert partial.text.split()[:8] == stream.finish().text.split()[:8]


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_hotwords_a_language_model_and_a_grammar_guide_it(trained, here, kind):
    samples, _ = spoken(["bad", "face", "cab"], np.random.default_rng(3))
    assert Recogniser.load(trained / kind).transcribe(samples, RATE, hotwords=["Face Cab"]).text == "bad Face Cab"
    assert Recogniser.load(trained / kind, lm=trained / "data").transcribe(samples, RATE).text == "bad face cab"
    for grammar, expected in ("Bad (face | fade) [cab]", "Bad face cab"), ("deaf | dec fed", ""):
        Path("grammar").write_text(grammar)
        found = Recogniser.load(trained / kind, grammar="grammar").transcribe(samples, RATE)
        assert (found.text, found.is_rejected) == (expected, not expected)


def test_a_loose_transcript_is_aligned(trained):
    rng = np.random.default_rng(2)
    words = sentence(rng, 40)
    samples, times = spoken(words, rng)
    typed = [*words[:10], "Bead,", *words[11:20], *["abba"] * 10, *words[20:30], *words[34:]]
    found = Recogniser.load(trained / "tdt").align(samples, " ".join(typed), RATE).words
    assert [each.word for each in found] == typed and all(each.start is None for each in found[20:30])
    pairs = zip([*found[:20], *found[30:]], [*times[:30], *times[34:]], strict=True)
    assert sum(each.start is not None and start - 0.3 < each.start < end for each, (start, end) in pairs) >= 33
    assert times[10][0] - 0.3 < found[10].start < times[10][1]


def test_stored_scores_tuning_and_mwer_take_a_transducer(run, trained, here):
    data = trained / "data"
    run("decode", trained / "rnnt", data, "direct")
    run("forward", trained / "rnnt", data, "ark:scores")
    run("decode", trained / "rnnt", data, "stored", "--scores", "ark:scores")
    assert table("direct/text") == table("stored/text")
    assert "--blank-penalty" in run("tune", trained / "tdt", data, "--no-store").out
    assert json.loads(run("evaluate", trained / "tdt", data, "--json").out)["criterion"] == "tdt"
    flags = "--init", trained / "tdt", "--criterion", "mwer,tdt=0.1,ctc=0.1", "--epochs", 1, "--nbest", 3
    assert "expected word errors" in run("train", data, "mwer", *flags).err
    assert load_model(Path("mwer")).outputs.heads == {"ctc": 8}


def test_wrong_set_ups_are_refused(run, fails, trained, here):
    data = trained / "data"
    fails("train", data, "exp", "--criterion", "ctc,rnnt=0.3", saying="rnnt must come first")
    fails(
        "train",
        data,
        "exp",
        "--init",
        trained / "tdt",
        "--criterion",
        "rnnt",
        saying=["--criterion tdt", "--new-output"],
    )
    fails("train", data, "exp", "--init", trained / "tdt", "--criterion", "ctc", saying=["transducer", "--new-output"])
    Path("bad.toml").write_text("criteria.tdt.durations = [0]")
    fails("train", data, "exp", "--criterion", "tdt", "--config", "bad.toml", saying="durations")
    run("lang", trained / "lexicon.txt", "graph")
    fails("decode", trained / "tdt", data, "out", "--graph", "graph", saying="takes no graph")
    fails("lang", trained / "lexicon.txt", "own", "--model", trained / "tdt", saying="takes no graph")
    assert not Path("exp").exists()
    run("train", data, "exp", "--init", trained / "tdt", "--criterion", "ctc", "--new-output", "--epochs", 1)
    assert load_model(Path("exp")).outputs.joint is None


def test_a_stopped_run_resumes_exactly(run, trained, here):
    Path("stopping_tdt.py").write_text(STOPPING)
    Path("small.toml").write_text(QUICK)
    flags = "--criterion", "stopping_tdt:Stopping", "--threads", 1, "--epochs", 2, "--config", "small.toml"
    run("train", trained / "data", "whole", *flags)
    assert stopped("7", "train", trained / "data", "exp", *flags)[0] == 143
    assert "resuming" in run("train", trained / "data", "exp", *flags).err
    assert_same_run("whole", "exp")


def test_threads_and_ranks_give_the_same_model(run, trained, here, mpiexec):
    Path("sgd.toml").write_text(QUICK.replace("learning_rate = 0.005", "name = 'sgd'"))
    flags = "--criterion", "rnnt,ctc=0.3", "--config", "sgd.toml", "--epochs", 1, *EXACT
    run("train", trained / "data", "one", *flags, "--threads", 1)
    run("train", trained / "data", "threads", *flags, "--threads", 2)
    succeed("train", trained / "data", "ranks", *flags, "--threads", 1, **mpiexec(2))
    for other in "threads", "ranks":
        np.testing.assert_allclose(weights(other), weights("one"), atol=1e-4)


def test_onnxruntime_finds_our_words(run, trained, here):
    run("export", trained / "tdt", "model.onnx")
    run("forward", trained / "tdt", trained / "data", "ark:scores")
    run("decode", trained / "tdt", trained / "data", "out")
    for key, encoded in list(matrices("scores").items())[:5]:
        assert words_by_onnxruntime("model", encoded) == table("out/text")[key]
