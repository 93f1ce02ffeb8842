"""What can be shown of the CUDA path with no GPU."""

import importlib
import pkgutil
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from seqtrain.runtime.device import claim_gpu
from tests.helpers.paths import ROOT
from tests.helpers.processes import python
from tests.helpers.runs import training

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def test_the_criterion_tests_pass_in_the_simulator():
    summary = python("-m", "pytest", "-qx", ROOT / "tests/cuda/test_devices.py", NUMBA_ENABLE_CUDASIM="1").stdout
    assert " passed" in summary and "skipped" not in summary


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
def test_every_kernel_compiles_to_ptx(capability, monkeypatch):
    import numba
    from numba import cuda

    from seqtrain.cuda.launch import Kernel

    # Helper functions are compiled for "the current device", which with no driver has to be made up.
    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=capability)
    )
    names = [each.name for each in pkgutil.iter_modules([str(ROOT / "seqtrain/cuda")], "seqtrain.cuda.")]
    kernels = [
        each for name in names for each in vars(importlib.import_module(name)).values() if isinstance(each, Kernel)
    ]
    assert len(kernels) == sum(path.read_text().count("@kernel(") for path in (ROOT / "seqtrain/cuda").glob("*.py")) > 0
    for kernel in kernels:
        scalars = [(getattr(numba.types, name), ndim) for name, ndim in kernel.arguments]
        signature = tuple(numba.types.Array(kind, ndim, "C") if ndim else kind for kind, ndim in scalars)
        ptx, _ = cuda.compile_ptx(kernel.function, signature, cc=capability, launch_bounds=kernel.threads)
        assert ".target sm_{}{}".format(*capability) in ptx and ".entry" in ptx


def test_the_gpu_benchmark_needs_only_torch_and_numba_cuda():
    absent = "import sys; sys.modules |= dict.fromkeys(['typer', 'rich', 'kaldiio', 'msgspec', 'threadpoolctl'])"
    printed = python("-c", f"{absent}; import benchmarks.gpu", NUMBA_ENABLE_CUDASIM="1", PYTHONPATH=str(ROOT)).stdout
    assert len(re.findall(" within |the same ", printed)) == 4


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
    assert [claim_gpu()] == chosen == [torch.device("cuda", 2)]


def test_the_cuda_extra_suits_pypis_pytorch_and_numba_cuda():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    needs = {each.name: each for each in map(Requirement, extra)}
    assert needs["numba-cuda"].extras == {"cu13"} and "2.5.0" not in needs["numpy"].specifier
