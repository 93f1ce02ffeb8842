"""The kernels' cache can be trusted, and they run on any CPU."""

import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.helpers.paths import ROOT
from tests.helpers.processes import finish, python, start
from tests.helpers.synthetic import SUPERVISION


def test_the_kernels_pass_their_tests_without_avx():
    tests = [
        ROOT / "tests" / name for name in ("criteria/test_ctc.py", "fsa/test_graph_sums.py", "scorers/test_networks.py")
    ]
    chosen = "not kaldi and not finite_differences and not float64-"
    assert " passed" in python("-m", "pytest", "-qx", "-k", chosen, *tests, NUMBA_CPU_NAME="generic").stdout


def test_an_install_is_never_written_to_and_a_changed_helper_is_compiled_again(corpus):
    shutil.copytree(ROOT / "seqtrain", "site/seqtrain", ignore=shutil.ignore_patterns("__pycache__"))
    files = set(Path("site").rglob("*"))

    def derivs(cache="cache"):
        command = "-B", "-m", "seqtrain", "derivs", "ark:scores.ark", "ark,t:-", *SUPERVISION["ce"]
        return python(*command, PYTHONPATH="site", NUMBA_CACHE_DIR="", XDG_CACHE_HOME=str(corpus / cache))

    assert "compiling kernels" in (first := derivs()).stderr
    assert "compiling" not in derivs().stderr
    assert derivs("ali.txt/no-folder-can-be-here").stdout == first.stdout
    for name in "kernels/scalar.py", "kaldi/transitions.py":
        status = (path := Path("site/seqtrain", name)).stat()
        path.write_text(path.read_text().replace('"""', "'''"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert "compiling kernels" in derivs().stderr
    assert set(Path("site").rglob("*")) - files <= set(Path("site").rglob("__pycache__"))  # numba tries the folder


RACE = """
import sys, time
import numpy as np
from numba.core.caching import IndexDataCacheFile
from seqtrain.kernels.elements import lookup

def slowly(self, overloads, save=IndexDataCacheFile._save_index):
    time.sleep(float(sys.argv[1]))
    save(self, overloads)

IndexDataCacheFile._save_index = slowly
for dtype in sys.argv[2:]:
    out = np.zeros(1, dtype)
    lookup(np.full((1, 1), 3, dtype), np.zeros((1, 2), int), out)
    assert out[0] == 3
print(len(lookup.stats.cache_hits), lookup.stats.cache_path)
"""


def test_processes_that_compile_one_kernel_at_once_both_keep_theirs(here):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda dtype: python("-c", RACE, "1", dtype, NUMBA_CACHE_DIR="cache"), ["float32", "float64"]))
    hits, folder = python("-c", RACE, "0", "float32", "float64", NUMBA_CACHE_DIR="cache").stdout.split()
    assert hits == "2"
    other_cpu = python("-c", RACE, "0", NUMBA_CACHE_DIR="cache", NUMBA_CPU_NAME="generic").stdout.split()[1]
    assert Path(other_cpu).parent != Path(folder).parent


def test_a_full_cache_only_costs_a_compilation(corpus):
    small_files = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (3000, 3000))
    command = "derivs", "ark:scores.ark", "ark:/dev/null", *SUPERVISION["ce"]
    launcher = "env", f"NUMBA_CACHE_DIR={corpus}/cache"
    status, log = finish(start(*command, launcher=launcher, before=small_files))
    assert status == 0 and f"cannot be kept in {corpus}/cache" in log
    assert finish(start(*command, launcher=launcher))[0] == 0


@pytest.mark.parametrize("is_of_a_build", [False, True])
def test_a_rehearsal_calls_the_kernels_that_training_will(corpus, is_of_a_build):
    """Whatever the cache holds, a kernel gains a signature when it is first called with new types."""
    script = f"""
import sys
from numba.core.dispatcher import Dispatcher
from seqtrain.training.rehearsal import Rehearsal, rehearse
from tests.conftest import invoke

def signatures():
    names = "kernels.panels", "scorers.activation", "scorers.winograd", "fsa.leaky_sum", "decoding.token_passing"
    members = (each for name in names for each in vars(sys.modules["seqtrain." + name]).values())
    return {{(each.__name__, types) for each in members if isinstance(each, Dispatcher) for types in each.signatures}}

rehearse(Rehearsal(has_convolutions=False, is_of_a_build={is_of_a_build}))
rehearsed = signatures()
assert invoke("train", "data", "exp", *{[*map(str, SUPERVISION["lfmmi"])]}, "--epochs", 1, "--threads", 1).status == 0
assert rehearsed and signatures() == rehearsed, signatures() - rehearsed
"""
    python("-c", script, PYTHONPATH=str(ROOT))
