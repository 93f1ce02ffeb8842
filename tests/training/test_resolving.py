"""A run's settings are worked out once, and a resumed run takes them from its record."""

import json
from pathlib import Path

import pytest

from seqtrain.cli import display
from seqtrain.criteria.lfmmi import LatticeFreeMmi
from seqtrain.training import preparation, resolve
from tests.helpers.runs import assert_same_run, training
from tests.helpers.synthetic import SUPERVISION

pytestmark = pytest.mark.usefixtures("corpus")

LFMMI = *SUPERVISION["lfmmi"], "--subsampling", 1, "--threads", 1


def test_a_stopped_run_resumes_exactly_after_the_defaults_have_changed(run, stopped_by_a_full_disk, monkeypatch):
    monkeypatch.setattr(LatticeFreeMmi, "training_defaults", {"training": {"epochs": 3}, "scorer": {"width": 16}})
    run("train", "data", "alone", *LFMMI)
    stopped_by_a_full_disk("train", "data", "exp", *LFMMI)

    changed = {"training": {"epochs": 2}, "scorer": {"width": 8}, "optimiser": {"learning_rate": 0.1}}
    monkeypatch.setattr(LatticeFreeMmi, "training_defaults", changed)
    monkeypatch.setattr(LatticeFreeMmi.__init__, "__defaults__", (0.3, 0.0))  # of --leaky-hmm
    monkeypatch.setattr(preparation, "criterion_defaults", lambda outputs: {"output_l2": 0.01})
    monkeypatch.setattr(resolve, "BY_SCORER", {"tdnn": {"features": {"deltas": 0}}})
    assert "resuming" in run("train", "data", "exp", *LFMMI).err
    assert_same_run("exp", "alone")

    run("train", "data", "new", *LFMMI)
    config = json.loads(Path("new/run.json").read_text())["config"]
    assert config["criteria"]["lfmmi"] == {"leaky_hmm": 0.3, "output_l2": 0.01}
    assert (config["training"]["epochs"], config["features"]["deltas"]) == (2, 0)


def test_only_what_is_given_again_is_compared(run, fails, stopped_by_a_full_disk):
    flags = "--epochs", 3, "--boost", 0.1, "--valid", "data", "--threads", 1
    run(*training("mmi", "alone"), *flags)
    stopped_by_a_full_disk(*training("mmi"), *flags)
    fails("train", "data", "exp", "--epochs", 4, saying="epochs was 3, and is now 4")
    fails("train", "data", "exp", "--boost", 0, saying="boost was 0.1, and is now 0.0")
    fails("train", "data", "exp", *SUPERVISION["ctc"], saying="criterion was mmi, and is now ctc")
    fails("train", "data", "exp", "--output-learning-rate", 0.1, saying="output_learning_rate was")
    run("train", "data", "exp", "--threads", 1)
    assert_same_run("exp", "alone")


@pytest.mark.parametrize(
    ("table", "key", "value", "flag"),
    [
        ("supervision", "criterion", "evil:Criterion", "--criterion evil:Criterion"),
        ("scorer", "name", "evil:build", "--scorer evil:build"),
        ("supervision", "labels", "ark:touch ran |", "--allow-commands"),
    ],
)
def test_a_record_runs_no_code_and_no_command(fails, stopped_by_a_full_disk, table, key, value, flag):
    stopped_by_a_full_disk(*training("ctc"), "--epochs", 3)
    Path("evil.py").write_text("open('ran', 'w')")
    record = json.loads(Path("exp/run.json").read_text())
    record["config"][table][key] = value
    Path("exp/run.json").write_text(json.dumps(record))
    fails("train", "data", "exp", saying=flag)
    assert not Path("ran").exists()


def test_the_time_left_of_a_resumed_run_follows_its_own_pace(monkeypatch, caplog):
    now = [0]
    monkeypatch.setattr(display.time, "monotonic", lambda: now[0])
    caplog.set_level("INFO", "seqtrain")
    with display.progress() as watch:
        watch(0.8, "epoch 9")
        now[0] = 60
        watch(0.9, "epoch 10")
    assert "epoch 10, 0:01:00 left" in caplog.text


def test_a_path_in_a_record_is_never_taken_for_a_command(fails, stopped_by_a_full_disk):
    stopped_by_a_full_disk("train", "data", "exp", "--criterion", "ctc", "--units", "word", "--epochs", 3)
    Path("touch ran |").write_text("no vectors")
    record = json.loads(Path("exp/run.json").read_text())
    record["paths"]["vectors"] = "touch ran |"
    Path("exp/run.json").write_text(json.dumps(record))
    fails("train", "data", "exp", saying="touch ran |")
    assert not Path("ran").exists()
