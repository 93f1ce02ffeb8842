"""Fine-tuning a pretrained model's top layers, in its own style, and `build --init`."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.units import Units
from seqtrain.model.model_file import load_model
from seqtrain.scorers.precision import tile_for
from seqtrain.training.style import Lacks, Stylist
from seqtrain.training.top_layers import LayerSizes, layers_to_train
from tests.helpers.pretrained import save_parakeet, save_tiny, torch
from tests.helpers.runs import assert_same_run, table
from tests.helpers.synthetic import write_lines
from tests.helpers.tones import write_data

HEARD = ["Well, I met Anna.", "So I saw it. Then Anna left the USA.", "Is it?"]


@pytest.mark.parametrize(
    ("lacks", "truth", "heard", "expected"),
    [
        ((True, True), "WELL I MET ANNA", "Well, I met Anna.", "Well, I met Anna."),
        ((True, True), "WELL I MET ANNA", "Bell, eye met, and her?", "Well I met, Anna?"),
        ((True, True), "GOOD JOB", "\u0413\u043e\u0434 \u0434\u0436\u0430\u043f.", "Good job."),
        ((True, True), "I SAW IT THEN THE USA", "I saw it. Then the USA", "I saw it. Then the USA"),
        ((True, True), "IT'S TWENTY FIVE", "It's 25.", "It's twenty five."),
        ((True, True), "ANNA AND I", "", "Anna and I."),
        ((False, True), "we met McCoy", "We met, Mccoy.", "we met, McCoy."),
        ((True, False), "WELL; I LEFT!", "Well, I left.", "Well; I left!"),
        ((True, True), "", "Well.", ""),
    ],
)
def test_the_true_words_take_the_models_style(lacks, truth, heard, expected):
    stylist = Stylist(Lacks(*lacks), [each.split() for each in HEARD])
    assert stylist.styled(truth.split(), heard.split()) == expected.split()


def test_only_what_the_model_writes_and_the_transcripts_never_have_is_lacking():
    styled = Units("char", tuple("aA. "))
    assert Lacks.of(styled, [["A"], ["AA"]]) == (True, True)
    assert Lacks.of(styled, [["Aa"], ["a"]]) == (False, True)
    assert Lacks.of(styled, [["Aa."], ["a"]]) == (False, False)
    assert Lacks.of(Units("char", ("<unk>", "A", "'")), [["A"]]) == (False, False)


@pytest.mark.parametrize(("gigabytes", "layers"), [(64, 6), (8, 6), (6, 3), (2, 1)])
def test_a_cpu_trains_what_fits_and_at_most_a_quarter(monkeypatch, gigabytes, layers):
    monkeypatch.setattr("seqtrain.training.top_layers._memory", lambda gpu: gigabytes << 30)
    assert layers_to_train(LayerSizes(627_000_000, 25_000_000, 24), None) == layers


@pytest.mark.parametrize(
    "save",
    [
        lambda: save_parakeet("model", "tdt"),
        lambda: save_tiny("model"),
        lambda: save_tiny("model", "hubert", do_stable_layer_norm=True),
        lambda: save_tiny("model", "wav2vec2-bert", add_adapter=True, output_hidden_size=32),
    ],
)
def test_starting_at_a_layer_gives_the_scores_of_the_whole(here, save):
    save()
    module = ModelToRun(Path("model")).load().scorer.module.eval()
    x = torch.randn(2, 9000, 1, generator=torch.Generator().manual_seed(0))
    whole = module(x, [9000, 5000])
    module.first_layer = 1
    module.kept_input = module.input_of_first_layer
    frames = module.subsampling.output_frames(5000)
    torch.testing.assert_close(module(x, [9000, 5000])[:, :frames], whole[:, :frames], atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not tile_for("int16"), reason="this CPU has no int16 products")
@pytest.mark.parametrize("threads", [1, 3])
def test_int16_products_give_pytorchs_values_and_gradients(threads, monkeypatch):
    from seqtrain.scorers.pretrained.tiled_linear import compute_with

    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(300, 257), torch.nn.Conv1d(260, 270, 1))
    x = torch.randn(2, 260, 300, requires_grad=True)

    def results():
        x.grad = None
        layers.zero_grad()
        (y := layers(x)).square().sum().backward()
        return [y.detach(), x.grad, *(each.grad for each in layers.parameters())]

    exact = results()
    compute_with(layers, tile_for("int16"), is_frozen=False)
    for found, expected in zip(results(), exact, strict=True):
        assert 0 < (found - expected).norm() < 0.01 * expected.norm()


@pytest.fixture
def capitals(here):
    write_data("data", 16)
    write_lines("data/text", {key: map(str.upper, words) for key, words in table("data/text").items()})
    save_parakeet("parakeet", "tdt")


def test_frozen_layers_run_once_and_stay_and_a_stopped_run_resumes_exactly(run, capitals, monkeypatch):
    from seqtrain.scorers.pretrained.parakeet import Parakeet
    from seqtrain.training.trainer import Trainer

    calls = []
    encode_one = Parakeet.encode_one
    monkeypatch.setattr(Parakeet, "encode_one", lambda *given: calls.append(1) or encode_one(*given))
    flags = "--init", "parakeet", "--criterion", "tdt", "--top-layers", 1, "--epochs", 3, "--threads", 1
    assert "no case and punctuation" in run("train", "data", "whole", *flags).err
    assert len(calls) == 16 and not Path("whole/frozen").exists()
    styled = table("whole/styled.txt")
    assert {
        key: " ".join(words).upper().translate({44: None, 46: None}).split() for key, words in styled.items()
    } == table("data/text")
    assert not any(" ".join(words).isupper() for words in styled.values())
    before, after = (load_model(Path(name)).scorer for name in ("parakeet", "whole"))
    for name, values in before.arrays.items():
        assert np.array_equal(values, after.arrays[name]) == name.startswith(("base.subsampling", "base.layers.0")), (
            name
        )
    assert np.array_equal(before.buffers, after.buffers)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_close_epoch", lambda self, close=Trainer._close_epoch: (close(self), 1 / 0))
        run("train", "data", "exp", *flags)
    calls.clear()
    assert "resuming" in run("train", "data", "exp", *flags).err and not calls
    assert_same_run("whole", "exp")


def test_a_builds_check_of_the_transcripts_leaves_the_frozen_outputs_for_training(run, capitals, monkeypatch):
    from seqtrain.scorers.pretrained.parakeet import Parakeet

    calls = []
    compute = Parakeet.input_of_first_layer
    monkeypatch.setattr(Parakeet, "input_of_first_layer", lambda *given: calls.append(1) or compute(*given))
    monkeypatch.setattr("seqtrain.tasks.build.portions._FEWEST_TO_CHECK", 1)
    assert "exp/data/short" in run("build", "data", "exp", "--init", "parakeet", "--quick", "--threads", 1).err
    assert len(calls) == 16 and not Path("exp/frozen").exists()


def test_a_build_keeps_the_better_model(run, fails, capitals):
    save_parakeet("parakeet", "ctc")
    verdict = run("build", "data", "good", "--init", "parakeet", "--quick", "--threads", 1).out
    assert "Fine-tuning took it from" in verdict
    assert json.loads(Path("good/run.json").read_text())["config"]["fine_tuning"]["top_layers"] == 1

    Path("more.txt").write_text("Bad cab, deaf face.\nA fed dace.\n")
    again = run("build", "data", "good", "--init", "parakeet", "--quick", "--lm-text", "more.txt", "--threads", 1)
    assert "seqtrain train" not in again.err and load_model(Path("good")).tuning.lm.endswith("lm/large.ngrams")

    run("decode", "parakeet", "data", "own")  # on its own words, the original cannot be beaten
    Path("data/text").write_text(Path("own/text").read_text())
    Path("bad.toml").write_text("optimiser.learning_rate = 3.0\ntraining.epochs = 1")
    for _ in range(2):
        verdict = run("build", "data", "bad", "--init", "parakeet", "--config", "bad.toml").out
        assert "Word error rate: 0.0%" in verdict and "original is kept" in verdict
    first, kept, spoiled = (
        load_model(Path(each)).scorer.weights for each in ("parakeet", "bad", "bad/fine-tuned.model")
    )
    assert np.array_equal(first, kept) and not np.array_equal(first, spoiled)
    fails("build", "data", "bad", "--init", "good", "--config", "bad.toml", saying="--init changed")
