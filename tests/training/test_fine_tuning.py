"""New output layers, frozen layers, and the folders of large models."""

from pathlib import Path

import numpy as np
import pytest

from seqtrain.model.model_file import load_model
from seqtrain.training.experiment import Experiment
from tests.helpers.paths import ROOT
from tests.helpers.runs import checkpoints, errors, training
from tests.helpers.synthetic import SMALL

pytestmark = pytest.mark.usefixtures("corpus")

MODULE = "--scorer", "tests.helpers.modules:normed"
PLAIN_SGD = """
[optimiser]
name = "sgd"
learning_rate = 0.001
momentum = 0.0
weight_decay = 0.0
warmup = 0.0
decay = "none"
[training]
window_utterances = 24
valid_share = 0.0
"""


@pytest.fixture(params=["built-in", "module"])
def scorer(request, run):
    """Trains `start`, and gives the flags that name its scorer."""
    named = ()
    if request.param == "module":
        pytest.importorskip("torch", reason="PyTorch is not installed")
        Path("small.toml").write_text(SMALL.replace("[scorer]\nlayers = 2\nwidth = 32", ""))
        named = MODULE
    run(*training("ce", "start"), *named, "--epochs", 3)
    return named


def changes(folder="exp"):
    before, after = (load_model(Path(name)).scorer.arrays for name in ("start", folder))
    return {name: after[name] - before[name] for name in before if after[name].shape == before[name].shape}


def test_a_new_output_layer_takes_other_units_and_keeps_the_rest(run, fails, scorer):
    further = *training("ctc"), *scorer, "--init", "start"
    fails(*training("ctc"), *scorer, "--new-output", saying="--init")
    fails(*further, "--num-outputs", 5, saying="--new-output")
    run(*further, "--new-output", "--freeze-steps", 1000, "--epochs", 25, "--output-learning-rate", 0.05)
    model = load_model(Path("exp"))
    assert (model.scorer.outputs, model.outputs.has_blank, model.outputs.log_priors, model.outputs.pdf_of_id) == (
        5,
        True,
        None,
        None,
    )
    assert len(changes()) == len(model.scorer.arrays) - 2
    assert not any(each.any() for each in changes().values())
    assert errors(run, "--words", "words.txt", *scorer) < 36  # of 72


def test_layers_are_frozen_for_good_or_for_the_first_updates(run, fails, scorer):
    further = *training("ce"), *scorer, "--init", "start", "--epochs", 1, "--restart"
    first = next(name for name in load_model(Path("start")).scorer.arrays if "." in name).rpartition(".")[0]
    run(*further, "--freeze", first)
    moved = {name: each.any() for name, each in changes().items() if name != "gain"}
    assert moved == {name: not name.startswith(f"{first}.") for name in moved}

    run(*further, "--freeze-steps", 100)
    assert sum(each.any() for each in changes().values()) == 2
    run(*further, "--freeze-steps", 3)
    assert all(each.any() for name, each in changes().items() if name != "gain")
    fails(*further, "--freeze", "encoder", saying=["encoder", first])
    fails(*further, "--freeze", "*", saying="nothing would learn")


def test_the_output_layer_has_its_own_rate(run, scorer):
    """One update of plain SGD is proportional to the rate."""
    Path("small.toml").write_text(PLAIN_SGD)
    for folder, flags in ("alike", []), ("faster", ["--output-learning-rate", 0.01]):
        run(*training("ce", folder), *scorer, "--init", "start", "--epochs", 1, *flags)
    alike, faster = changes("alike"), changes("faster")
    for place, name in enumerate(reversed(alike)):
        np.testing.assert_allclose(faster[name], alike[name] * (10 if place < 2 else 1), atol=2e-6)
    assert np.abs(alike[next(reversed(alike))]).max() > 2e-6


def test_running_out_of_gpu_memory_says_what_to_lower_and_resumes_with_it(run, fails, torch, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    Path("small.toml").write_text(SMALL.replace("[scorer]\nlayers = 2\nwidth = 32", ""))
    flags = "--scorer", "tests.helpers.modules:greedy", "--epochs", 3
    run(*training("ce", "whole"), *flags)
    Path("crowded").touch()
    fails(*training("ce"), *flags, saying="--streams 1")
    assert "of epoch 2" in run(*training("ce"), *flags, "--streams", 1).err
    ours, whole = (load_model(Path(name)).scorer.weights for name in ("exp", "whole"))
    np.testing.assert_allclose(ours, whole, atol=1e-4)


def test_a_large_models_folder_keeps_one_checkpoint_and_no_epochs(run, monkeypatch):
    monkeypatch.setattr("seqtrain.training.preparation._LARGE_MODEL", 100)
    save = Experiment.save
    counts = []

    def counting(*arguments, **keywords):
        save(*arguments, **keywords)
        counts.append(len(checkpoints()))

    monkeypatch.setattr(Experiment, "save", counting)
    run(*training("ce"), "--epochs", 3)
    assert set(counts) == {1}
    assert len({path.stat().st_ino for path in Path("exp").glob("*.model")}) == 1
