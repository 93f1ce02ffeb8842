"""A large corpus is read before training only once, and again whenever the result could differ."""

import json
import os
import shutil
from pathlib import Path

import pytest

from seqtrain.training import corpus as corpus_module
from tests.helpers.runs import assert_same_run, faulty, table, training
from tests.helpers.synthetic import write_lines

KEPT = "no file has changed since"


@pytest.fixture(autouse=True)
def large_corpus(corpus, monkeypatch):
    monkeypatch.setattr(corpus_module, "_KEPT_BYTES", 20_000)
    monkeypatch.setattr("seqtrain.training.kept_survey.cache_home", lambda: corpus / "cache")


@pytest.fixture
def train(run):
    return lambda folder, *flags, name="ce": run(*training(name, folder), "--epochs", 1, *flags).err


def recorded(folder):
    return json.loads(Path(folder, "run.json").read_text())["data"]


@pytest.mark.parametrize("name", ["ce", "ctc", "smbr", "lfmmi"])
def test_a_second_run_reads_less_and_trains_alike(train, monkeypatch, name):
    assert KEPT not in train("first", name=name)
    monkeypatch.setattr("seqtrain.training.survey._read_all", None)
    assert KEPT in train("second", name=name)
    assert_same_run("first", "second")
    assert recorded("first") == recorded("second")
    assert KEPT in train("first", name=name)


def test_another_network_takes_the_same_survey(train):
    train("first")
    assert KEPT in train("other", "--seed", 5, "--scorer", "lstm")


def test_only_the_newest_surveys_are_kept(train, corpus, monkeypatch):
    monkeypatch.setattr("seqtrain.training.kept_survey._MOST_KEPT", 2)
    for name in "ce", "ctc", "lfmmi":
        train(name, name=name)
    assert len(list(corpus.glob("cache/surveys/*.json"))) == 2
    assert KEPT in train("newer", name="ctc")
    assert KEPT not in train("oldest", name="ce")


@pytest.mark.parametrize("file", ["ali.txt", "data/utt2spk", "data/feats/*"])
def test_a_file_that_is_written_again_is_noticed_even_with_its_old_size_and_time(train, file):
    train("first")
    path = max(Path().glob(file))
    before = path.stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert KEPT not in train("second")
    assert recorded("first") == recorded("second")


def test_a_run_does_not_resume_on_changed_data(train, fails):
    train("exp")
    *_, one, other = sorted(Path("data/feats").iterdir())
    other.write_text(one.read_text())
    fails(*training("ce"), "--epochs", 1, saying="features")


def test_skips_are_named_again_and_a_new_archive_is_read(train):
    *early, (key, ids) = table("ali.txt").items()
    write_lines("part.1", dict(early))
    train("first", "--alignments", "part.*")
    log = train("second", "--alignments", "part.*")
    assert KEPT in log and f"skipping {key}" in log
    write_lines("part.2", {key: ids})
    log = train("third", "--alignments", "part.*")
    assert KEPT not in log and "skipping" not in log
    train("whole")
    assert recorded("third") == recorded("whole")


def test_another_set_up_is_surveyed_afresh(train, fails):
    train("first")
    shutil.copy("ali.txt", "copy.txt")
    assert KEPT not in train("copied", "--alignments", "copy.txt")
    fails(*training("ce"), "--subsampling", 3, saying="wrong length")
    Path("data/cmvn.scp").touch()
    fails(*training("ce"), saying="CMVN")


def test_nothing_is_kept_for_a_pipe_a_plug_in_or_a_small_corpus(run, train, monkeypatch):
    train("piped", "--alignments", "ark:cat ali.txt |")
    run(*faulty(epochs=1))
    monkeypatch.setattr(corpus_module, "_KEPT_BYTES", 1 << 27)
    train("small")
    assert not Path("cache").exists()


def test_a_damaged_survey_is_made_again(train):
    train("first")
    (file,) = Path("cache/surveys").glob("*.json")
    file.write_bytes(file.read_bytes()[:100])
    assert KEPT not in train("second")
    assert KEPT in train("third")
