"""`import-hf` and `export-hf`, against transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain.model.model_file import load_model
from tests.helpers.audio import recordings, waveforms
from tests.helpers.paths import SHARED, STORED
from tests.helpers.pretrained import recognised_by_transformers, save_tiny, torch, transformers
from tests.helpers.runs import table
from tests.helpers.synthetic import assert_same, matrices
from tests.helpers.tones import write_data

FAMILIES = [
    ("wav2vec2", {}),
    ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True, "normalises": False}),
    ("hubert", {}),
    ("hubert", {"conv_pos_batch_norm": True, "feat_proj_layer_norm": False}),
    ("wavlm", {}),
    ("unispeech", {}),
    ("unispeech-sat", {}),
    ("data2vec-audio", {}),
    ("sew", {}),
    ("sew-d", {}),
    ("wav2vec2-conformer", {}),
]


@pytest.fixture
def data(here):
    write_data("data", 5)


def assert_as_transformers(run, model, name, tolerance=1e-4):
    """`forward` and `decode` batch the utterances, where transformers gets each alone."""
    scores, words = recognised_by_transformers(name, waveforms())
    run("forward", model, "data", "ark:scores")
    assert_same(matrices("scores"), scores, tolerance)
    run("decode", model, "data", "decoded", "--scores", "ark:scores")
    assert table("decoded/text") == words and any(words.values())


@pytest.mark.parametrize(("model_type", "fields"), FAMILIES)
def test_each_family_and_its_export_give_the_scores_of_transformers(run, data, model_type, fields):
    save_tiny("original", model_type, **fields)
    run("import-hf", "original", "model")
    shutil.move("original", "moved")
    assert_as_transformers(run, "model", "moved")
    run("export-hf", "model", "exported")
    assert_as_transformers(run, "model", "exported")
    assert json.loads(Path("exported/vocab.json").read_text()) == json.loads(Path("moved/vocab.json").read_text())


def test_wav2vec2_base_and_its_export_give_the_scores_of_transformers(run, here):
    speech = sorted(SHARED.glob("speechocean762/WAVE/SPEAKER0001/*.opus"))[:3]
    if speech:
        recordings(**{path.stem: path for path in speech})
    else:
        write_data("data", 3)
    run("import-hf", "facebook/wav2vec2-base-960h", "model")
    run("export-hf", "model", "exported")
    run("forward", "model", "data", "ark:scores")
    run("decode", "model", "data", "decoded", "--scores", "ark:scores")
    for name in "facebook/wav2vec2-base-960h", "exported":
        scores, words = recognised_by_transformers(name, waveforms())
        assert_same(matrices("scores"), scores, 1e-3)
        assert table("decoded/text") == words


def test_whispers_encoder_gives_the_states_of_transformers(run, fails, here):
    from seqtrain.engines.loading import ModelToRun

    write_data("data", 2)
    assert "no output layer" in run("import-hf", "openai/whisper-tiny", "model").err
    fails("decode", "model", "data", "out", saying="output layer")
    flags = "--criterion", "ctc", "--units", "char", "--freeze", "base", "--epochs", 1
    run("train", "data", "exp", "--init", "model", *flags)
    fails("export-hf", "exp", "folder", saying="Whisper")

    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    head = ModelToRun(Path("exp")).load().scorer.module.output
    run("forward", "exp", "data", "ark:scores")
    scores = matrices("scores")
    for key, samples in waveforms().items():
        with torch.no_grad():
            states = encoder(extractor(samples, sampling_rate=16000, return_tensors="pt").input_features)[0][0]
            expected = head(states[: -(-len(samples) // 320)]).log_softmax(1)
        np.testing.assert_allclose(scores[key], expected, atol=1e-3)


@pytest.mark.parametrize("units", ["char", "word"])
def test_an_encoder_with_no_head_gets_one_and_goes_back_with_its_tokens(run, data, units):
    save_tiny("original", "hubert", has_head=False)
    run("import-hf", "original", "model")
    run("train", "data", "exp", "--init", "model", "--criterion", "ctc", "--units", units, "--epochs", 1)
    before, after = (load_model(Path(name)).scorer.arrays for name in ("model", "exp"))
    is_changed = {name: not np.array_equal(before[name], after[name]) for name in before}
    assert not any(is_changed[name] for name in before if "feature_extractor" in name)
    assert is_changed["base.encoder.layers.0.attention.q_proj.weight"]
    run("export-hf", "exp", "exported")
    assert_as_transformers(run, "exp", "exported")


def test_a_stored_import_gives_the_scores_that_transformers_gave(run, here):
    soundfile.write("chirp.wav", np.sin(np.arange(2000) ** 2 / 2000) / 2, 16000)
    recordings(chirp="chirp.wav")
    run("forward", STORED / "imported-v5.model", "data", "ark:scores")
    assert_same(matrices("scores"), matrices(STORED / "imported-v5.txt"), 1e-4)


def test_a_checkpoint_cannot_run_code(run, fails, data):
    save_tiny("original")
    Path("original/custom.py").write_text("open('ran', 'w')")
    config = json.loads(Path("original/config.json").read_text())
    remote = {"auto_map": {"AutoConfig": "custom.Config", "AutoModelForCTC": "custom.Model"}}
    Path("original/config.json").write_text(json.dumps(config | remote))
    run("import-hf", "original", "model")
    run("forward", "model", "data", "ark:scores")
    Path("original/config.json").write_text(json.dumps(config | remote | {"model_type": "custom"}))
    fails("import-hf", "original", "other", saying=["custom", "wav2vec2, hubert"])
    Path("original/config.json").write_text(json.dumps(config))
    Path("original/model.safetensors").rename("original/pytorch_model.bin")
    fails("import-hf", "original", "other", saying="pickled weights are never read")
    assert not Path("ran").exists() and not Path("other").exists()


def test_a_broken_checkpoint_and_a_model_of_another_kind_are_refused(run, fails, data):
    Path("empty").mkdir()
    fails("import-hf", "empty", "model", saying=["empty", "config.json"])
    save_tiny("original")
    config = json.loads(Path("original/config.json").read_text())
    Path("original/config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    fails("import-hf", "original", "model", saying=["original", "lack"])
    Path("original/model.safetensors").write_bytes(b"cut")
    fails("import-hf", "original", "model", saying="original")
    fails("export-hf", STORED / "v1-tdnn.model", "folder", saying="import-hf")
    assert not Path("model").exists() and not Path("folder").exists()
