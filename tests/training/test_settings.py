"""Flags and TOML files."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from seqtrain.criteria.registry import main_class
from seqtrain.model.model_file import load_model
from seqtrain.training.corpus_size import CorpusSize
from seqtrain.training.request import Request
from seqtrain.training.resolve import resolve
from tests.helpers.paths import ROOT, STORED
from tests.helpers.runs import start_for, training
from tests.helpers.synthetic import (
    SMALL,
    SUPERVISION,
)

pytestmark = pytest.mark.usefixtures("corpus")


def test_the_manual_shows_the_true_defaults():
    toml = re.search(r"```toml\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)[1]
    Path("shown.toml").write_text(toml)
    shown = Request.read(Path("shown.toml"), {}).config()
    usual = Request({"supervision": {"criterion": "ce"}}).config()
    assert shown.scorer.hidden_layers() == usual.scorer.hidden_layers()
    assert replace(shown, scorer=replace(shown.scorer, dilation=None)) == usual


def test_the_manual_shows_the_true_defaults_for_five_hours_of_filterbanks():
    toml = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)[1]
    Path("shown.toml").write_text(toml)
    flags = {"supervision": {"criterion": "lfmmi"}}
    usual = resolve(flags, criterion=main_class("lfmmi"), size=CorpusSize(1500, 40, 5.0))
    assert Request.read(Path("shown.toml"), flags).config() == usual


def test_an_initial_model_overrides_the_defaults_for_filterbanks():
    initial = load_model(STORED / "v1-tdnn.model")
    config = resolve({}, initial=initial, criterion=main_class("smbr"), size=CorpusSize(1500, 40, 5.0))
    assert (config.scorer, config.features) == (initial.scorer.settings, initial.front_end.settings)
    assert config.training.epochs == 4


def test_a_flag_overrides_the_file(run):
    Path("small.toml").write_text(SMALL + 'epochs = 9\n[supervision]\ncriterion = "ce"\nalignments = "ark:pdfs.txt"\n')
    assert "epoch 2/2" in run("train", "data", "exp", "--config", "small.toml", "--epochs", 2).err


@pytest.mark.parametrize(
    ("toml", "saying"),
    [
        ("[scorer]\nwidht = 3", "small.toml: scorer: unknown key widht"),
        ("[scoring]", "unknown key scoring"),
        ("[training]\nepochs = 0", "training.epochs: expected int >= 1"),
        ("[optimiser]\nlearning_rate = nan", "optimiser.learning_rate"),
        ("[scorer]\nwidth = [3]", "1 values, but there are 5 layers"),
        ("[scorer]\nwidth = 100000", "the limit is"),
        ("[criteria.mmi]\nbost = 1", "bost: unknown key"),
        ("[criteria.mmmi]\nboost = 1", "[criteria.mmmi]"),
        ("epochs 3", "line 1"),
    ],
)
def test_bad_settings(fails, toml, saying):
    arguments = training("mmi" if "criteria" in toml else "ce")
    Path("small.toml").write_text(toml)
    fails(*arguments, saying=saying)


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ([], "give --criterion"),
        (["--criterion", "mni"], "unknown criterion `mni`"),
        (["--criterion", "ce=x"], "NAME=WEIGHT"),
        (["--criterion", "ce"], "needs --alignments"),
        (["--criterion", "ctc", "--units", "phone"], "--lexicon"),
        ([*SUPERVISION["ce"], "--lattices", "ark:lat.txt"], "--lattices does not apply"),
        ([*SUPERVISION["smbr"], "--boost", 1], "--boost does not apply"),
        ([*SUPERVISION["mmi"], "--acoustic-scale", 0], "acoustic_scale"),
        ([*SUPERVISION["mmi"], "--silence-phones", "1:9"], "phones 1..4"),
        ([*SUPERVISION["ce"], "--alignments", "ark:pdfs.txt"], "transition-id 0 is outside 1..16"),
        ([*SUPERVISION["ce"], "--scorer", "gru"], "unknown scorer gru"),
        ([*SUPERVISION["lfmmi"], "--subsampling", 9], "too few frames"),
        ([*SUPERVISION["ce"], "--config", "absent.toml"], "absent.toml"),
    ],
)
def test_a_wrong_set_up_writes_nothing(fails, flags, saying):
    start = start_for("mmi") if {"mmi", "smbr"} & set(flags) else ()
    fails("train", "data", "exp", *flags, *start, saying=saying)
    assert not Path("exp").exists()
