"""Features that no longer fit their audio or their list are refused, and what is left out adds up."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.paths import STORED
from tests.helpers.runs import table
from tests.helpers.synthetic import assert_same, matrices, write_lines

TRAIN = "exp", "--criterion", "ctc", "--epochs", 1, "--threads", 1
STALE = "out of date"


def record(name, seconds=0.5, text="yes", seed=0):
    path = Path("clips", f"{name}.wav")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(noise(seconds, seed=seed)))
    if text is not None:
        path.with_suffix(".txt").write_text(text)


@pytest.fixture
def data(run, here):
    for seed, name in enumerate(["bob/x", "bob/y", "cat/x", "cat/y"]):
        record(name, seed=seed)
    run("data", "import", "clips", "data")
    run("features", "data")


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.parametrize("folder", ["data", "part", "fast"])
def test_changed_audio_makes_features_stale_wherever_they_are_listed(run, fails, data, folder):
    run("data", "subset", "data", "part", "--first", 2)
    run("features", "data", "--speeds", "0.9", "--out", "fast")
    record("bob/y", seed=9)
    fails("train", folder, *TRAIN, saying=["bob-y", STALE, "clips/bob/y.wav"])
    assert STALE in fails("validate", folder, saying="problems found: 1").out


def test_a_kept_survey_does_not_hide_stale_features(run, fails, data, here, monkeypatch):
    monkeypatch.setattr("seqtrain.training.corpus._KEPT_BYTES", 1)
    monkeypatch.setattr("seqtrain.training.kept_survey.cache_home", lambda: here / "cache")
    run("train", "data", *TRAIN)
    assert "no file has changed" in run("train", "data", *TRAIN).err
    record("cat/y", seed=9)
    fails("train", "data", *TRAIN, saying=["cat-y", STALE])


def test_changed_segments_or_conversions_make_them_stale(run, fails, data):
    write_lines("data/segments", {key: [key, 0, -1] for key in table("data/text")})
    run("validate", "data")
    edit("data/segments", "cat-x 0 -1", "cat-x 0 0.3")
    fails("train", "data", *TRAIN, saying=["cat-x", "its segment"])
    run("features", "data")
    place = Path("clips/cat/y.wav").absolute()
    edit("data/wav.scp", str(place), f"sox {place} -t wav - speed 0.9 |")
    fails("train", "data", *TRAIN, saying=["cat-y", "its line in wav.scp"])
    run("features", "data")
    run("train", "data", *TRAIN)


def test_audio_that_is_touched_moved_or_gone_changes_nothing(run, data):
    os.utime("clips/bob/x.wav", (1000, 1000))
    run("validate", "data")
    shutil.copytree("clips", "moved", copy_function=shutil.copy)
    edit("data/wav.scp", "/clips/", "/moved/")
    run("validate", "data")
    shutil.rmtree("moved")
    run("validate", "data")


def test_a_split_does_not_read_what_has_taken_its_features_place(run, fails, data):
    run("data", "subset", "data", "part", "--first", 2)
    record("ann/x")
    record("ann/y")
    run("data", "import", "clips", "data")
    run("features", "data")
    fails("train", "part", *TRAIN, saying="has been written again")
    for name in "feats", "cmvn":
        fails("copy", "matrix", f"scp:part/{name}.scp", "ark:out", saying="has been written again")


def test_any_archive_of_ours_is_checked_and_kaldis_renamings_pass(run, fails, here):
    Path("in").write_text("a-1 [ 1 ]\nb-1 [ 2 ]\n")
    run("copy", "vector", "ark:in", "ark,scp:v.ark,v.scp")
    Path("old.scp").write_text("".join(f"rev1-{line}" for line in Path("v.scp").read_text().splitlines(True)))
    assert run("copy", "vector", "scp:old.scp", "ark,t:-").out.split()[::4] == ["rev1-a-1", "rev1-b-1"]
    Path("in").write_text("b-1 [ 2 ]\na-1 [ 1 ]\n")
    run("copy", "vector", "ark:in", "ark,scp:v.ark,v.scp")
    fails("copy", "vector", "scp:old.scp", "ark,t:-", saying=["rev1-a-1", "written again"])


def test_another_tools_archive_may_be_listed_under_any_keys(run, here):
    Path("m.ark").write_text("a [ 1 ]\n")
    Path("m.scp").write_text("other m.ark:2\n")
    assert_same(matrices("scp:m.scp"), {"other": [[1]]})


def test_listed_utterances_with_no_features_are_named_and_counted(run, fails, data):
    lines = Path("data/feats.scp").read_text().splitlines(keepends=True)
    Path("data/feats.scp").write_text("".join(lines[:3]))
    log = run("train", "data", *TRAIN).err
    assert "skipping cat-y: no features" in log and "1 skipped (no features: 1)" in log
    assert "1 utterances of data are not in data/feats.scp: cat-y" in run("decode", "exp", "data", "out").err

    Path("data/feats.scp").write_text(lines[0])
    fails("train", "data", *TRAIN, "--restart", saying="75% of the utterances")
    assert "3 utterances of data have no features" in run("data", "subset", "data", "all").err
    fails("train", "all", *TRAIN, "--restart", saying="75% of the utterances")
    run("data", "subset", "data", "chosen", "--keep", "data/feats.scp")
    run("train", "chosen", *TRAIN, "--restart")


def test_the_limit_counts_speech(run, fails, here):
    for name in "abc":
        record(name)
    record("long", 6, text=None)
    fails("data", "import", "clips", "data", saying=["25% of the utterances and 80% of the speech", "--max-skipped"])
    record("long", 6, text="far too many letters " * 30)
    run("data", "import", "clips", "data")
    run("features", "data")
    fails("train", "data", *TRAIN, saying="25% of the utterances and 81% of the speech")
    run("train", "data", *TRAIN, "--max-skipped", 0.9)


def test_the_limit_holds_from_import_to_training(run, fails, here):
    for number in range(10):
        record(f"s{number % 2}/{number}", text=None if number < 3 else "no " * 50 if number == 9 else "no")
    run("data", "import", "clips", "data")
    for name in "s0/4", "s1/5":
        Path(f"clips/{name}.wav").write_text("damaged")
    run("features", "data", "--out", "made")
    run("data", "split", "made", "one", "other")
    run("data", "combine", "one", "other", "both")
    assert json.loads(Path("both/kept.json").read_text())["utterances"] == pytest.approx(0.5)
    fails("train", "both", *TRAIN, saying=["60% of the utterances", "earlier steps"])
    Path("clips/s0/6.wav").write_text("damaged")
    fails("features", "data", saying="60% of the utterances")


def test_empty_transcripts_are_named_and_many_are_an_error(run, fails, data):
    write_lines("data/text", {"bob-x": [], "bob-y": ["yes"], "cat-x": ["yes"], "cat-y": ["yes"]})
    assert "1 of 4 transcripts are empty, and are learnt as silence: bob-x" in run("train", "data", *TRAIN).err
    write_lines("data/text", {"bob-x": [], "bob-y": [], "cat-x": [], "cat-y": ["yes"]})
    fails("train", "data", *TRAIN, "--restart", saying="3 of 4 transcripts are empty")
    Path("lexicon.txt").write_text("yes Y\n")
    run("lang", "lexicon.txt", "lang")
    fails("graph", "lang", "lang", "--data", "data", saying="3 of 4 transcripts are empty")
    record("bob/x", text=" \n")
    assert "skipping bob-x: empty transcript" in run("data", "import", "clips", "again").err


def test_a_name_that_is_not_utf8_can_be_recorded(run, here):
    Path("a.wav").write_bytes(encoded(noise(0.5)))
    recordings(a="a.wav")
    Path("data").rename(folder := os.fsdecode(b"caf\xe9"))
    run("features", folder, "--out", "made")
    run("validate", "made")


def test_stored_origins_and_losses_of_version_1_still_count(run, fails, here):
    shutil.copytree(STORED / "v1-origins", here, dirs_exist_ok=True)
    fails("train", "data", *TRAIN, "--max-skipped", 0.4, saying="50% of the utterances")
    run("validate", "data")
    record("a", 0.1, seed=1)
    assert STALE in fails("validate", "data", saying="problems found: 1").out
