"""Names for array types, and small tools for arrays: aligned ones, nested ones, and ragged data kept in flat ones."""

import ctypes
import math
from dataclasses import is_dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]

_CACHE_LINE = 64


def aligned_empty(*shape: int, dtype: DTypeLike = np.float32) -> Floats:
    """Allocate an array that starts on a cache line, so that no vector lies across two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # numpy's own ways take several times as long
    return np.ndarray(shape, dtype, memory, -address % _CACHE_LINE)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def bytes_in(value: object) -> int:
    """Add up the sizes of the arrays in nested sequences and dataclasses."""
    if isinstance(value, tuple | list):
        return sum(map(bytes_in, value))
    if is_dataclass(value):
        return sum(map(bytes_in, vars(value).values()))
    return getattr(value, "nbytes", 0)


def one_hot(columns: Ints, width: int) -> Floats:
    """Make a [len(columns), width] matrix with a single 1 in each row."""
    return (columns[:, None] == np.arange(width)).astype(np.float32)


def offsets_of(lengths: Ints) -> Ints:
    """Find where runs of these lengths lie in a flat array: run i is `[offsets[i], offsets[i + 1])`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Put the ranges `[start, start + length)` end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
