"""The hidden `.part` file that is written before it takes its place, and those that killed runs leave behind."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = re.compile(r"\..+\.([0-9]{1,9})\.part", re.DOTALL)
_MANY_FILES = 1000

_large_folders: set[Path] = set()  # swept only once, or writing a file for each utterance would take quadratic time


@contextmanager
def draft_of(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a draft beside `target`. It is removed at the end, unless it has been renamed."""
    remove_abandoned_drafts(target.parent)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    stream = draft.open("wb")
    try:
        with stream:
            with suppress(OSError):  # a file system may have no locks
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield draft, stream
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """Remove each draft whose writer is gone. Its lock tells that even for a writer on another machine."""
    if folder in _large_folders:
        return
    with suppress(OSError):
        paths = list(folder.iterdir())
        if len(paths) > _MANY_FILES:
            _large_folders.add(folder)
        for path in paths:
            match = _DRAFT.fullmatch(path.name)
            if match and not _is_running(int(match[1])):
                _remove_unless_locked(path)


def _is_running(process: int) -> bool:
    """Spare a draft of this machine in the moment between its creation and its lock."""
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


def _remove_unless_locked(draft: Path) -> None:
    with suppress(OSError), draft.open("r+b") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        draft.unlink()
