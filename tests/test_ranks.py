"""Real MPI ranks against one process, and `--job`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic import SMALL, SUPERVISION, assert_same, matrices, write_lines
from test_resume import assert_same_run, faulty, finish, start, stopped
from test_training import GRAPH, table, training

from seqtrain.model.model_file import load_model
from seqtrain.runtime.launcher import cores_of_this_rank, launched_ranks
from seqtrain.training.metrics import read_metrics

pytestmark = pytest.mark.usefixtures("corpus")


@pytest.fixture
def mpiexec():
    program = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not program:
        pytest.skip("there is no mpiexec")
    return lambda ranks: {"launcher": [program, "-n", str(ranks)]}


def succeed(*arguments, **options):
    status, log = finish(start(*arguments, **options))
    assert status == 0, log
    return log


def weights(folder):
    return load_model(Path(folder)).scorer.weights


@pytest.mark.parametrize(("name", "ranks"), [("ctc", 2), ("mmi", 2), ("lfmmi", 2), ("ce", 3)])
def test_ranks_train_the_model_of_one_process(run, mpiexec, name, ranks):
    """Two utterances are skipped, and the last window has one, so a rank has nothing to do."""
    Path("small.toml").write_text(SMALL.replace("time_share = 0.0\nbands = 0", ""))
    write_lines("data/utt2spk", dict(list(table("data/utt2spk").items())[2:]))
    run(*training(name, "alone"), "--epochs", 2, "--threads", 1)
    log = succeed(*training(name), "--epochs", 2, **mpiexec(ranks))
    assert log.count("epoch 2/2") == log.count("skipping s0-u00") == log.count("22 utterances done, 2 skipped") == 1
    np.testing.assert_allclose(weights("exp"), weights("alone"), atol=2e-4)
    for ours, theirs in zip(read_metrics(Path("exp")), read_metrics(Path("alone")), strict=True):
        assert (ours.train, ours.valid) == (
            pytest.approx(theirs.train, abs=1e-4),
            pytest.approx(theirs.valid, abs=1e-4),
        )
    assert "finished already" in run(*training(name), "--epochs", 2).err


def test_each_rank_reads_only_its_share(mpiexec):
    Path("small.toml").write_text(SMALL + "valid_share = 0.0\nwindow_frames = 1\n[bmuf]\nwindows = 2\n")
    lines = {key: [f"echo {key} >> read.$PMI_RANK; echo 1 2 |"] for key in table("pdfs.txt")}
    write_lines("labels.scp", lines)
    flags = "--criterion", "ctc", "--labels", "scp:labels.scp", "--num-outputs", 9, "--subsampling", 1
    succeed("train", "data", "exp", "--config", "small.toml", *flags, "--epochs", 1, **mpiexec(2))
    first, second = (Path(f"read.{rank}").read_text().split() for rank in (0, 1))
    assert sorted(first[:12] + second[:12]) == sorted(lines)  # the survey
    assert len(set(first)) < 24 and len(set(second)) < 24


@pytest.mark.parametrize("fault", ["SIGKILL", "raise"])
def test_a_rank_that_dies_ends_the_job_and_any_number_resume_it(run, mpiexec, fault):
    run(*faulty("alone"))
    status, log = stopped(f"{fault} 17 17", *faulty(), **mpiexec(2))
    assert status != 0 and (fault != "raise" or "the disk is on fire" in log)
    assert not Path("exp/final.model").exists()
    assert "of epoch 3" in succeed(*faulty(), **mpiexec(3 if fault == "raise" else 1))
    np.testing.assert_allclose(weights("exp"), weights("alone"), atol=5e-4)


@pytest.mark.parametrize("options", [[], ["--bmuf", 2]])
def test_a_signal_to_one_rank_stops_all_with_a_checkpoint(mpiexec, options):
    succeed(*faulty("alone"), *options, **mpiexec(2))
    status, log = stopped("SIGTERM 6 6", *faulty(), *options, **mpiexec(2))
    assert status != 0 and "the same command resumes" in log
    succeed(*faulty(), *options, **mpiexec(2))
    assert_same_run("exp", "alone")


def test_block_momentum_learns_and_on_one_rank_changes_nothing(run, mpiexec):
    run(*training("ce", "alone"), "--epochs", 10)
    run(*training("ce", "one"), "--epochs", 10, "--bmuf", 4)
    np.testing.assert_allclose(weights("one"), weights("alone"), atol=1e-3)
    succeed(*training("ce"), "--epochs", 10, "--bmuf", 2, **mpiexec(2))
    assert json.loads(run("evaluate", "exp", "data", *SUPERVISION["ce"], "--json").out)["mistake_rate"] < 0.03


def test_block_momentum_follows_its_equations(run, mpiexec):
    """With plain SGD and jobs of one window, the first block's mean change is that of one window of both."""
    sgd = 'name = "sgd"\nlearning_rate = 0.001\nwarmup = 0.0\ndecay = "none"'
    settings = SMALL.replace("learning_rate = 0.01", sgd).replace("utterances = 4", "utterances = 12")
    for folder, bmuf in ("plain", "momentum = 0.0"), ("double", "momentum = 0.0\nrate = 2.0"), ("default", ""):
        Path("small.toml").write_text(f"{settings}valid_share = 0.0\n[bmuf]\nwindows = 1\n{bmuf}\n")
        succeed(*training("ce", folder), "--epochs", 1, **mpiexec(2))
    step = weights("double") - weights("plain")
    assert np.abs(step).max() > 1e-5
    np.testing.assert_allclose(weights("default") - weights("plain"), step / 2, atol=1e-7)


