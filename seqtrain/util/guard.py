"""What may become of a file that stands where a command wants to write.

| The file is | What happens |
| --- | --- |
| an input of the command, or of another kind than a named output | The command refuses. |
| empty, or the unchanged result of such a command | It is replaced. |
| anything else: a person's, or a trained model | It is set aside. |
"""

import gzip
import logging
import os
import stat
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from seqtrain.util.errors import InputError, examples
from seqtrain.util.folders import new_folder_aside
from seqtrain.util.journal import note_file, note_stream
from seqtrain.util.stamps import has_stamp

log = logging.getLogger(__name__)

_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Kind:
    """A kind of output. With no noun, it is a kind of its own for each command."""

    noun: str | None = None
    starts: Callable[[bytes], object] | None = None  # tells a file of this kind by its first bytes
    is_trained: bool = False


OF_THE_COMMAND = Kind()
WORKING = Kind("working file")  # of a folder that the run holds, or of the cache: it is not guarded


class Overwrite(InputError):
    """No utterance is skipped for this, and not even a permissive table passes over it."""


class Guard:
    """What one command has read, and what it is about to write."""

    def __init__(self, command: str = "seqtrain") -> None:
        self._command = command
        self._inputs: set[tuple[int, int]] = set()  # by device and inode, so that no other name hides one
        self._outputs: dict[tuple[int, int], Path] = {}
        self._aside: dict[Path, Path] = {}

    def label(self, kind: Kind) -> str:
        return kind.noun or self._command

    def note_input(self, status: os.stat_result) -> None:
        identity = status.st_dev, status.st_ino
        if identity in self._outputs:
            raise _both_ways(self._outputs[identity])
        self._inputs.add(identity)

    @contextmanager
    def writing(self, path: Path, kind: Kind) -> Iterator[None]:
        """Refuse a place that must not be written: at once, or when it turns out to be an input."""
        if path.is_dir():
            raise InputError(f"{path} is a folder; name the file to write")
        if not path.is_file():
            yield
            return
        status = path.stat()
        identity = status.st_dev, status.st_ino
        if identity in self._inputs:
            raise _both_ways(path)
        if kind.starts and status.st_size and not kind.starts(_head(path)):
            raise Overwrite(f"{path} exists, and is no {kind.noun}, so it is not overwritten; choose another name")
        self._outputs[identity] = path
        try:
            yield
        finally:
            self._outputs.pop(identity, None)

    def may_replace(self, path: Path, kind: Kind) -> bool:
        if not path.exists():
            return True
        status = path.stat()
        if not status.st_mode & stat.S_IWUSR:
            return False
        return status.st_size == 0 or (not kind.is_trained and has_stamp(path, self.label(kind)))

    def set_aside(self, paths: Sequence[Path]) -> None:
        """Move files into a `set-aside-N` beside them, of which a command needs only one for each folder."""
        for folder in dict.fromkeys(path.parent for path in paths):
            names = [path.name for path in paths if path.parent == folder]
            aside = self._aside.get(folder)
            if aside is None or any(os.path.lexists(aside / name) for name in names):
                aside = self._aside[folder] = new_folder_aside(folder)
            for name in names:
                (folder / name).rename(aside / name)
            log.info("what was here before (%s) is set aside in %s", examples(names), aside)


def _both_ways(path: Path) -> Overwrite:
    return Overwrite(f"{path} is an input of this command, and would be overwritten; write somewhere else")


def _head(path: Path) -> bytes:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""


_guard = ContextVar[Guard | None]("guard", default=None)


@contextmanager
def guarding(command: str) -> Iterator[None]:
    """Stand around one command."""
    token = _guard.set(Guard(command))
    try:
        yield
    finally:
        _guard.reset(token)


def current_guard() -> Guard:
    """A Python program is no one command, so each of its calls has a guard that knows no inputs."""
    return _guard.get() or Guard()


def note_input(file: Path | str | int) -> None:
    """Tell the guard and the journal of a file that is read, by its name or its descriptor. Every reader calls this."""
    if isinstance(file, int):
        note_stream()
    else:
        note_file(str(file))
    if guard := _guard.get():
        try:
            status = os.stat(file)  # noqa: PTH116
        except (OSError, ValueError):
            return
        guard.note_input(status)
