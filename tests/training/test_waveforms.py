"""Scorers that take waveforms, and scorers that subsample."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from seqtrain.model.model_file import load_model
from seqtrain.training.metrics import read_metrics
from tests.helpers.audio import waveforms
from tests.helpers.paths import ROOT
from tests.helpers.pretrained import save_tiny
from tests.helpers.processes import stopped, succeed, torchrun
from tests.helpers.runs import assert_same_run, errors, table, weights
from tests.helpers.synthetic import assert_same, matrices, write_lines
from tests.helpers.tones import write_data

SPECTRAL = "--scorer", "tests.helpers.modules:spectral"
FAST = "optimiser.learning_rate = 0.01\ntraining.window_utterances = 4\n"
CHARS = "--criterion", "ctc", "--units", "char"

STOPPING = """
import os, signal
from pathlib import Path
from seqtrain.criteria.ctc import Ctc

class Stopping(Ctc):
    calls = 0

    def compute(self, scores, supervisions):
        self.calls += 1
        if Path("fault").exists() and self.calls == int(Path("fault").read_text()):
            os.kill(os.getpid(), signal.SIGTERM)
        return super().compute(scores, supervisions)
"""


@pytest.fixture(autouse=True)
def data(here, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write_data("data", 24)
    Path("fast.toml").write_text(FAST)


def on_waveforms(folder="exp"):
    return "train", "data", folder, "--config", "fast.toml", *SPECTRAL, "--sample-rate", 16000


def test_a_users_module_learns_from_wav_scp_alone_at_any_rate(run):
    phones = "--criterion", "ctc", "--lexicon", "lexicon.txt"
    log = run(*on_waveforms(), *phones, "--speeds", "0.95,1,1.05", "--epochs", 12).err
    assert "72 utterances" in log and not Path("data/feats.scp").exists()
    assert sys.modules["tests.helpers.modules"].spectral.output_names[1:] == [*"ABCDEF"]
    run("decode", "exp", "data", "exp/decode", *SPECTRAL)
    assert json.loads(run("score", "data", "exp/decode", "--lexicon", "lexicon.txt", "--json").out)["errors"] <= 10

    run("forward", "exp", "data", "ark:all", *SPECTRAL)
    run("forward", "exp", "data", "ark:one", *SPECTRAL, "--job", "1/24")
    assert_same(matrices("one"), dict(list(matrices("all").items())[:1]), 1e-4)
    assert [len(each) for each in matrices("all").values()] == [(len(x) - 400) // 320 + 1 for x in waveforms().values()]

    expected = table("exp/decode/text")
    for samples, (place,) in zip(waveforms().values(), table("data/wav.scp").values(), strict=True):
        soundfile.write(place, soxr.resample(samples, 16000, 44100), 44100)
    run("decode", "exp", "data", "resampled", *SPECTRAL)
    assert sum(words != expected[key] for key, words in table("resampled/text").items()) <= 1


def test_unusable_audio_is_skipped_and_a_wrong_set_up_refused(run, fails):
    places = [place for (place,) in table("data/wav.scp").values()]
    soundfile.write(places[0], np.zeros(100), 16000)
    Path(places[1]).write_text("no audio")
    assert "22 utterances done, 2 skipped" in run(*on_waveforms(), *CHARS, "--epochs", 1).err
    training = "train", "data", "other", *CHARS
    fails(*training, "--sample-rate", 16000, saying="module:factory")
    fails(*training, "--sample-rate", 16000, "--scorer", "tests.helpers.modules:undeclared", saying="subsampling")
    fails(*training, saying="feats.scp")
    assert not Path("other/final.model").exists()


def test_every_criterion_trains_a_scorer_that_subsamples(run):
    run("lang", "lexicon.txt", "graph")
    run("lm", "data", "lm.arpa")
    run("graph", "graph", "graph", "--lm", "lm.arpa", "--data", "data")
    run(*on_waveforms(), "--criterion", "lfmmi", "--graph", "graph", "--epochs", 30)
    assert errors(run, *SPECTRAL, "--graph", "graph") <= 20  # of 74
    Path("exp").rename("lfmmi")
    for criterion in "ce", "mmi", "smbr", "mwer":
        flags = "--init", "lfmmi", "--criterion", criterion, "--graph", "graph", "--epochs", 1, "--restart"
        run("train", "data", "exp", *SPECTRAL, *flags)
        assert errors(run, *SPECTRAL, "--graph", "graph") <= 20
        assert not np.array_equal(weights("exp"), weights("lfmmi"))

    run("align", "lfmmi", "data", "graph", "aligned", *SPECTRAL)
    rows = map(str.split, Path("aligned/ctm").read_text().splitlines())
    ends = [float(start) + float(length) for _, _, start, length, *_ in rows]
    assert max(ends) == pytest.approx(max(map(len, waveforms().values())) / 16000 - 0.22, abs=0.25)


def test_a_conformer_learns_and_ignores_padding(run):
    run("features", "data")
    Path("fast.toml").write_text(
        FAST + "scorer = { layers = 1, width = 32, heads = 2, kernel = 5 }\nmasking = { time_share = 0.0, bands = 0 }"
    )
    run("train", "data", "exp", "--config", "fast.toml", "--scorer", "conformer", *CHARS, "--epochs", 50)
    assert errors(run) <= 6
    run("forward", "exp", "data", "ark:all")
    run("forward", "exp", "data", "ark:one", "--job", "1/24")
    assert_same(matrices("one"), dict(list(matrices("all").items())[:1]), 1e-4)
    lengths = [len(each) for each in matrices("scp:data/feats.scp").values()]
    assert [len(each) for each in matrices("all").values()] == [(length - 7) // 4 + 1 for length in lengths]


def test_autocast_trains_nearly_as_float32_does(run):
    for precision in "float32", "bf16":
        run(*on_waveforms(precision), *CHARS, "--epochs", 2, "--precision", precision)
    losses = [read_metrics(Path(name))[-1].train["loss"] for name in ("float32", "bf16")]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.05)


def test_a_vocabulary_with_no_unknown_token_is_fine_tuned_as_it_is(run):
    save_tiny("original", tokenizer={"unk_token": None})
    run("import-hf", "original", "model")
    run("train", "data", "exp", "--init", "model", "--criterion", "ctc", "--epochs", 1)
    assert load_model(Path("exp")).scorer.settings.imported.unknown is None


def test_stopped_fine_tuning_resumes_exactly(run):
    """It has dropout, LayerDrop, speed copies, and layers that thaw after the stop."""
    save_tiny("original")
    run("import-hf", "original", "model")
    Path("stopping.py").write_text(STOPPING)
    flags = "--init", "model", "--criterion", "stopping:Stopping", "--speeds", "0.9,1", "--freeze-steps", 8
    flags = *flags, "--epochs", 2, "--threads", 1
    run("train", "data", "whole", *flags)
    status, log = stopped("5", "train", "data", "exp", *flags)
    assert status != 0 and "the same command resumes" in log
    run("train", "data", "exp", *flags)
    assert_same_run("exp", "whole")


@pytest.mark.parametrize("model_type", ["wav2vec2", "sew-d"])
def test_recomputing_the_layers_of_long_utterances_changes_nothing(run, monkeypatch, model_type):
    save_tiny("original", model_type)
    run("import-hf", "original", "model")
    flags = "--init", "model", "--criterion", "ctc", "--epochs", 1, "--threads", 1
    run("train", "data", "whole", *flags)
    monkeypatch.setattr("seqtrain.scorers.pretrained.wav2vec2._MOST_KEPT_PAIRS", 0)
    run("train", "data", "exp", *flags)
    assert_same_run("exp", "whole")


def test_a_new_output_layer_on_a_pretrained_model_starts_flat_and_learns_alone_at_first(run):
    save_tiny("original")
    run("import-hf", "original", "model")
    flags = "--init", "model", *CHARS, "--new-output", "--epochs", 2, "--threads", 1
    assert "frozen for the first 4 updates" in run("train", "data", "exp", *flags).err
    assert json.loads(Path("exp/run.json").read_text())["config"]["fine_tuning"]["freeze_steps"] == 4
    still = "--freeze-steps", 0, "--output-learning-rate", 1e-9
    assert "for the first" not in run("train", "data", "still", *flags, *still).err
    assert np.abs(load_model(Path("still")).scorer.arrays["output.weight"]).max() < 1e-7


def test_a_run_of_version_1_resumes_with_the_head_start_that_it_did_not_record(run, stopped_by_a_full_disk):
    save_tiny("original")
    run("import-hf", "original", "model")
    flags = "--init", "model", *CHARS, "--new-output", "--epochs", 2, "--threads", 1
    run("train", "data", "alone", *flags, "--freeze-steps", 3)  # it counted only what was not held out
    stopped_by_a_full_disk("train", "data", "exp", *flags, "--freeze-steps", 3)
    record = json.loads(Path("exp/run.json").read_text()) | {"format_version": 1, "normalises_text": True}
    record["config"]["fine_tuning"]["freeze_steps"] = 0
    Path("exp/run.json").write_text(json.dumps(record))
    assert "frozen for the first 3 updates" in run("train", "data", "exp", *flags).err
    np.testing.assert_array_equal(weights("exp"), weights("alone"))


def test_two_gloo_ranks_train_the_model_of_one_process(run):
    """Three utterances are skipped, and the last window has one, so a rank has nothing to do."""
    dropouts = "hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout", "layerdrop"
    save_tiny("original", **dict.fromkeys(dropouts, 0.0))
    run("import-hf", "original", "model")
    write_lines("data/text", dict(list(table("data/text").items())[3:]))
    Path("fast.toml").write_text("optimiser = { name = 'sgd', learning_rate = 0.01 }\ntraining.valid_share = 0.0")
    flags = "--init", "model", "--criterion", "ctc", "--config", "fast.toml", "--epochs", 2, "--threads", 1
    run("train", "data", "alone", *flags)
    log = succeed("train", "data", "exp", *flags, launcher=torchrun(2))
    assert log.count("epoch 2/2") == log.count("21 utterances done, 3 skipped") == 1
    assert np.abs(weights("alone") - weights("model")).max() > 1e-3
    np.testing.assert_allclose(weights("exp"), weights("alone"), atol=1e-5)
