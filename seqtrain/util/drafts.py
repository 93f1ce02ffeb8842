"""The hidden `.part` file that is written before it takes its place. It is private, and it is its target's lock."""

import fcntl
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from seqtrain.util.errors import InputError

_DRAFT = re.compile(r"\..+\.[0-9]{1,9}\.part", re.DOTALL)
_MANY_FILES = 1000

_large_folders: set[Path] = set()  # swept only once, or writing a file for each utterance would take quadratic time


class InUse(InputError):
    """Another run is writing there."""


class Draft:
    def __init__(self, target: Path) -> None:
        remove_abandoned_drafts(target.parent)
        self.target = target
        self.path, descriptor = _claim(target)
        self.stream = os.fdopen(descriptor, "wb")
        self._is_placed = False

    def take_permissions(self, old: os.stat_result | None) -> None:
        """Take those of the file that this one follows, or else the usual ones."""
        descriptor = self.stream.fileno()
        mode = 0o666 & ~_umask() if old is None else stat.S_IMODE(old.st_mode) & 0o777 | stat.S_IWUSR
        if old is not None and old.st_gid != os.fstat(descriptor).st_gid:
            try:
                os.fchown(descriptor, -1, old.st_gid)
            except OSError:
                mode &= ~stat.S_IRWXG  # they were another group's rights
        with suppress(OSError):  # a file system may have no modes
            os.fchmod(descriptor, mode)

    def place(self) -> None:
        self.path.replace(self.target)
        self._is_placed = True

    def close(self) -> None:
        """Let go of the lock. A draft that has not been placed is removed."""
        with suppress(OSError):
            if not self._is_placed:
                self.path.unlink()
        with suppress(OSError):  # a full disk has been reported already
            self.stream.close()


def _claim(target: Path) -> tuple[Path, int]:
    """Create and lock the one draft that all writers of `target` want. Where no lock can be had, each has its own."""
    path = target.with_name(f".{target.name}.0.part")
    while True:
        try:
            descriptor = _create(path)
        except FileExistsError:
            try:
                _remove_unless_locked(path)
            except BlockingIOError:
                raise InUse(f"{target} is in use by another run") from None
            except OSError:
                own = target.with_name(f".{target.name}.{os.getpid()}.part")
                own.unlink(missing_ok=True)
                return own, _create(own)
            continue
        if _is_at(descriptor, path):  # or it was taken for abandoned, just before it was locked
            return path, descriptor
        os.close(descriptor)


def _create(path: Path) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    with suppress(OSError):  # a file system may have no locks
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    return False


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def remove_abandoned_drafts(folder: Path) -> None:
    """Remove each draft whose writer is gone. Its lock tells that even for a writer on another machine."""
    if folder in _large_folders:
        return
    names = []
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208
    if len(names) > _MANY_FILES:
        _large_folders.add(folder)
    for name in filter(_DRAFT.fullmatch, names):
        with suppress(OSError):
            _remove_unless_locked(folder / name)


def _remove_unless_locked(draft: Path) -> None:
    with suppress(FileNotFoundError), os.fdopen(os.open(draft, os.O_RDWR | os.O_NOFOLLOW), "rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(stream.fileno(), draft):
            draft.unlink()
