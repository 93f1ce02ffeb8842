"""Exported models, in onnxruntime and in sherpa-onnx."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.audio import waveforms
from tests.helpers.clients import onnx_scores, onnx_session, sherpa_recogniser, sherpa_words, words_by_onnxruntime
from tests.helpers.runs import table, training
from tests.helpers.synthetic import assert_same, matrices
from tests.helpers.tones import QUICK, write_data

CHARS = "--criterion", "ctc", "--units", "char"


@pytest.fixture
def data(run, here):
    """Each utterance is its own speaker, as it is to an exported model."""
    write_data("data", 40)
    Path("data/utt2spk").unlink()
    run("features", "data")


def assert_as_ours(run, *scorer):
    log = run("export", "exp", "model.onnx", *scorer).err
    run("forward", "exp", "data", "ark:scores", *scorer)
    assert_same(onnx_scores("model.onnx", matrices("scp:data/feats.scp")), matrices("scores"), 1e-4)
    return log


def assert_sherpa_hears_our_words(run, recogniser):
    run("decode", "exp", "data", "decoded")
    ours = table("decoded/text")
    assert {key: sherpa_words(recogniser, place) for key, (place,) in table("data/wav.scp").items()} == ours
    assert any(ours.values())


@pytest.mark.parametrize(
    ("scorer", "features"),
    [
        ("dnn", "{ cmvn = 'mean', deltas = 2, subsampling = 1 }"),
        ("tdnn", "{ cmvn = 'mean-var', deltas = 1, subsampling = 3 }"),
        ("lstm", "{ cmvn = 'none', deltas = 0, splice = 2, subsampling = 2 }"),
        ("blstm", "{ cmvn = 'mean-var', cmvn_scope = 'global' }"),
    ],
)
def test_onnxruntime_gives_our_scores(run, data, scorer, features):
    Path("small.toml").write_text(f"features = {features}\nscorer = {{ layers = 2, width = 24 }}")
    run("train", "data", "exp", "--config", "small.toml", "--scorer", scorer, *CHARS, "--epochs", 2)
    assert_as_ours(run)


def test_a_conformer_runs_at_any_length(run, data, torch):
    Path("small.toml").write_text("scorer = { layers = 1, width = 16, heads = 2, kernel = 3 }")
    run("train", "data", "exp", "--config", "small.toml", "--scorer", "conformer", *CHARS, "--epochs", 1)
    assert_as_ours(run)


@pytest.mark.parametrize("units", [["char"], ["word"], ["bpe", "--num-pieces", 14]], ids=lambda each: each[0])
def test_sherpa_onnx_recognises_what_we_do(run, data, units):
    Path("quick.toml").write_text(QUICK)
    run("train", "data", "exp", "--config", "quick.toml", "--criterion", "ctc", "--units", *units, "--epochs", 20)
    assert "fire_red_asr_ctc" in run("export", "exp", "model.onnx").err
    assert_sherpa_hears_our_words(run, sherpa_recogniser(Path("model.onnx")))


def test_a_pretrained_model_takes_the_waveform_in_both(run, here):
    from sherpa_onnx import OfflineRecognizer

    from tests.helpers.pretrained import save_tiny

    write_data("data", 4)
    save_tiny("original", num_hidden_layers=1)
    Path("exp").mkdir()
    run("import-hf", "original", "exp/final.model")
    assert "omnilingual" in run("export", "exp", "model.onnx").err
    run("forward", "exp", "data", "ark:scores")
    session = onnx_session("model.onnx")
    theirs = {key: session.run(None, {"waveform": samples[None]})[0][0] for key, samples in waveforms().items()}
    assert_same(theirs, matrices("scores"), 1e-4)
    assert_sherpa_hears_our_words(run, OfflineRecognizer.from_omnilingual_asr_ctc("model.onnx", "model.tokens.txt"))


def test_a_model_that_sherpa_onnx_cannot_serve_gets_the_reasons(run, corpus):
    for name in "utt2spk", "spk2utt", "cmvn.scp":
        Path("data", name).unlink(missing_ok=True)
    run(*training("ce"), "--epochs", 1)
    log = assert_as_ours(run)
    assert "--criterion ctc" in log and "--kind fbank" in log
    assert len(table("model.tokens.txt")) == np.shape(next(iter(matrices("scores").values())))[1]


@pytest.mark.parametrize("model_type", ["sew", "wav2vec2-conformer", "wav2vec2-bert"])
def test_other_families_run_at_any_length(run, here, model_type):
    from tests.helpers.pretrained import save_tiny

    write_data("data", 6)
    save_tiny("model", model_type, num_hidden_layers=1)
    run("export", "model", "model.onnx")
    run("forward", "model", "data", "ark:scores")
    session = onnx_session("model.onnx")
    theirs = {key: session.run(None, {"waveform": samples[None]})[0][0] for key, samples in waveforms().items()}
    assert_same(theirs, matrices("scores"), 5e-3)
    assert {len(each) % 2 for each in theirs.values()} == {0, 1}


def test_parakeet_goes_in_three_graphs_with_its_weights_beside_them(run, here, monkeypatch):
    from tests.helpers.pretrained import save_parakeet

    monkeypatch.setattr("seqtrain.export.onnx_file._MOST_IN_ONE_FILE", 0)
    write_data("data", 4)
    save_parakeet("model", "tdt")
    run("export", "model", "out/model.onnx")
    run("decode", "model", "data", "decoded")
    session = onnx_session("out/model.onnx")
    encoded = {key: session.run(None, {"waveform": samples[None]})[0][0] for key, samples in waveforms().items()}
    assert {key: words_by_onnxruntime("out/model", each) for key, each in encoded.items()} == table("decoded/text")
    assert any(table("decoded/text").values()) and Path("out/model.onnx.data").stat().st_size
