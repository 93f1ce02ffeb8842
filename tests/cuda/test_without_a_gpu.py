"""What can be shown of the CUDA path with no GPU."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from seqtrain.runtime.device import claim_gpu
from tests.cuda.launch_all import all_kernels
from tests.helpers.paths import ROOT
from tests.helpers.processes import python
from tests.helpers.runs import training

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def test_the_criterion_tests_pass_in_the_simulator():
    summary = python("-m", "pytest", "-qx", ROOT / "tests/cuda/test_devices.py", NUMBA_ENABLE_CUDASIM="1").stdout
    assert " passed" in summary and "skipped" not in summary


def test_every_kernel_compiles_for_ampere(monkeypatch):
    kernels = all_kernels()
    from seqtrain.cuda.driver import machine_code

    # Helper functions are compiled for "the current device", which with no driver has to be made up.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))
    assert len(kernels) == sum(path.read_text().count("@kernel(") for path in (ROOT / "seqtrain/cuda").glob("*.py")) > 0
    for kernel in kernels:
        code = machine_code(kernel.function, kernel.signature, kernel.threads, (8, 0))
        assert code.startswith(b"\x7fELF") and kernel.function.__name__.encode() in code


def test_every_kernel_is_linked_and_reaches_the_driver_with_its_grid_and_stream(here):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler for the stub driver")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", ROOT / "tests/cuda/stub_driver.c"], check=True)
    paths = {"LD_LIBRARY_PATH": str(here), "NUMBA_CUDA_DRIVER": str(here / "libcuda.so.1"), "PYTHONPATH": str(ROOT)}
    stamps = []
    for _ in ("compiled", "cached"):
        printed = python("-um", "tests.cuda.launch_all", XDG_CACHE_HOME=str(here), **paths).stdout
        asked, launched = (re.findall(rf"^{name} (.*)", printed, re.MULTILINE) for name in ("asked", "launched"))
        assert asked == launched and len(asked) == len(all_kernels())
        stamps.append({path: path.stat().st_mtime_ns for path in here.rglob("*.cubin")})
    assert stamps[0] == stamps[1] and len(stamps[0]) == len(asked)


def test_recurrence_stays_in_float32_under_autocast():
    from seqtrain.scorers.recurrence import keep_recurrence_in_float32

    network = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.LSTM(8, 8))
    keep_recurrence_in_float32(network, torch.device("cpu"))
    x = torch.randn(5, 2, 3)
    with torch.autocast("cpu", torch.bfloat16):
        hidden, found = network[0](x), network(x)[0]
    assert hidden.dtype == torch.bfloat16 and torch.equal(found, network[1](hidden.float())[0])


def test_the_gpu_benchmark_needs_only_torch_and_numba_cuda():
    absent = ["typer", "rich", "kaldiio", "msgspec", "threadpoolctl", "torchaudio", "transformers"]
    program = f"import sys; sys.modules |= dict.fromkeys({absent}); from benchmarks.gpu import main; main()"
    printed = python("-c", program, NUMBA_ENABLE_CUDASIM="1", PYTHONPATH=str(ROOT)).stdout
    assert len(re.findall(" within |the same ", printed)) == 6


def test_no_gpu_is_an_error(fails, corpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    fails(*training("ce"), "--device", "cuda", saying="finds no GPU")
    fails("forward", ROOT / "tests/stored/v1-dnn.model", "data", "ark:out", "--device", "cuda", saying="finds no GPU")
    assert not Path("exp").exists()


def test_a_rank_makes_its_gpu_the_current_one(monkeypatch):
    chosen = []
    monkeypatch.setenv("SLURM_LOCALID", "6")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert [claim_gpu()] == chosen == [torch.device("cuda", 2)]
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.cudnn_sdp_enabled()


def test_the_cuda_extra_suits_pypis_pytorch_and_numba_cuda():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    needs = {each.name: each for each in map(Requirement, extra)}
    assert needs["numba-cuda"].extras == {"cu13"} and "2.5.0" not in needs["numpy"].specifier
