"""Signals that come while a kernel runs."""

import ast
import subprocess
import sys

import pytest

from tests.helpers.paths import ROOT

DURING_A_KERNEL = """
import os, signal, sys, threading
import numba, numpy as np
from seqtrain.runtime.interruption import unwinding_on_signals

@numba.njit(nogil=True)
def work(steps):
    total = 0.0
    for step in range(steps):
        total = np.sin(total + step)
    return np.full(1, total), np.zeros(1)

work(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
with unwinding_on_signals():
    threading.Timer(0.05, os.kill, (os.getpid(), int(sys.argv[1]))).start()
    while True:
        work(10**7)
"""


@pytest.mark.parametrize("number", [2, 15])
def test_a_signal_during_a_kernel_is_an_ordinary_stop(number):
    done = subprocess.run([sys.executable, "-c", DURING_A_KERNEL, str(number)], capture_output=True, text=True)
    assert done.returncode in (128 + number, -number) and "SystemError" not in done.stderr


def test_no_kernel_returns_a_named_tuple():
    nodes = [node for path in (ROOT / "seqtrain").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    named_tuples = {each.name for each in classes if "NamedTuple" in map(ast.unparse, each.bases)}
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    kernels = [each for each in functions if {"kernel", "loop_kernel"} & set(map(ast.unparse, each.decorator_list))]
    returned = {(each.name, node.id) for each in kernels for node in ast.walk(each.returns) if hasattr(node, "id")}
    assert len(kernels) > 50 and not {pair for pair in returned if pair[1] in named_tuples}
