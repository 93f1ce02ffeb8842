"""Letting go of a mapped file's pages. Their values stay, since the system reads them again if they are needed."""

import ctypes
import mmap
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

_MAPPING = re.compile(r"^(\w+)-(\w+) \S+ \S+ \S+ (\d+)(?:.*\n)+?Anonymous: +(\d+)", re.MULTILINE)


class MappedFiles:
    """Those that this process has mapped, and has not written to. Only Linux tells them."""

    def __init__(self) -> None:
        self._ranges = []
        with suppress(OSError):
            for start, stop, inode, written in _MAPPING.findall(Path("/proc/self/smaps").read_text(errors="replace")):
                if inode != "0" and written == "0":
                    self._ranges.append(range(int(start, 16), int(stop, 16)))

    def release(self, values: np.ndarray) -> None:
        """Do nothing for an array that lies elsewhere."""
        start = values.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
        stop = values.ctypes.data + values.nbytes
        if any(start in each and stop - 1 in each for each in self._ranges):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