def test_ranks_that_disagree_or_cannot_meet_are_refused(fails, mpiexec, monkeypatch):
    shell = {"launcher": [*mpiexec(2)["launcher"], "sh", "-c", '"$@" --seed $PMI_RANK', "sh"]}
    status, log = finish(start(*training("ce"), **shell))
    assert status != 0 and "seed was 0, and is now 1" in log
    status, log = finish(start(*training("ce"), launcher=["env", "SLURM_STEP_NUM_TASKS=2"]))
    assert status != 0 and "2 processes were launched, but MPI sees 1" in log
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    fails(*training("ce"), saying='".[mpi]"')
    assert not Path("exp").exists()


def test_a_batch_script_alone_is_no_mpi_job_and_ranks_share_the_cores(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert launched_ranks() == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert launched_ranks() == 8
    monkeypatch.setenv("SEQTRAIN_NO_MPI", "1")
    assert launched_ranks() == 1
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4096(x2),1")
    assert cores_of_this_rank() == 1


def test_jobs_add_up_to_the_whole(run, fails):
    run("train", "data", "words", "--config", "small.toml", "--criterion", "ctc", "--units", "word", "--epochs", 1)
    run("lang", "lexicon.txt", "lang", "--model", "words")
    run(*training("ce"), "--epochs", 3)
    run("copy", "matrix", "ark:scores.ark", "ark,scp:x.ark,x.scp")
    for job in "", "1", "2", "3", "4", "5":
        flag = ["--job", f"{job}/5"] * bool(job)
        run("forward", "exp", "data", f"ark:scores.{job or 'all'}", *flag)
        for form in "ark", "scp":
            run("derivs", f"{form}:x.{form}", f"ark:{form}.{job or 'all'}", *SUPERVISION["lfmmi"], *flag)
        run("decode", "exp", "data", "out", *GRAPH, "--lattices", *flag)
        run("align", "words", "data", "lang", "out", *flag)
    assert_same(matrices("scores.[1-5]"), matrices("scores.all"), 1e-5)
    for form in "ark", "scp":
        assert_same(dict(sorted(matrices(f"{form}.[1-5]").items())), matrices(f"{form}.all"), 1e-6)
    for name in "text", "ctm":
        assert "".join(Path(f"out/{name}.{job}").read_text() for job in range(1, 6)) == Path("out", name).read_text()
    for name in "lat", "ali":
        assert json.loads(run("info", f"ark:out/{name}.*.gz", "--json").out)["entries"] == 24
    for job, saying in ("0/2", "from 1 to N"), ("3/2", "from 1 to N"), ("JOB/2", "J/N"), ("1/25", "only 24"):
        fails("forward", "exp", "data", "ark:bad", "--job", job, saying=saying)
