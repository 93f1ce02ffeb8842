"""How kernels are compiled and cached."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough of fastmath to vectorise sums, and not so much that NaN goes unseen.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


@cache
def _cache_folder(own_file: str) -> str:
    # numba goes by the date and size of a kernel's own file, and does not see the helpers that it takes from others.
    # Those all live in this package, so a digest of it and of that file names the cache.
    sources = b"".join(path.read_bytes() for path in [Path(own_file), *sorted(Path(__file__).parent.glob("*.py"))])
    home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return str(Path(home, "seqtrain", hashlib.sha256(sources).hexdigest()[:16]))


def _cached(function: Function, **options: Any) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    folder = _cache_folder(function.__code__.co_filename)
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder
    with suppress(RuntimeError):  # it is not writable, so every run compiles
        compiled.enable_caching()
    if not (compiled.stats.cache_path or folder).startswith(folder):  # numba's other places have no digest
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    numba.config.CACHE_DIR = usual
    return compiled


def kernel(function: Function) -> Function:
    """Compile on first call. Indices are not checked: callers validate first."""
    return _cached(function)


def loop_kernel(function: Function) -> Function:
    """A kernel of plain loops for the compiler to vectorise, which may reorder its sums."""
    return _cached(function, fastmath=_REORDER)


def inline(function: Function) -> Function:
    """A helper that is called from kernels only."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": False}
    return numba.njit(error_model="numpy", **options)(function)


class _CompilationNotice(event.Listener):
    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("seqtrain."):
            self.given = True
            log.info("compiling kernels for this CPU; later runs find them cached")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
