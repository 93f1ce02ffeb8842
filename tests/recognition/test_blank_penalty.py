"""A cost for CTC's blank."""

import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from seqtrain import Recogniser
from seqtrain.util.files import read_keyed_lines
from tests.helpers.recipes import STEPS, shell
from tests.helpers.tones import RATE, sentence, spoken, write_data

pytestmark = pytest.mark.usefixtures("here")


def test_it_equals_lowering_the_stored_scores(run, trained):
    write_data("data", 4, seed=5)
    run("features", "data")
    run("forward", trained / "ctc", "data", "ark:plain.ark")

    def decoded(scores, *options):
        run("decode", trained / "ctc", "data", "out", "--graph", trained / "graph_ctc", "--scores", scores, *options)
        return Path("out/text").read_text()

    for penalty in -20, 30:
        lowered = {key: scores.copy() for key, scores in kaldiio.load_ark("plain.ark")}
        for scores in lowered.values():
            scores[:, 0] -= penalty
        kaldiio.save_ark("lowered.ark", lowered)
        expected = decoded("ark:lowered.ark")
        assert expected != decoded("ark:plain.ark")
        assert decoded("ark:plain.ark", "--blank-penalty", penalty) == expected


def test_a_large_reward_for_blank_silences_a_recording(run, trained):
    rng = np.random.default_rng(0)
    soundfile.write("a.wav", spoken(sentence(rng, 4), rng)[0], RATE)
    model, graph = trained / "ctc", trained / "graph_ctc"
    assert Recogniser.load(model, graph).transcribe("a.wav").words
    assert not Recogniser.load(model, graph, blank_penalty=-100).transcribe("a.wav").words
    assert not run("transcribe", model, "a.wav", "--graph", graph, "--blank-penalty", -100).out.strip()


def test_it_needs_a_ctc_model_but_no_graph(fails, trained):
    rest = trained / "data", "out", "--blank-penalty", 1
    fails("decode", trained / "lfmmi", *rest, "--graph", trained / "graph", saying="needs a CTC model")
    rng = np.random.default_rng(0)
    samples = spoken(sentence(rng, 4), rng)[0]
    assert Recogniser.load(trained / "ctc", blank_penalty=0.0).transcribe(samples).words
    assert not Recogniser.load(trained / "ctc", blank_penalty=-100).transcribe(samples).words


@pytest.mark.parametrize(
    ("penalties", "choice", "silent"), [("-100 1", "1, 0, 1", False), ("-100", "1, 0, -100", True)]
)
def test_a_recipe_chooses_it_on_dev_and_applies_it_to_test(run, trained, monkeypatch, penalties, choice, silent):
    for seed, part in enumerate(["dev", "test"], start=5):
        write_data(part, 3, seed=seed)
        run("features", part)
    Path("exp").mkdir()
    shutil.copy(trained / "ctc/final.model", "exp")
    monkeypatch.setenv("BLANK_PENALTIES", penalties)

    done = shell(STEPS / "tune_and_decode.sh", "exp", "dev", "test", 1, 0, "--graph", trained / "graph_ctc")
    assert done.returncode == 0, done.stderr
    assert Path("exp/weights").read_text().strip() == choice
    assert [not words for words in read_keyed_lines("exp/decode_test/text").values()] == [silent] * 3
