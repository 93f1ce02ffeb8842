"""Names for array types, aligned arrays, and two idioms for ragged data kept in flat arrays."""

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
    """It starts on a cache line, so that no vector lies across two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    first = -memory.ctypes.data % _CACHE_LINE
    return memory[first : first + size].view(dtype).reshape(shape)


def bytes_in(value: object) -> int:
    """Of the arrays in nested sequences and dataclasses."""
    if isinstance(value, tuple | list):
        return sum(map(bytes_in, value))
    return sum(map(bytes_in, vars(value).values())) if is_dataclass(value) else getattr(value, "nbytes", 0)


def offsets_of(lengths: Ints) -> Ints:
    """Run i of a flat array is `[offsets[i], offsets[i + 1])`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `[start, start + length)`, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
