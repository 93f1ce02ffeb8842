"""Names for array types, and small tools for arrays: aligned ones, nested ones, and ragged data kept in flat ones."""

import math
import zlib
from dataclasses import fields, is_dataclass
from functools import reduce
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
    first = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[first : first + size].view(dtype).reshape(shape)


def bytes_in(value: object) -> int:
    """Of the arrays in nested sequences and dataclasses."""
    if isinstance(value, tuple | list):
        return sum(map(bytes_in, value))
    return sum(map(bytes_in, vars(value).values())) if is_dataclass(value) else getattr(value, "nbytes", 0)


def checksum_text(total: int) -> str:
    """A checksum, or a sum of them, as a run's record stores it."""
    return f"#{total % 2**32:08x}"


def checksum(value: object, seed: int = 0) -> int:
    """Of the arrays and plain values in nested sequences and dataclasses."""
    if isinstance(value, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(value).data, seed)
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, tuple | list):
        return reduce(lambda so_far, each: checksum(each, so_far), value, seed)
    return zlib.crc32(f"{value}\n".encode(), seed)


def one_hot(columns: Ints, width: int) -> Floats:
    return (columns[:, None] == np.arange(width)).astype(np.float32)


def offsets_of(lengths: Ints) -> Ints:
    """Run i of a flat array is `[offsets[i], offsets[i + 1])`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `[start, start + length)`, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
