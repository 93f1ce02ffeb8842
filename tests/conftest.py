import contextlib
import gc
import io
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from seqtrain.cli import main
from seqtrain.kaldi.commands import allow_commands
from tests.helpers.paths import ROOT, SHARED
from tests.helpers.synthetic import write_corpus

# Tests run side by side, and there the waiting threads of PyTorch and BLAS would take the cores from working ones.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_collection_finish():
    gc.freeze()  # a garbage collection would take a second to walk through PyTorch and transformers


@dataclass
class Result:
    status: int
    out: str
    err: str


def invoke(*arguments):
    """The command line, in this process. An exception that would be a traceback fails the test."""
    out = io.TextIOWrapper(io.BytesIO(), write_through=True)
    err = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    allow_commands(None)
    return Result(stop.value.code, out.buffer.getvalue().decode(), err.getvalue())


@pytest.fixture(scope="session")
def run():
    def succeed(*arguments):
        result = invoke(*arguments)
        assert result.status == 0, result.err
        return result

    return succeed


@pytest.fixture(scope="session")
def fails():
    """Expect a refusal whose last line holds every one of `saying`."""

    def fail(*arguments, saying):
        result = invoke(*arguments)
        assert result.status == 1, result.err
        message = result.err.splitlines()[-1]
        assert message.startswith("error: ")
        for part in [saying] if isinstance(saying, str) else saying:
            assert part in message
        return result

    return fail


def enter_shared(name, monkeypatch):
    if not (SHARED / name).is_dir():
        pytest.skip(f"../shared/{name} is absent")
    monkeypatch.chdir(SHARED / name)


@pytest.fixture
def inputs(monkeypatch):
    enter_shared("inputs", monkeypatch)


@pytest.fixture
def an4(monkeypatch):
    enter_shared("kaldi-an4", monkeypatch)


@pytest.fixture
def kaldi():
    """Runs a shell pipeline of real Kaldi programs."""
    path = os.pathsep.join([os.environ["PATH"], os.environ.get("KALDI_BIN", str(ROOT / ".kaldi" / "bin"))])
    if not shutil.which("lattice-to-post", path=path):
        pytest.skip("Kaldi is not installed: run `make oracles`, put it on PATH, or set KALDI_BIN")

    def shell(command):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command], env={**os.environ, "PATH": path}, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode()

    return shell


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch, the oracle, is not installed")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def corpus(here):
    write_corpus(here)
    return here


@pytest.fixture
def imported(run, an4, tmp_path):
    files = (
        "--feature-transform",
        "exp/dnn/final.feature_transform",
        "--class-frame-counts",
        "exp/dnn/ali_train_pdf.counts",
    )
    run("import-nnet1", "exp/dnn/final.nnet", tmp_path / "model", *files, "--cmvn", "mean-var", "--deltas", 2)
    return tmp_path / "model"


@pytest.fixture
def mpiexec():
    program = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not program:
        pytest.skip("there is no mpiexec")
    return lambda ranks: {"launcher": [program, "-n", str(ranks)]}
