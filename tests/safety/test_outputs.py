"""What becomes of a file that stands in an output's place, and how outputs appear."""

import errno
import gzip
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from seqtrain.util.outputs import hold, reserve, together, whole_file
from seqtrain.util.stamps import has_stamp
from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.runs import GRAPH, training
from tests.helpers.synthetic import write_lines


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def copy(run, here):
    def write(value, target="out"):
        Path("in").write_text(f"u {value}\n")
        return run("copy", "int-vector", "ark:in", f"ark,t:{target}")

    return write


def test_an_unchanged_result_is_replaced_and_a_corrected_one_is_set_aside(copy):
    copy(1)
    copy(2)
    assert names() == ["in", "out"]
    written = Path("out").stat()
    Path("out").write_text(Path("out").read_text().replace("2", "7"))
    os.utime("out", ns=(written.st_atime_ns, written.st_mtime_ns))
    assert "set aside in set-aside-1" in copy(3).err
    assert Path("set-aside-1/out").read_text().split() == ["u", "7"]
    assert Path("out").read_text().split() == ["u", "3"]


def test_a_read_only_result_is_set_aside(copy):
    copy(1)
    Path("out").chmod(0o440)
    copy(2)
    assert Path("set-aside-1/out").read_text().split() == ["u", "1"]
    assert mode_of("out") == 0o640


def test_a_copy_of_the_same_result_stays_and_is_up_to_date_for_make(copy):
    copy(1)
    os.utime("out", (1000, 1000))
    copy(1)
    assert names() == ["in", "out"]
    assert Path("out").stat().st_mtime >= Path("in").stat().st_mtime - 0.001


def test_a_coarse_time_is_never_taken_for_a_stamp(here):
    Path("a").write_text("a")
    for milliseconds in range(2000):
        os.utime("a", ns=(0, milliseconds * 10**6))
        assert not has_stamp(Path("a"), "seqtrain")


def test_a_link_to_a_result_is_followed_and_one_to_anything_else_is_not(copy):
    Path("disk").mkdir()
    Path("out").symlink_to("disk/out")
    copy(1)
    copy(2)
    assert Path("out").is_symlink() and Path("disk/out").read_text().split() == ["u", "2"]
    Path("disk/out").write_text("mine")
    copy(3)
    assert Path("disk/out").read_text() == "mine" and not Path("out").is_symlink()


def test_a_draft_is_private_and_the_file_keeps_its_mode(copy):
    mask = os.umask(0o022)
    try:
        with whole_file("new"):
            assert [mode_of(path) for path in Path().iterdir()] == [0o600]
        assert mode_of("new") == 0o644
        copy(1)
        Path("out").chmod(0o600)
        copy(2)
        assert mode_of("out") == 0o600
    finally:
        os.umask(mask)


@pytest.mark.parametrize(
    "source", ["ark:out.gz", "ark:./link.gz", "ark:gunzip -c out.gz|", "ark,p:o*.gz", "ark:zcat < 'out.gz' |"]
)
def test_an_input_is_known_under_any_name(copy, fails, source):
    copy(1, "out.gz")
    Path("link.gz").symlink_to("out.gz")
    fails("copy", "int-vector", source, "ark:out.gz", saying="out.gz is an input")
    assert gzip.decompress(Path("out.gz").read_bytes()).split() == [b"u", b"1"]


def test_stdin_is_an_input_too(copy):
    copy(1)
    with Path("out").open() as stdin:
        command = sys.executable, "-m", "seqtrain", "copy", "int-vector", "ark:-", "ark:out"
        assert "is an input" in subprocess.run(command, stdin=stdin, capture_output=True, text=True).stderr


def test_one_file_cannot_take_two_outputs(fails, corpus):
    ctc = "--criterion", "ctc", "--labels", "labels.txt"
    fails("derivs", "ark:scores.ark", "ark:out", "--losses", "ark:./out", *ctc, saying="two outputs")


def test_a_text_is_not_taken_for_the_place_of_a_model(fails, here):
    for name in "a.txt", "b.txt":
        Path(name).write_text("one two\none three\n")
    fails("lm", "a.txt", "b.txt", saying="b.txt exists, and is no ARPA model")
    fails("embed", "missing", "b.txt", saying="no file of word vectors")  # before any work
    assert names() == ["a.txt", "b.txt"]


def test_a_trained_model_is_never_replaced(run, here):
    Path("a.txt").write_text("one two\none three\n")
    for topics in 2, 2, 3:
        run("topics", "train", "a.txt", "model", "--topics", topics, "--min-count", 1, "--threads", 1)
    assert names() == ["a.txt", "model", "set-aside-1"]
    assert len(run("topics", "show", "set-aside-1/model").out.splitlines()) == 2


def test_transcribing_a_corpus_into_itself_is_refused(run, fails, here):
    Path("a.wav").write_bytes(encoded(noise(0.5)))
    recordings(a="a.wav")
    write_lines("data/text", {"a": ["yes"]})
    run("features", "data")
    run("train", "data", "exp", "--criterion", "ctc", "--epochs", 1)
    for _ in range(2):
        run("transcribe", "exp", "a.wav", "--out", ".")
    Path("a.txt").write_text("corrected")
    fails("transcribe", "exp", "a.wav", "--out", ".", saying="a.txt is the transcript of a.wav")


def test_an_edited_lexicon_is_neither_lost_nor_ignored(run, fails, corpus):
    run("lm", "data", "lm.arpa")
    run("lang", "lexicon.txt", "lang")
    edited = "e A  B\n" + Path("lang/lexicon.txt").read_text()
    Path("lang/lexicon.txt").write_text(edited)
    fails("graph", "lang", "lang", "--lm", "lm.arpa", saying="lexicon.txt has been edited")
    run("lang", "lang/lexicon.txt", "lang")
    run("graph", "lang", "lang", "--lm", "lm.arpa")
    assert Path("lang/lexicon.txt").read_text() == edited
    assert "\ne 5\n" in Path("lang/words.txt").read_text()


@pytest.mark.parametrize("failing_write", range(7))
def test_a_full_disk_leaves_all_the_old_graphs(run, fails, corpus, monkeypatch, failing_write):
    run("lang", "lexicon.txt", "lang")
    run("graph", "lang", "graph", "--data", "data")
    before = {path: path.read_bytes() for path in Path("graph").iterdir()}
    run("data", "subset", "data", "few", "--first", 3)
    writes = iter(range(99))

    def fsync(descriptor):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    fails("graph", "lang", "graph", "--data", "few", saying="No space left")
    assert {path: path.read_bytes() for path in Path("graph").iterdir()} == before


def test_two_runs_cannot_share_a_folder(run, corpus):
    run(*training("ce"), "--epochs", 1)
    with together():
        reserve(Path("out/text"))
        hold(Path("subset"))
        for arguments in ("decode", "exp", "data", "out", *GRAPH), ("data", "subset", "data", "subset"):
            done = subprocess.run([sys.executable, "-m", "seqtrain", *arguments], capture_output=True, text=True)
            assert done.returncode == 1 and "in use by another run" in done.stderr
    assert not Path("out").exists() and not Path("subset").exists()


def test_training_goes_on_when_nobody_reads_its_log(corpus):
    process = subprocess.Popen([sys.executable, "-m", "seqtrain", *training("ce")], stderr=subprocess.PIPE)
    process.stderr.close()
    assert process.wait() == 0
    assert "wrote exp/final.model" in Path("exp/train.log").read_text()
