"""A cost for CTC's blank."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from seqtrain import Recogniser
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


def test_it_needs_a_ctc_model_and_a_graph(fails, trained):
    rest = trained / "data", "out", "--blank-penalty", 1
    fails("decode", trained / "lfmmi", *rest, "--graph", trained / "graph", saying="needs a CTC model")
    fails("decode", trained / "ctc", *rest, saying="--blank-penalty needs --graph")
