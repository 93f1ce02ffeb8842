"""How kernels are compiled."""

import logging
from collections.abc import Callable
from typing import TypeVar

import numba
from numba.core import event

from seqtrain.kernels.cache import cache_of

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., object])

# Enough of fastmath to vectorise sums, and not so much that NaN goes unseen.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_WITHOUT_WRAPPERS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": False}


def _cached(function: Function, **options: object) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if cache := cache_of(function):
        compiled._cache = cache  # numba has no public way to choose one
    return compiled


def kernel(function: Function) -> Function:
    """Compile a function on its first call. Indices are not checked: callers validate first.

    Return no named tuple to Python: numba crashes if Ctrl-C comes while it builds one.
    """
    return _cached(function)


def loop_kernel(function: Function) -> Function:
    """Compile a kernel of plain loops for the compiler to vectorise, which may reorder its sums."""
    return _cached(function, fastmath=_REORDER)


def lean_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, and so need not count the references to the arrays that it hands on."""
    return _cached(function, _nrt=False)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. Its wrapper for Python could take longer to compile than it does."""
    return numba.njit(**_WITHOUT_WRAPPERS)(function)


def inline(function: Function) -> Function:
    """Compile a small helper, whose code goes into each caller."""
    return numba.njit(forceinline=True, **_WITHOUT_WRAPPERS)(function)


class _CompilationNotice(event.Listener):
    is_given = False

    def on_start(self, started: event.Event) -> None:
        is_ours = started.data["dispatcher"].py_func.__module__.startswith("seqtrain.")
        if is_ours and not self.is_given:
            self.is_given = True
            log.info("compiling kernels for this CPU; later runs find them cached")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
