"""Real MPI ranks against one process."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from seqtrain.training.metrics import read_metrics
from tests.helpers.processes import finish, start, stopped, succeed
from tests.helpers.runs import EXACT, assert_same_run, faulty, table, training, weights
from tests.helpers.synthetic import SMALL, SUPERVISION, write_lines

pytestmark = pytest.mark.usefixtures("corpus")


@pytest.mark.parametrize(("name", "ranks"), [("ctc", 2), ("mmi", 2), ("lfmmi", 2), ("ce", 3)])
def test_ranks_train_the_model_of_one_process(run, mpiexec, name, ranks):
    """Two utterances are skipped, and the last window has one, so a rank has nothing to do."""
    Path("small.toml").write_text(SMALL.replace("time_share = 0.0\nbands = 0", ""))
    write_lines("data/utt2spk", dict(list(table("data/utt2spk").items())[2:]))
    run(*training(name, "alone"), *EXACT, "--epochs", 2, "--threads", 1)
    log = succeed(*training(name), *EXACT, "--epochs", 2, **mpiexec(ranks))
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
    flags = (
        "--criterion",
        "ctc",
        "--labels",
        "scp:labels.scp",
        "--num-outputs",
        9,
        "--subsampling",
        1,
        "--allow-commands",
    )
    succeed("train", "data", "exp", "--config", "small.toml", *flags, "--epochs", 1, **mpiexec(2))
    first, second = (Path(f"read.{rank}").read_text().split() for rank in (0, 1))
    assert sorted(first[:12] + second[:12]) == sorted(lines)  # the survey
    assert len(set(first)) < 24 and len(set(second)) < 24


@pytest.mark.parametrize("fault", ["SIGKILL", "raise"])
def test_a_rank_that_dies_ends_the_job_and_any_number_resume_it(run, mpiexec, fault):
    run(*faulty("alone"), *EXACT)
    status, log = stopped(f"{fault} 17 17", *faulty(), *EXACT, **mpiexec(2))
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
    run(*training("ce", "alone"), *EXACT, "--epochs", 10)
    run(*training("ce", "one"), *EXACT, "--epochs", 10, "--bmuf", 4)
    np.testing.assert_allclose(weights("one"), weights("alone"), atol=1e-3)
    succeed(*training("ce"), "--epochs", 10, "--bmuf", 2, **mpiexec(2))
    assert json.loads(run("evaluate", "exp", "data", *SUPERVISION["ce"], "--json").out)["mistake_rate"] < 0.03


BLOCKS = """
import numpy as np
from seqtrain.engines.engine import EngineState
from seqtrain.runtime.joining import ranks_of_this_job
from seqtrain.training.block_momentum import BlockMomentum
from seqtrain.training.config import BmufSettings

ranks = ranks_of_this_job()
given = np.load("given.npz")
momentum = BlockMomentum(BmufSettings(1, {momentum}, {rate}), 5, ranks)
state = EngineState(dict(weights=given["start"], mean=np.zeros(5, np.float32)), 0)
for changes, means, updates in zip(given["changes"], given["means"], given["updates"]):
    own = dict(weights=state.arrays["weights"] + changes[ranks.index], mean=means[ranks.index])
    state = momentum.merge(state, EngineState(own, state.optimiser_steps + int(updates[ranks.index])))
np.savez(f"merged{{ranks.index}}", steps=state.optimiser_steps, **state.arrays)
"""


@pytest.mark.parametrize(("momentum", "rate"), [(None, 1.0), (0.3, 1.5)])
def test_block_momentum_follows_its_equations_over_three_blocks(mpiexec, momentum, rate):
    """In the second block the first rank has no job."""
    rng = np.random.default_rng(0)
    expected = rng.standard_normal(5, np.float32)
    changes, means = rng.standard_normal((2, 3, 3, 5), np.float32)  # by block and rank
    updates = np.array([[2, 2, 2], [0, 1, 2], [1, 1, 1]])
    np.savez("given", start=expected, changes=changes, means=means, updates=updates)
    script = BLOCKS.format(momentum=momentum, rate=rate)
    subprocess.run([*mpiexec(3)["launcher"], sys.executable, "-c", script], check=True)

    momentum = 2 / 3 if momentum is None else momentum
    velocity = 0
    for by_rank, is_busy in zip(changes, updates > 0, strict=True):
        change = by_rank[is_busy].mean(0)
        velocity = momentum * velocity + rate * change
        expected = expected + rate * change + momentum * velocity
    for rank in range(3):
        merged = np.load(f"merged{rank}.npz")
        np.testing.assert_allclose(merged["weights"], expected, atol=1e-5)
        np.testing.assert_allclose(merged["mean"], means[-1].mean(0), atol=1e-6)
        assert merged["steps"] == 5


def test_the_settings_of_block_momentum_reach_the_weights(run, mpiexec):
    """With plain SGD and jobs of one window, the first block's mean change is that of one window of both."""
    sgd = 'name = "sgd"\nlearning_rate = 0.001\nwarmup = 0.0\ndecay = "none"'
    settings = SMALL.replace("learning_rate = 0.01", sgd).replace("utterances = 4", "utterances = 12")
    for folder, bmuf in ("plain", "momentum = 0.0"), ("double", "momentum = 0.0\nrate = 2.0"), ("default", ""):
        Path("small.toml").write_text(f"{settings}valid_share = 0.0\n[bmuf]\nwindows = 1\n{bmuf}\n")
        succeed(*training("ce", folder), "--epochs", 1, **mpiexec(2))
    step = weights("double") - weights("plain")
    assert np.abs(step).max() > 1e-5
    np.testing.assert_allclose(weights("default") - weights("plain"), step / 2, atol=1e-7)


def test_mpi4py_with_no_mpi_library_gives_advice():
    launcher = "env", "PMI_SIZE=2", "MPI4PY_LIBMPI=/no/such/libmpi.so"
    status, log = finish(start(*training("ce"), launcher=launcher))
    assert status == 1 and log.count("\n") == 1 and "pip install mpich" in log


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


@pytest.mark.parametrize("has_mpi4py", [True, False])
def test_the_shell_of_an_interactive_slurm_job_is_told_how_to_run_alone(run, fails, monkeypatch, has_mpi4py):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    alone = SimpleNamespace(COMM_WORLD=SimpleNamespace(rank=0, size=1))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", alone if has_mpi4py else None)
    monkeypatch.setattr("seqtrain.cli.process.joined_world", lambda: None)
    fails(*training("ce"), saying=["8 processes", "SEQTRAIN_NO_MPI=1"])
    monkeypatch.setenv("SEQTRAIN_NO_MPI", "1")
    run(*training("ce"), "--epochs", 1)
