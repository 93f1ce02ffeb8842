"""`--job`, and what a launcher's variables mean."""

import json
from pathlib import Path

import pytest

from seqtrain.runtime.launcher import cores_of_this_rank, launched_ranks
from tests.helpers.runs import GRAPH, training
from tests.helpers.synthetic import SUPERVISION, assert_same, matrices

pytestmark = pytest.mark.usefixtures("corpus")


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
        run("decode", "exp", "data", "out", *GRAPH, "--lattices", "--lattice-beam", 1, *flag)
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
