"""Kaldi's extended file names: a path, `path:offset`, `-`, `command |` and `| command`. A `.gz` path is gzipped.

Only a `str`, as the user typed it, is parsed. A `Path` is always a file, whatever characters its name has.
"""

import glob
import gzip
import io
import os
import re
import stat
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

from seqtrain.kaldi.commands import (
    Allowed,
    allowed_commands,
    check_pipes_allowed,
    file_behind,
    finish,
    refusal_of,
    start,
    words_in,
)
from seqtrain.kaldi.source import Source
from seqtrain.util.errors import InputError
from seqtrain.util.guard import OF_THE_COMMAND, Kind, note_input
from seqtrain.util.outputs import reserve, whole_file
from seqtrain.util.terminal import standard_output

FileName: TypeAlias = str | Path

_WITH_OFFSET = re.compile(r"(.+):([0-9]{1,18})")


def command_in(name: FileName) -> str | None:
    """Give the command of `command |`."""
    return name.strip()[:-1].strip() if isinstance(name, str) and name.rstrip().endswith("|") else None


def listed_input(name: FileName) -> FileName:
    """Make a name that was found in a file safe to open."""
    command = command_in(name)
    return name if command is None or allowed_commands() is Allowed.ALL else Path(file_behind(command))


def listed_output(name: str) -> str:
    """Do the same for a name to write to."""
    if name.lstrip().startswith("|") and allowed_commands() is not Allowed.ALL:
        check_pipes_allowed(name)
        raise refusal_of(name)
    return name


def is_plain_file(name: FileName) -> bool:
    """Say whether `name:offset` can reach any place in it at once."""
    is_stream = isinstance(name, str) and (name == "-" or name.endswith("|"))
    return not is_stream and not str(name).endswith(".gz") and os.path.isfile(name)  # noqa: PTH113


def split_offset(name: FileName) -> tuple[FileName, int | None]:
    """Split `archive:offset`. Any other name has no offset."""
    if isinstance(name, str) and (match := _WITH_OFFSET.fullmatch(name)):
        return Path(match[1]), int(match[2])
    return name, None


@contextmanager
def open_input(name: FileName) -> Iterator[Source]:
    if isinstance(name, Path):
        yield from _read_file(str(name), 0)
        return
    name = name.strip()
    if name == "-":
        with suppress(io.UnsupportedOperation):
            note_input(sys.stdin.fileno())
        yield Source(cast(io.BufferedReader, sys.stdin.buffer).read1)
    elif (command := command_in(name)) is not None:
        yield from _read_pipe(command)
    elif match := _WITH_OFFSET.fullmatch(name):
        yield from _read_file(match[1], int(match[2]))
    else:
        yield from _read_file(name, 0)


def first_bytes(path: Path, count: int) -> bytes:
    """Show the start of a file, and read no further."""
    return next(source.peek(count) for source in _read_file(str(path), 0))


def _note_files_named_in(command: str) -> None:
    for word in words_in(command):
        for name in (word, *glob.glob(word)):  # noqa: PTH207
            note_input(name)


def _read_pipe(command: str) -> Iterator[Source]:
    _note_files_named_in(command)
    with start(command, stdout=subprocess.PIPE) as process:
        source = Source(cast(io.BufferedReader, process.stdout).read1)
        try:
            yield source
            source.drain()
        except BaseException as error:
            if source.exhausted and isinstance(error, InputError):
                finish(process)  # a failed command explains data that is cut short
            process.kill()
            raise
        finish(process)


def _read_file(path: str, offset: int) -> Iterator[Source]:
    try:
        file = io.FileIO(path)
    except (OSError, ValueError) as error:
        hint = "" if path.startswith("/") else f" (relative to {Path.cwd()})"
        raise InputError(f"cannot open {path}{hint}: {getattr(error, 'strerror', error)}") from None
    with file:
        note_input(path)
        status = os.fstat(file.fileno())
        zipped = path.endswith(".gz")
        size = status.st_size if stat.S_ISREG(status.st_mode) and not zipped else None
        if size is not None and offset > size:
            raise InputError(f"offset {offset} lies past the end of the file, which has {size} bytes")
        stream = gzip.GzipFile(fileobj=file) if zipped else file

        def read(count: int) -> bytes:
            nonlocal offset
            try:
                if offset:
                    stream.seek(offset)
                    offset = 0
                return stream.read1(count) if isinstance(stream, gzip.GzipFile) else stream.read(count)
            except (OSError, EOFError, zlib.error) as error:
                raise InputError(f"cannot read: {error}") from None

        source = Source(read, offset, size)
        whole = offset == 0
        yield source
        if zipped and whole:
            source.drain()  # the checksum comes last


def output_file(name: FileName) -> Path | None:
    """Give the file that a name to write to stands for. Stdout and a command have none."""
    if isinstance(name, Path):
        return name
    name = name.strip()
    if name in ("-", "/dev/stdout") or name.startswith("|"):
        return None
    if not name or name.endswith("|"):
        raise InputError(f"cannot write to `{name}`: give a file, `-` or `| command`")
    return Path(name)


def reserve_output(name: FileName, kind: Kind = OF_THE_COMMAND) -> None:
    if path := output_file(name):
        reserve(path, kind)


@contextmanager
def open_output(name: FileName, kind: Kind = OF_THE_COMMAND) -> Iterator[BinaryIO]:
    if path := output_file(name):
        yield from _write_file(path, kind)
    elif (typed := str(name).strip()).startswith("|"):
        yield from _write_pipe(typed[1:].strip())
    else:
        with standard_output() as stream:
            yield stream


def _write_file(path: Path, kind: Kind) -> Iterator[BinaryIO]:
    with whole_file(path, kind) as file:
        if path.name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
                yield cast(BinaryIO, zipped)
        else:
            yield file


def _write_pipe(command: str) -> Iterator[BinaryIO]:
    process = start(command, stdin=subprocess.PIPE)
    stream = cast(BinaryIO, process.stdin)
    try:
        yield stream
        stream.close()
    except BrokenPipeError:
        finish(process)
        raise InputError(f"the command `{command}` stopped reading") from None
    finally:
        with suppress(BrokenPipeError):
            stream.close()
        process.wait()
    finish(process)
