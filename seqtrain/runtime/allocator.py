"""How the process manages its memory."""

import atexit
import ctypes
import gc
import os
import platform
import resource
from contextlib import suppress
from pathlib import Path

# From glibc's malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8


def memory_limit() -> int:
    """Find how many bytes this process may use: the machine's, unless `ulimit -v` or a container allows fewer."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def keep_freed_memory() -> None:
    """Stop malloc from giving memory back.

    Each step frees the large arrays that the next one needs. Given back, their pages would all fault again.
    """
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in (_TRIM_THRESHOLD, 1 << 28), (_MMAP_THRESHOLD, 1 << 25), (_ARENA_MAX, 1):
            mallopt(option, value)


def give_memory_back() -> None:
    """Free what is no longer used, such as a large model, and return it to the system."""
    gc.collect()
    if platform.system() == "Linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def collect_rarely() -> None:
    """Make garbage collections rare.

    numba's modules hold many objects that never die, and walking them slows the start and the exit.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
