"""How a file that seqtrain wrote, and that nobody has changed since, is told from any other.

The last six digits of its time of change, in nanoseconds, are a checksum. That needs no file beside it, survives a
move, and is lost by any edit. Where a file system has coarser times, every file counts as someone else's.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

_MILLISECOND = 1_000_000
_CHECKED_BYTES = 1 << 20


def stamp(descriptor: int, label: str) -> None:
    """Mark a file that is whole, and open for reading too."""
    with suppress(OSError):
        os.utime(descriptor, ns=(os.fstat(descriptor).st_atime_ns, _stamped_time(descriptor, label)))


def has_stamp(path: Path, label: str) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    with suppress(OSError), path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime_ns == _stamped_time(file.fileno(), label)
    return False


def _stamped_time(descriptor: int, label: str) -> int:
    status = os.fstat(descriptor)
    milliseconds = status.st_mtime_ns // _MILLISECOND
    facts = f"{label} {status.st_size} {milliseconds}".encode()
    checksum = zlib.crc32(facts + os.pread(descriptor, _CHECKED_BYTES, 0))
    digits = 10 * (checksum % (_MILLISECOND // 10)) + 1 + checksum % 9  # never round, as a coarse clock's are
    return milliseconds * _MILLISECOND + digits
