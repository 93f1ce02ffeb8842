"""Writing files. Each appears whole or not at all, under a lock and past the guard, and a group appears together."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from seqtrain.util.drafts import Draft, InUse
from seqtrain.util.errors import InputError
from seqtrain.util.guard import OF_THE_COMMAND, WORKING, Kind, current_guard
from seqtrain.util.stamps import stamp


@dataclass
class _Output:
    path: Path
    kind: Kind
    draft: Draft
    is_begun: bool = False


class _Group(ExitStack):
    """Leaving it removes the drafts that are left, and then the folders that were made for nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.guard = current_guard()
        self.whole: list[_Output] = []
        self.outdated: list[Path] = []
        self._reserved: dict[Path, _Output] = {}

    def reserve(self, path: Path, kind: Kind) -> _Output:
        name = path.parent.resolve() / path.name
        if name not in self._reserved:
            self.enter_context(self.guard.writing(path, kind))
            is_replaced = path not in self.outdated and self.guard.may_replace(path, kind)
            self._reserved[name] = _Output(path, kind, self.draft(path.resolve() if is_replaced else path))
        return self._reserved[name]

    def draft(self, target: Path) -> Draft:
        try:
            for folder in reversed([folder for folder in target.parents if not folder.exists()]):
                folder.mkdir(exist_ok=True)
                self.callback(_remove_if_empty, folder)
            return self.enter_context(closing(Draft(target)))
        except OSError as error:
            raise InputError(f"{target}: cannot write: {error.strerror}") from None

    def commit(self) -> None:
        """Old files go before new ones come, so that not even a crash leaves the two side by side."""
        in_the_way = [path for path in self.outdated if os.path.lexists(path)]
        placed = []
        for output in self.whole:
            target = output.draft.target
            if output.path not in self.outdated and not self.guard.may_replace(target, output.kind):
                if _is_same(output.draft.path, target):
                    _touch(target)
                    continue
                in_the_way.append(target)
            output.draft.take_permissions(target.stat() if target.exists() else None)
            stamp(output.draft.stream.fileno(), self.guard.label(output.kind))
            placed.append(output.draft)
        self.guard.set_aside(list(dict.fromkeys(in_the_way)))
        for draft in reversed(placed[1:]):
            draft.target.unlink(missing_ok=True)
        for draft in placed:
            draft.place()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_same(path: Path, other: Path) -> bool:
    filecmp.clear_cache()
    with suppress(OSError):
        return filecmp.cmp(path, other, shallow=False)
    return False


def _touch(path: Path) -> None:
    """Let `make` see that the file is up to date."""
    with suppress(OSError):
        os.utime(path)


_group = ContextVar[_Group | None]("group", default=None)


@contextmanager
def apart() -> Iterator[None]:
    """Start a group of its own, even inside another."""
    with _Group() as group:
        token = _group.set(group)
        try:
            yield
        finally:
            _group.reset(token)
        group.commit()


@contextmanager
def together() -> Iterator[None]:
    """Let the files that are written inside appear at the end, in the order in which they became whole."""
    with apart() if _group.get() is None else ExitStack():
        yield


def _current_group() -> _Group:
    group = _group.get()
    assert group is not None, "this belongs inside `together`"
    return group


def reserve(path: Path, kind: Kind = OF_THE_COMMAND) -> None:
    """Check and lock an output before the work for it starts."""
    if not _is_special(path):
        _current_group().reserve(path, kind)


def hold(folder: Path) -> None:
    """Lock a folder whose files are not all known beforehand."""
    try:
        _current_group().draft(folder / "folder")
    except InUse:
        raise InUse(f"{folder} is in use by another run") from None


def retire(paths: Iterable[Path]) -> None:
    """Set aside, when the group appears, what would pass for a part of it."""
    _current_group().outdated += paths


def _is_special(path: Path) -> bool:
    """A device or a named pipe cannot be replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def whole_file(path: Path | str, kind: Kind = OF_THE_COMMAND) -> Iterator[BinaryIO]:
    """Write a file that appears only if the block ends well."""
    path = Path(path)
    try:
        if _is_special(path):
            with path.open("wb") as stream:
                yield stream
        elif kind is WORKING:
            yield from _unguarded(path)
        else:
            yield from _guarded(path, kind)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk does not say where
        raise


def _guarded(path: Path, kind: Kind) -> Iterator[BinaryIO]:
    with together():
        group = _current_group()
        output = group.reserve(path, kind)
        if output.is_begun:
            raise InputError(f"{path} is named for two outputs")
        output.is_begun = True
        yield from _filled(output.draft)
        group.whole.append(output)


def _unguarded(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Draft(path)) as draft:
        yield from _filled(draft)
        draft.take_permissions(path.stat() if path.exists() else None)
        draft.place()


def _filled(draft: Draft) -> Iterator[BinaryIO]:
    yield draft.stream
    draft.stream.flush()
    os.fsync(draft.stream.fileno())
