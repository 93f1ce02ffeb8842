"""The checksums by which a run knows its data again. Stored runs hold them, so their values must never change."""

import zlib
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np


@runtime_checkable
class Checksummed(Protocol):
    """A record that lists the fields which count. A new field stays out of the list, so that old runs still resume."""

    checksummed_fields: ClassVar[tuple[str, ...]]


def checksum(value: object, seed: int = 0) -> int:
    """Compute a CRC-32 of the arrays and plain values in nested sequences and `Checksummed` records."""
    if isinstance(value, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(value).data, seed)
    if value is None or isinstance(value, str | int | float):
        return zlib.crc32(f"{value}\n".encode(), seed)
    if isinstance(value, tuple | list):
        for part in value:
            seed = checksum(part, seed)
        return seed
    if isinstance(value, Checksummed):
        return checksum([getattr(value, name) for name in value.checksummed_fields], seed)
    raise TypeError(f"{type(value).__name__} lists no checksummed_fields")


def checksum_text(total: int) -> str:
    """Spell a checksum, or a sum of them, as a run's record stores it."""
    return f"#{total % 2**32:08x}"
