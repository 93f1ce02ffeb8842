"""A run that is stopped, in any way, ends as one that was left alone."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from seqtrain.model.model_file import load_model
from seqtrain.training import corpus as corpus_module
from seqtrain.training.metrics import read_metrics
from tests.helpers.paths import ROOT
from tests.helpers.processes import finish, start, stopped
from tests.helpers.runs import EXACT, FAULTY, assert_same_run, checkpoints, faulty, table, training, weights
from tests.helpers.synthetic import SMALL, write_lines, write_matrices

pytestmark = pytest.mark.usefixtures("corpus")


# With masks and dropout, an average, and a checkpoint after every window.
EVENTFUL = SMALL.replace("time_share = 0.0\nbands = 0", "") + "checkpoint_minutes = 0\naverage_epochs = 3\n"


def test_killed_at_twenty_random_moments(run):
    Path("small.toml").write_text(EVENTFUL)
    flags = "--epochs", 120, "--threads", 2
    run(*training("ctc", "alone"), *flags)
    rng = np.random.default_rng(0)
    places = set()
    for _ in range(20):
        before = checkpoints()[-1:]
        with start(*training("ctc"), *flags) as process:
            while checkpoints()[-1:] == before and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.04))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        places.add(checkpoints()[-1].name)
    assert len(places) == 20
    assert "resuming from" in run(*training("ctc"), *flags).err
    assert_same_run("exp", "alone")


@pytest.mark.parametrize("options", [[], ["--update", "chunk", "--chunk-frames", 9], ["--bmuf", 4]])
def test_a_signal_writes_a_checkpoint(run, options):
    run(*faulty("alone"), *options)
    for name, call in ("SIGTERM", 3), ("SIGUSR1", 2), ("SIGINT", 11):
        status, log = stopped(f"{name} {call} {call}", *faulty(), *options)
        assert (status, "the same command resumes" in log) == (128 + getattr(signal, name), True)
        assert not Path("exp/final.model").exists()
    assert "at window 1 of epoch 1" not in run(*faulty(), *options).err
    assert_same_run("exp", "alone")


def test_a_signal_between_epochs_stops_before_anything_more_is_read(run):
    stopped("SIGTERM 8 8", *faulty())  # while the pictures of the first epoch are made
    assert "at window 1 of epoch 2" in run(*faulty()).err


def test_a_full_disk_and_a_damaged_checkpoint_leave_the_one_before(run, fails):
    Path("small.toml").write_text(EVENTFUL)
    run(*faulty("alone"))
    stopped("SIGKILL 12 12", *faulty())
    before = {path: path.read_bytes() for path in checkpoints()}
    status, log = finish(start(*faulty(), before=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (30_000, 30_000))))
    assert (status, "checkpoint: File too large" in log) == (1, True)
    assert {path: path.read_bytes() for path in Path("exp/checkpoints").iterdir()} == before

    older, newer = before
    shutil.copytree("exp", "hopeless")
    newer.write_bytes(before[newer][:20_000] + b"flaw" + before[newer][20_004:])
    log = run(*faulty()).err
    assert f"{newer}: not a seqtrain checkpoint, or a damaged one" in log and f"resuming from {older}" in log
    assert_same_run("exp", "alone")
    for path in checkpoints("hopeless"):
        path.write_bytes(b"")
    fails(*faulty("hopeless"), saying="no checkpoint can be read")


def test_a_finished_run_says_so_and_changes_nothing(run):
    run(*training("mmi"), "--epochs", 5, "--seed", 7)
    files = {path.name: path.stat().st_mtime_ns for path in Path("exp").iterdir()}
    assert {name for name in files if name.endswith(".model")} == {
        f"{name}.model" for name in ("final", "best", "epoch-3", "epoch-4", "epoch-5")
    }
    Path("lat.txt").rename("moved.txt")
    assert "finished already" in run(*training("mmi"), "--epochs", 5, "--seed", 7, "--lattices", "ark:moved.txt").err
    assert files == {path.name: path.stat().st_mtime_ns for path in Path("exp").iterdir()}
    record = json.loads(Path("exp/run.json").read_text())
    assert (record["config"]["training"]["seed"], record["config"]["criteria"]["mmi"]["boost"]) == (7, 0)
    assert record["versions"]["numpy"] == np.__version__


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_without_its_final_model_a_folder_starts_afresh_and_keeps_the_old_run(run, fails):
    run(*training("ce"), "--epochs", 5)
    Path("exp/final.model").unlink()
    old = contents("exp")
    fails(*training("ce"), "--init", "exp/best.model", saying="would be replaced")
    assert "set aside in exp/set-aside-1" in run(*training("ctc"), "--epochs", 1).err
    assert sorted(path.stem for path in Path("exp").glob("*.model")) == ["best", "epoch-1", "final"]
    assert contents("exp/set-aside-1") | {".lock": b""} == old
    Path("exp/run.json").unlink()
    fails(*training("ctc"), "--epochs", 1, saying="already holds a trained model")


def test_restart_sets_a_run_aside_only_once_the_new_one_can_start(run, fails):
    run(*training("ce"), "--epochs", 2)
    old = contents("exp")
    fails(*training("ce"), "--restart", "--alignments", "ark:pdfs.txt", saying="transition-id 0")
    fails(*training("ce"), "--restart", "--init", "exp", saying="would be replaced")
    assert contents("exp") == old
    for number in 1, 2:
        run(*training("ctc"), "--epochs", 1, "--restart")
        assert Path(f"exp/set-aside-{number}/final.model").exists()
    assert contents("exp/set-aside-1") | {".lock": b""} == old


@pytest.mark.parametrize("has_empty_checkpoint", [False, True])
def test_a_run_that_fails_before_its_first_checkpoint_does_not_block_its_folder(run, fails, has_empty_checkpoint):
    Path("fault").write_text("raise 2 2")
    fails(*faulty(), saying="the disk is on fire")
    if has_empty_checkpoint:  # release 0884255 wrote one before its first step
        Path("exp/checkpoints").mkdir()
        Path("exp/checkpoints/000001-000000000.checkpoint").touch()
    run(*training("ctc"), "--epochs", 1)
    assert load_model(Path("exp")).outputs.has_blank


@pytest.mark.parametrize("failing", ["_EndRecData", "ZipFile.read"])
def test_an_error_of_the_disk_stops_a_resume_and_renames_nothing(run, fails, monkeypatch, failing):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    stopped("SIGTERM 9 9", *faulty())
    before = checkpoints()
    with monkeypatch.context() as patch:
        patch.setattr(f"zipfile.{failing}", fail)
        fails(*faulty(), saying=[str(before[-1]), "Input/output error"])
    assert sorted(Path("exp/checkpoints").iterdir()) == before
    assert f"resuming from {before[-1]}" in run(*faulty()).err


@pytest.mark.parametrize(("update", "is_harmless"), [("window", True), ("chunk", False)])
def test_a_run_resumes_with_other_streams_and_chunks(run, update, is_harmless):
    run(*faulty("alone"), *EXACT, "--update", update)
    stopped("SIGTERM 9 9", *faulty(), *EXACT, "--update", update)
    log = run(*faulty(), "--update", update, "--streams", 2, "--chunk-frames", 7).err
    assert "resuming from" in log
    assert ("warning: training.streams was 32, and is now 2" in log) != is_harmless
    assert np.allclose(weights("exp"), weights("alone"), atol=5e-4) == is_harmless


def test_a_criterion_may_gain_an_option(run, fails):
    run(*training("mmi"), "--epochs", 1)
    record = json.loads(Path("exp/run.json").read_text())
    del record["config"]["criteria"]["mmi"]["boost"], record["criterion_defaults"]
    Path("exp/run.json").write_text(json.dumps(record))
    assert "finished already" in run(*training("mmi"), "--epochs", 1).err
    fails(*training("mmi"), "--epochs", 1, "--boost", 0.1, saying="boost was 0.0, and is now 0.1")


def start_waiting_on_a_pipe(*arguments, **options):
    """Start a run, and return once one of its pipes hangs."""
    with Path("ali.scp").open("w") as script:
        for key, ids in table("ali.txt").items():
            print(key, f"test ! -e hang || (touch hanging; sleep 100); echo {' '.join(ids)} |", file=script)
    Path("hanging").unlink(missing_ok=True)
    process = start(*arguments, before=os.setsid, **options)
    next(line for line in process.stderr if line.startswith("epoch 1/"))
    time.sleep(0.05)
    Path("hang").touch()
    while not Path("hanging").exists():
        time.sleep(0.01)
    return process


@pytest.mark.parametrize("options", [[], ["--bmuf", 2]])
def test_a_signal_that_kills_a_pipe_still_leads_to_a_checkpoint(run, options):
    flags = "--alignments", "scp:ali.scp", "--allow-commands", *options
    process = start_waiting_on_a_pipe(*faulty(epochs=9), *flags)
    os.killpg(process.pid, signal.SIGTERM)
    status, log = finish(process)
    assert (status, "the same command resumes" in log) == (128 + signal.SIGTERM, True)
    Path("hang").unlink()
    run(*faulty(epochs=9), *flags)
    run(*faulty("alone", epochs=9), *options)
    assert_same_run("exp", "alone")


def test_a_plug_ins_defaults_may_be_any_objects(run):
    Path("odd.py").write_text(FAULTY.replace("sources):", "sources, a={(1, 2): 3}, b=print, c={'x', 'y', 'z'}):", 1))
    command = *faulty(epochs=1)[:5], "--criterion", "odd:Ce", *faulty(epochs=1)[7:]
    run(*command)
    assert "finished already" in finish(start(*command))[1]


def swap_two_lines(path):
    lines = table(path)
    first, second = next(
        (a, b) for a in lines for b in lines if len(lines[a]) == len(lines[b]) and lines[a] != lines[b]
    )
    write_lines(path, lines | {first: lines[second], second: lines[first]})


@pytest.mark.parametrize(
    ("name", "change", "saying"),
    [
        ("ce", ["--seed", 1, "--learning-rate", 0.5], ["seed was 0, and is now 1", "rate was 0.01, and is now 0.5"]),
        ("mmi", ["--boost", 0.1], "criteria.mmi.boost was 0.0, and is now 0.1"),
        ("ce", ["--valid", "data"], "validation data was not given"),
        ("ctc", lambda: swap_two_lines("labels.txt"), "labels was #"),
        ("ce", lambda: write_lines("ali.txt", dict(list(table("ali.txt").items())[1:])), "data was 24 utterances"),
        (
            "mmi",
            lambda: Path("lat.txt").write_text(Path("lat.txt").read_text().replace(" 1,0,", " 2,0,", 1)),
            "lattices",
        ),
        (
            "lfmmi",
            lambda: Path("den.txt").write_text(Path("den.txt").read_text().replace("2.08", "2")),
            "den_graph was",
        ),
        (
            "ce",
            lambda: write_matrices("data/feats/s0-u00", {"": np.eye(len(table("ali.txt")["s0-u00"]), 5)}),
            "features",
        ),
    ],
)
def test_changed_settings_or_data_are_refused_with_the_difference(run, fails, name, change, saying):
    run(*training(name), "--epochs", 1)
    if callable(change):
        change()
    fails(*training(name), "--epochs", 1, *([] if callable(change) else change), saying=saying)


def test_checksums_stay_as_stored_runs_have_them(run):
    """They are of parsed values, so a change in how those are laid out would stop every stored run from resuming."""
    found = {}
    for name in "mmi", "lfmmi":
        run(*training(name, name), "--epochs", 1)
        found |= json.loads(Path(name, "run.json").read_text())["data"]
    assert [found[name] for name in ("lattices", "num_graphs", "den_graph")] == ["#078e79d6", "#da8ce898", "#69600ec0"]


def test_an_unfinished_run_is_not_mixed_with_another_or_shared(fails):
    with start(*training("ce"), "--epochs", 100_000) as process:
        next(line for line in process.stderr if line.startswith("epoch 2/"))
        try:
            fails(*training("ce"), "--epochs", 100_000, saying="in use by another run")
        finally:
            process.kill()
    fails(*training("ce"), "--epochs", 3, saying=["unfinished run", "epochs was 100000, and is now 3"])


@pytest.mark.parametrize("factor", ["1e38", "nan"])
def test_a_bad_step_is_counted_and_lasting_divergence_gives_advice(run, fails, factor):
    Path("fault").write_text(f"{factor} 2 2")
    assert "1 updates left out as not finite" in run(*faulty()).err
    assert [each.failed_updates for each in read_metrics(Path("exp"))] == [1, 0, 0, 0]
    Path("fault").write_text(f"{factor} 9 999")
    fails(*faulty("lost"), saying=["diverged", "Lower the learning rate"])
    assert not Path("lost/final.model").exists()
    assert load_model(Path("lost/best.model")) and checkpoints("lost")
    old = contents("lost")
    Path("fault").unlink()
    shutil.copytree("lost", "same")
    assert "resuming from" in run(*faulty("same")).err
    run(*faulty("lost"), "--learning-rate", 0.001)
    assert contents("lost/set-aside-1") | {".lock": b""} == old


def test_early_stopping_keeps_the_best_epoch(run, fails):
    Path("fault").write_text("-1 25 9999")  # from here on it learns the opposite
    log = run(*faulty(epochs=30), "--patience", 2).err
    losses = [each.valid["loss"] for each in read_metrics(Path("exp"))]
    assert len(losses) == np.argmin(losses) + 3 < 30 and "stopped early" in log
    assert Path("exp/final.model").read_bytes() == Path("exp/best.model").read_bytes()
    assert Path("exp/final.model").read_bytes() == Path(f"exp/epoch-{len(losses) - 2}.model").read_bytes()
    Path("small.toml").write_text(SMALL + "valid_share = 0.0\n")
    fails(*training("ce", "blind"), "--patience", 2, saying="needs validation data")


@pytest.mark.parametrize("name", ["smbr", "lfmmi"])
def test_a_corpus_that_streams_trains_as_one_that_is_kept(run, monkeypatch, name):
    run(*training(name, "kept"), "--epochs", 2)
    monkeypatch.setattr(corpus_module, "_KEPT_BYTES", 20_000)
    run(*training(name), "--epochs", 2)
    assert_same_run("exp", "kept")


def test_many_archives_and_pipes_need_few_open_files():
    for key, ids in table("ali.txt").items():
        write_lines(f"ali.{key}.txt", {key: ids})
        subprocess.run(["gzip", "-k", f"ali.{key}.txt"], check=True)
    for pattern in "ali.*.txt", "ali.*.gz":
        few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (20, 20))
        status, log = finish(start(*training("ce", pattern[-2:]), "--alignments", pattern, "--epochs", 1, before=few))
        assert (status, "24 utterances done" in log) == (0, True)


def test_an_utterance_past_the_limit_is_refused(fails, monkeypatch):
    monkeypatch.setattr(corpus_module, "MAX_FRAMES", 30)
    fails(*training("ce"), saying=["data/feats.scp: s0-u", "past the limit of 30"])


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored").glob("v*-experiment")), ids=lambda path: path.name)
def test_a_stopped_run_of_every_format_version_resumes_and_reports(run, stored):
    shutil.copytree(stored, "exp")
    Path("small.toml").write_text((stored / "settings.toml").read_text())
    assert "of epoch 2" in run(*faulty(epochs=3)).err
    run(*faulty("alone", epochs=3), *EXACT)  # which is what those runs keep
    np.testing.assert_allclose(*(load_model(Path(each)).scorer.weights for each in ("exp", "alone")), atol=1e-4)
    assert "s0-u" in run("report", stored, "-o", "-").out
