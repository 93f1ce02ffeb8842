"""No command mixes its results with an earlier run's, leaves drafts behind, or takes a folder's name for a command."""

import fcntl
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from seqtrain.util.outputs import hold, together
from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.processes import finish, start
from tests.helpers.runs import GRAPH, training
from tests.helpers.synthetic import SUPERVISION, write_lines

LATTICES = "--lattices", "--lattice-beam", 0.5  # a barely trained model's lattices are huge at the usual beam


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture
def decode(run, corpus):
    run(*training("ce"), "--epochs", 1)
    return lambda *flags, out="out": run("decode", "exp", "data", out, *GRAPH, *flags)


def test_an_earlier_runs_results_are_set_aside(run, decode):
    decode(*LATTICES)
    lattices = Path("out/lat.gz").read_bytes()
    rescore = "out", "--words", "words.txt", "--acoustic-scale", 1
    run("rescore", "ark:out/lat.gz", *rescore, "--nbest", 2)
    assert names("out") == ["data_dir", "lat.gz", "nbest", "text"]
    decode()
    assert names("out") == ["data_dir", "set-aside-1", "text"]
    assert Path("out/set-aside-1/lat.gz").read_bytes() == lattices

    for count in 3, 2:
        for job in range(count, 0, -1):
            decode("--job", f"{job}/{count}", *LATTICES)
    assert [name for name in names("out") if "." in name] == ["lat.1.gz", "lat.2.gz", "text.1", "text.2"]


@pytest.mark.parametrize("name", ["|touch ran; cat > x", " padded ", "a*b:12", "-x", "ends |"])
def test_a_folders_name_is_only_a_name(run, decode, name):
    folder = f"./{name}"
    decode(*LATTICES, out=folder)
    run("lang", "lexicon.txt", folder + "g")
    run("lm", "data", "lm.arpa")
    run("graph", folder + "g", folder + "g", "--lm", "lm.arpa", "--data", "data")
    Path("data").rename(name + "d")
    run("score", folder + "d", folder)
    assert names(name) == ["data_dir", "lat.gz", "text"]
    assert {"HCLG.fst", "den.fst", "num.fsts"} < set(names(name + "g"))
    assert not Path("ran").exists()


def test_a_file_that_a_pattern_finds_is_no_command(run, corpus):
    Path("tables").mkdir()
    Path("ali.txt").rename("tables/x; touch ran |")
    run("copy", "int-vector", "ark:tables/*", "ark:copied")
    assert not Path("ran").exists()


def test_a_killed_runs_drafts_are_removed_and_a_live_ones_are_not(run, corpus):
    dead = subprocess.run([sys.executable, "-c", "import os; print(os.getpid())"], capture_output=True).stdout
    abandoned, elsewhere = (Path(f".{name}.{int(dead)}.part") for name in ("lat.gz", "text"))
    abandoned.touch()
    with elsewhere.open("w") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        run("copy", "int-vector", "ark:ali.txt", "ark:copied")
    assert not abandoned.exists() and elsewhere.exists()


def test_features_of_two_kinds_cannot_be_mixed_up(run, fails, here):
    Path("a.wav").write_bytes(encoded(noise(0.5)))
    recordings(a="a.wav")
    write_lines("data/text", {"a": ["yes"]})
    run("features", "data")
    run("train", "data", "exp", "--criterion", "ctc", "--epochs", 1)
    with together():
        hold(Path("data"))
        status, log = finish(start("features", "data", "--kind", "mfcc"))
    assert status == 1 and "in use by another run" in log

    Path("copy").mkdir()
    for name in "feats.scp", "features.json":
        Path("copy", name).write_text(Path("data", name).read_text())
    run("features", "data", "--kind", "mfcc", "--num-mel-bins", 40, "--num-ceps", 40)
    fails("decode", "exp", "copy", "out", saying=["kind mfcc", "kind fbank"])


def test_a_full_temporary_folder_is_named(corpus, monkeypatch):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    Path("small").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("small"))  # noqa: PTH100
    flags = [flag.replace("ark:ali.txt", "ark:cat ali.txt |") for flag in SUPERVISION["ce"]]
    status, log = finish(start("derivs", "ark:scores.ark", "ark:-", *flags, before=limit_files))
    assert status == 1 and "cannot write a temporary file in" in log and "small: File too large" in log
