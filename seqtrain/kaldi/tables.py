"""Reading tables: archives and scripts, in order or by key."""

import io
import logging
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import IO, Generic, TypeVar

from seqtrain.kaldi.codec import Codec, shown
from seqtrain.kaldi.commands import CommandRefused
from seqtrain.kaldi.filenames import FileName, is_plain_file, listed_input, open_input, split_offset
from seqtrain.kaldi.own_archives import KeyCheck
from seqtrain.kaldi.source import BINARY, Source
from seqtrain.kaldi.specifiers import ReadSpecifier, parse_read
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import decode, keyed_lines
from seqtrain.util.guard import Overwrite, note_input
from seqtrain.util.scratch import ScratchFailure, writing_scratch

log = logging.getLogger(__name__)

T = TypeVar("T")

_Place = str | tuple[FileName | None, int]  # an extended file name; or an archive, None for the spool, and an offset

HeaderCheck = Callable[[Source], None]  # peeks at a value, and may refuse it before it is read

_OPEN_ARCHIVES = 2
_KEYLESS = (BINARY, b"\xd6\xfd\xb2")  # a Kaldi object, an FST
_IN_ARCHIVE = re.compile(r"(.+):[0-9]+(?:\[[^][]*\])?")
_RANGED = re.compile(r"(.+)\[([^][]*)\]")
_PLAIN_KEY = re.compile(rb"([!-Z^-~][!-~]{0,999}) ")


def read_object(name: FileName, codec: Codec[T], check: HeaderCheck | None = None) -> T:
    """Read one value with no key, by a name that the user gave."""
    with located(name):
        return _read_value(*split_range(name), codec, check)


class _ScriptReader(Generic[T]):
    """Reads what a script's lines point to."""

    def __init__(self, codec: Codec[T]) -> None:
        self._codec = codec
        self._check_key = KeyCheck(self._keys_by_offset, str(codec.table_kind.noun))

    def __call__(self, key: str, place: str, check: HeaderCheck | None = None) -> T:
        name, cut = split_range(place)
        archive, offset = split_offset(name)
        if offset is not None:
            self._check_key(key, Path(archive), offset)
        with located(place):
            return _read_value(listed_input(name), cut, self._codec, check)

    def _keys_by_offset(self, archive: Path) -> dict[int, str]:
        with located(archive), open_input(archive) as source:
            return {offset: key for key, offset, _ in _entries(source, self._codec.pass_over or self._codec.read)}


def split_range(name: FileName) -> tuple[FileName, str | None]:
    """Split `name[range]`."""
    ranged = _RANGED.fullmatch(name) if isinstance(name, str) and name.endswith("]") else None
    return (ranged[1], ranged[2]) if ranged else (name, None)


def _read_value(name: FileName, cut: str | None, codec: Codec[T], check: HeaderCheck | None) -> T:
    with open_input(name) as source:
        if check and cut is None:
            check(source)
        is_bare = split_offset(name)[1] is None
        value = codec.read_bare(source) if is_bare and codec.read_bare else codec.read(source)
    if cut is None:
        return value
    if codec.cut is None:
        raise InputError("only a matrix can have a range")
    return codec.cut(value, cut)


def read_key(source: Source) -> str:
    if source.peek(3).startswith(_KEYLESS) or (word := source.word()) == b"[":
        raise InputError("it has no keys: this is one bare object, not an archive")
    if re.search(rb"[\0-\x1f\x7f]", word):
        hint = " (gzipped data needs a name that ends in .gz)" if word.startswith(b"\x1f\x8b") else ""
        raise InputError(f"expected a key at byte {source.position - len(word)}, found {shown(word)}{hint}")
    source.accept(b" ") or source.accept(b"\t")
    with located(f"the key {shown(word)}"):
        return decode(word)


def _next_key(source: Source) -> str | None:
    if plain := source.match(_PLAIN_KEY):
        return plain[1].decode()
    while source.more():
        if key := read_key(source):  # or else a byte-order mark on a line of its own
            return key
    return None


def _entries(source: Source, read: Callable[[Source], T]) -> Iterator[tuple[str, int, T]]:
    """Yield the key, position and value of each entry of an archive."""
    was_binary = False
    while key := _next_key(source):
        position = source.position
        with located(key):
            # As text, a key with nothing after it would pass for an empty value.
            if was_binary and not source.peek(1):
                raise InputError("cut short: the file ends in this key")
            if source.peek(1) == BINARY[:1] and len(source.peek(2)) == 1:
                raise InputError("cut short: the file ends just after this key")
            was_binary = source.peek(1) == BINARY[:1]
            value = read(source)
        yield key, position, value


def _script(name: FileName) -> dict[str, str]:
    with open_input(name) as source:
        places = keyed_lines(decode(source.rest()))
    for key, place in places.items():
        if not place:
            raise InputError(f"{key}: the line names no file")
    return places


