"""Which files a piece of work has read, so that its result can be kept for as long as none of them changes."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeAlias

FileState: TypeAlias = tuple[int, int, int]  # the size and both times of change; no program can set the second
Journal: TypeAlias = dict[str, FileState | None]  # by name; None for a pipe or the like, which may give anything

_journal = ContextVar[Journal | None]("journal", default=None)


@contextmanager
def keeping_a_journal() -> Iterator[None]:
    token = _journal.set({})
    try:
        yield
    finally:
        _journal.reset(token)


def current_journal() -> Journal | None:
    return _journal.get()


def state_of(name: str) -> FileState | None:
    with suppress(OSError, ValueError):
        status = os.stat(name)  # noqa: PTH116
        if stat.S_ISREG(status.st_mode):
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def note_file(name: str) -> None:
    if (journal := _journal.get()) is not None and name not in journal:
        journal[name] = state_of(name)


def note_stream() -> None:
    note_file("")
