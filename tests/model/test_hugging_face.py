"""`import-hf` and `export-hf`, against transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain.model.model_file import load_model
from seqtrain.model.names import is_of_transformers
from seqtrain.training.metrics import read_metrics
from tests.helpers.audio import recordings, waveforms
from tests.helpers.paths import SHARED, STORED
from tests.helpers.pretrained import (
    PARAKEETS,
    TOKENS,
    recognised_by_transformers,
    save_parakeet,
    save_tiny,
    torch,
    transformers,
    words_by_parakeet,
)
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
    run("forward", "facebook/wav2vec2-base-960h", "data", "ark:scores")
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


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


def test_weights_in_pytorchs_own_format_keep_their_vocabulary_and_their_normalisation(run, data):
    save_tiny("original", normalises=False)
    torch.save(transformers.AutoModelForCTC.from_pretrained("original").state_dict(), "weights.bin")
    shutil.copytree("original", "old", ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.move("weights.bin", "old/pytorch_model.bin")
    assert_as_transformers(run, "old", "original")


@pytest.mark.filterwarnings("ignore:Using the model-agnostic")
@pytest.mark.parametrize("kind", PARAKEETS)
def test_parakeet_and_its_export_give_the_words_of_transformers(run, data, kind):
    save_parakeet("original", kind)
    run("import-hf", "original", "model")
    run("export-hf", "model", "exported")
    run("decode", "model", "data", "decoded")
    for name in "original", "exported":
        assert table("decoded/text") == words_by_parakeet(name, kind, waveforms())
    assert sum(map(len, table("decoded/text").values())) > 3


def test_parakeet_runs_where_the_extractor_of_transformers_needs_librosa(run, fails, data, monkeypatch):
    def lacking(*arguments, **keywords):
        raise ImportError("librosa")

    save_parakeet("original", "ctc")
    expected = words_by_parakeet("original", "ctc", waveforms())
    monkeypatch.setattr(transformers.ParakeetFeatureExtractor, "__init__", lacking)
    run("decode", "original", "data", "decoded", "--precision", "float32")
    assert table("decoded/text") == expected
    fails("export-hf", "original", "exported", saying="needs librosa")
    assert not Path("exported/model.safetensors").exists()


def test_parakeets_shortcuts_change_nothing(here):
    from seqtrain.engines.loading import ModelToRun

    save_parakeet("original", "tdt")
    plain, quick = (ModelToRun(Path("original")).load().scorer.module.eval() for _ in range(2))
    quick.prepare_to_recognise()
    torch.manual_seed(0)
    with torch.no_grad():
        for waveform in map(torch.randn, (21_000, 70_001, 900, 20_480, 41_000)):
            np.testing.assert_allclose(quick.encode_one(waveform), plain.encode_one(waveform), atol=1e-4)
        for lengths in (90, 20, 7), (12, 30):
            batch = [torch.randn(length, 16) for length in lengths]
            np.testing.assert_allclose(quick.from_first_layer(batch), plain.from_first_layer(batch), atol=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("int16", 0.005), ("int8", 0.1)])
def test_a_model_whose_mapped_weights_are_packed_and_let_go_scores_alike(run, data, precision, tolerance):
    save_tiny("original", hidden_size=256, intermediate_size=256)
    run("import-hf", "original", "model")
    stored = Path("model").read_bytes()
    run("forward", "original", "data", "ark:exact")
    for name in "original", "model":
        run("forward", name, "data", "ark:rounded", "--precision", precision)
        exact, rounded = (np.concatenate(list(matrices(each).values())) for each in ("exact", "rounded"))
        assert np.linalg.norm(rounded - exact) < tolerance * np.linalg.norm(exact)
    assert Path("model").read_bytes() == stored


@pytest.mark.parametrize(("precision", "tolerance"), [("int16", 0.002), ("int8", 0.05)])
def test_a_joint_that_is_packed_for_the_search_scores_alike(here, precision, tolerance):
    from seqtrain.engines.loading import ModelToRun

    save_parakeet("original", "tdt", joint_width=256)
    encoded = np.random.default_rng(0).standard_normal((2, 256), np.float32)
    found = []
    for each in "float32", precision:
        joint = ModelToRun(Path("original"), precision=each).load().scorer.joint.stepping()
        predictions = joint.after([joint.start()] * 2, [3, 5])
        found.append(joint.logits(encoded, np.array([prediction.vector for prediction in predictions])))
    assert 0 < np.linalg.norm(found[1] - found[0]) < tolerance * np.linalg.norm(found[0])


def test_fairseqs_blank_is_not_the_tokenizers_padding(run, data):
    save_tiny("original", pad_token_id=3)
    vocabulary = {token.replace("<unk>", "<s>"): number for number, token in enumerate(TOKENS)}
    Path("original/vocab.json").write_text(json.dumps(vocabulary))
    transformers.Wav2Vec2CTCTokenizer("original/vocab.json", eos_token=None, unk_token="f").save_pretrained("original")
    assert load_model(Path("original")).outputs.units.symbols == (*"abc d", "<pad>", *"ef")


def test_transcripts_take_the_only_case_that_a_model_has(run, data):
    save_tiny("original")
    losses = []
    for case in str.lower, str.upper:
        lines = (f"{key} {case(' '.join(words))}\n" for key, words in table("data/text").items())
        Path("data/text").write_text("".join(lines))
        run("train", "data", case.__name__, "--init", "original", "--criterion", "ctc", "--epochs", 1)
        losses.append(read_metrics(Path(case.__name__))[-1].train["loss"])
    assert losses[0] == losses[1]


def test_parakeets_loss_is_that_of_transformers(run, data):
    save_parakeet("original", "tdt")
    network = transformers.ParakeetForTDT.from_pretrained("original").eval()
    processor = transformers.AutoProcessor.from_pretrained("original")
    texts = table("data/text")
    batches = (processor(samples, " ".join(texts[key]), sampling_rate=16000) for key, samples in waveforms().items())
    expected = sum(network(**batch, reduction="sum").loss.item() for batch in batches)
    found = json.loads(run("evaluate", "original", "data", "--json").out)
    assert found["loss"] * found["frames"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("add_adapter", [False, True])
def test_w2v_bert_and_its_export_give_the_scores_of_transformers(run, data, add_adapter):
    save_tiny("original", "wav2vec2-bert", add_adapter=add_adapter, output_hidden_size=32)
    run("export-hf", "original", "exported")
    for name in "original", "exported":
        assert_as_transformers(run, "original", name, 5e-3)  # its filterbanks are float64, which tells on pure tones


def test_mms_needs_a_language_and_takes_its_adapters_and_its_letters(run, fails, data):
    from safetensors.torch import save_file

    save_tiny("mms", adapter_attn_dim=4, do_stable_layer_norm=True)
    letters = {"eng": TOKENS, "fra": ["<pad>", "|", "<unk>", *"\xe9\xe7xyzwv"]}
    Path("mms/vocab.json").write_text(
        json.dumps({name: {t: n for n, t in enumerate(each)} for name, each in letters.items()})
    )
    transformers.Wav2Vec2CTCTokenizer(
        "mms/vocab.json", target_lang="eng", bos_token=None, eos_token=None
    ).save_pretrained("mms")
    french = transformers.AutoModelForCTC.from_pretrained("mms", vocab_size=10, ignore_mismatched_sizes=True).eval()
    adapters = {name: each.detach().normal_(std=0.5) for name, each in french._get_adapters().items()}
    save_file(adapters, "mms/adapter.fra.safetensors")

    fails("import-hf", "mms", "model", saying=["2 languages", "mms:eng", "fra"])
    fails("import-hf", "mms:fr", "model", saying=["lacks the language `fr`", "mms:fra"])
    run("import-hf", "mms:fra", "model")
    assert load_model(Path("model")).outputs.units.symbols == (" ", "<unk>", *"\xe9\xe7xyzwv")
    run("export-hf", "model", "exported")
    assert_as_transformers(run, "model", "exported")
    exported = transformers.AutoModelForCTC.from_pretrained("exported")._get_adapters()
    assert all(torch.equal(exported[name], values) for name, values in adapters.items())


def test_a_model_of_phonemes_goes_back_with_spaces_between_them(run, data):
    save_tiny("original", has_head=False)
    run("train", "data", "exp", "--init", "original", "--criterion", "ctc", "--lexicon", "lexicon.txt", "--epochs", 1)
    run("export-hf", "exp", "exported")
    assert transformers.AutoTokenizer.from_pretrained("exported").decode([1, 1, 0, 2, 3]) == "A B C"
    assert load_model(Path("exported")).outputs.units == load_model(Path("exp")).outputs.units


@pytest.mark.parametrize(
    ("name", "is_the_hubs"),
    [
        ("nvidia/parakeet", True),
        ("facebook/mms:fra", True),
        ("exp/ce", False),
        ("here/ce", False),
        ("a/b.model", False),
        ("a/b/c", False),
        ("ce", False),
    ],
)
def test_only_a_name_that_can_mean_nothing_here_is_the_hubs(here, name, is_the_hubs):
    Path("here").mkdir()
    assert is_of_transformers(Path(name)) == is_the_hubs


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
    Path("original/model.safetensors").unlink()
    torch.save({"lm_head.weight": Trap()}, "original/pytorch_model.bin")
    fails("import-hf", "original", "other", saying="could run code")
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