@contextmanager
def _forgiving(permissive: bool) -> Iterator[None]:
    """Apply the `p` option: what cannot be read counts as absent."""
    try:
        yield
    except InputError as error:
        if not permissive or isinstance(error, CommandRefused | Overwrite | ScratchFailure):
            raise
        log.warning("%s; going on without it, as the `p` option asks", error)


def archive_entries(source: Source, codec: Codec[T], permissive: bool = False) -> Iterator[tuple[str, T]]:
    with _forgiving(permissive):
        yield from ((key, value) for key, _, value in _entries(source, codec.read))


def script_entries(places: Mapping[str, str], codec: Codec[T], permissive: bool) -> Iterator[tuple[str, T]]:
    read = _ScriptReader(codec)
    for key, place in places.items():
        with _forgiving(permissive), located(key):
            yield key, read(key, place)


def unique(entries: Iterable[tuple[str, T]], seen: set[str] | None = None) -> Iterator[tuple[str, T]]:
    seen = set() if seen is None else seen
    for key, value in entries:
        if key in seen:
            raise InputError(f"duplicate key {key}")
        seen.add(key)
        yield key, value


def _in_order(
    specifier: ReadSpecifier, name: FileName, codec: Codec[T], turns: Iterator[bool]
) -> Iterator[tuple[str, T]]:
    if specifier.is_script:
        yield from script_entries(dict(compress(_script(name).items(), turns)), codec, specifier.permissive)
    else:
        with _forgiving(specifier.permissive), open_input(name) as source:
            yield from compress(archive_entries(source, codec), turns)


def read_table(rspecifier: FileName | ReadSpecifier, codec: Codec[T], job: Job = WHOLE) -> Iterator[tuple[str, T]]:
    """Stream a table, holding one value at a time."""
    specifier = parse_read(rspecifier)
    seen = set[str]()
    turns = job.turns()
    for name in specifier.files():
        with located(name):
            yield from unique(_in_order(specifier, name, codec, turns), seen)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # a spool on a full disk has been reported already
        file.close()


class _OpenFile:
    """Several threads may read it at once. It closes when the last of them lets go."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, _close, file)

    def at(self, position: int) -> Source:
        def read(count: int) -> bytes:
            nonlocal position
            position += len(block := os.pread(self.file.fileno(), count, position))
            return block

        return Source(read, position, os.fstat(self.file.fileno()).st_size)


class Table(Generic[T]):
    """A table by key. Values stay on disk; what has no random access is first copied to a temporary file."""

    def __init__(self, rspecifier: FileName, codec: Codec[T]) -> None:
        specifier = parse_read(rspecifier)
        self.name = str(specifier.name)
        self._permissive = specifier.permissive
        self._codec = codec
        self._read_listed = _ScriptReader(codec)
        self._places: dict[str, _Place] = {}
        self._archive = lru_cache(_OPEN_ARCHIVES)(lambda name: _OpenFile(io.FileIO(name)))
        seen = set[str]()
        for name in specifier.files():
            with located(name):
                self._places.update(unique(_script(name).items() if specifier.is_script else self._index(name), seen))

    def keys(self) -> KeysView[str]:
        return self._places.keys()

    def items(self) -> Iterator[tuple[str, T]]:
        return ((key, value) for key in self._places if (value := self.get(key)) is not None)

    def line(self, key: str) -> str:
        """Give a script's line for a key, which in an archive has none."""
        place = self._places.get(key)
        return place if isinstance(place, str) else ""

    def archives(self) -> list[Path]:
        """List the archives that a script's lines point into."""
        lines = (place for place in self._places.values() if isinstance(place, str))
        names = {match[1] for line in lines if (match := _IN_ARCHIVE.fullmatch(line))}
        return sorted(map(Path, names))

    def get(self, key: str, check: HeaderCheck | None = None) -> T | None:
        if (place := self._places.get(key)) is not None:
            with _forgiving(self._permissive), located(self.name, key):
                if isinstance(place, str):
                    return self._read_listed(key, place, check)
                archive, offset = place
                source = (self._archive(archive) if archive else self._spool).at(offset)
                if check:
                    check(source)
                return self._codec.read(source)
        return None

    def _index(self, name: FileName) -> Iterator[tuple[str, _Place]]:
        with _forgiving(self._permissive):
            path = name if is_plain_file(name) else None
            note_input(name)
            source = self._archive(path).at(0) if path else self._spooled(name)
            for key, position, _ in _entries(source, self._codec.pass_over or self._codec.read):
                yield key, (path, position)

    @cached_property
    def _spool(self) -> _OpenFile:
        return _OpenFile(tempfile.TemporaryFile())

    def _spooled(self, name: FileName) -> Source:
        """Append all that `name` gives to the spool, and start reading there."""
        with writing_scratch():
            file = self._spool.file
            file.write(b"\n\n")  # ends the last text entry of the file before
            start = file.tell()
            with _forgiving(self._permissive), open_input(name) as source:
                source.drain(file.write)
            file.flush()
        return self._spool.at(start)
