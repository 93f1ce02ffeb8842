"""Writing tables and bare objects. A file appears whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.filenames import FileName, listed_output, open_output, reserve_output
from seqtrain.kaldi.specifiers import WriteSpecifier, parse_write
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_keyed_lines
from seqtrain.util.guard import Kind
from seqtrain.util.outputs import apart

T = TypeVar("T")


def write_object(name: FileName, codec: Codec[T], value: T, binary: bool = True) -> None:
    with open_output(name) as stream:
        stream.write(codec.to_binary(value) if binary else codec.to_text(value).encode())


def reserve_table(wspecifier: str | Path, codec: Codec[T]) -> None:
    """Check and lock a table's archive before the work for it starts."""
    archive = wspecifier if isinstance(wspecifier, Path) else parse_write(wspecifier).archive
    if archive:
        reserve_output(archive, codec.table_kind)


@contextmanager
def write_table(wspecifier: FileName | WriteSpecifier, codec: Codec[T]) -> Iterator[Callable[[str, T], int]]:
    """Give a function that writes one key and its value, and returns the value's offset in its file.

    A path stands for a binary archive.
    """
    if isinstance(wspecifier, Path):
        wspecifier = WriteSpecifier(wspecifier, None)
    specifier = parse_write(wspecifier) if isinstance(wspecifier, str) else wspecifier
    if specifier.archive is None:
        yield _scattering_writer(specifier, codec)
        return
    with ExitStack() as stack:
        # Closed in reverse, so a script never points into an archive that is not there yet.
        script = (
            stack.enter_context(open_output(specifier.script, Kind(f"script of {codec.name}")))
            if specifier.script
            else None
        )
        archive = stack.enter_context(open_output(specifier.archive, codec.table_kind))
        position = 0
        is_stream = isinstance(specifier.archive, str) and specifier.archive.startswith(("-", "|"))

        def write(key: str, value: T) -> int:
            nonlocal position
            head = f"{key} ".encode()
            margin = "\n" if codec.is_fst else ""
            with located(key):
                body = codec.to_binary(value) if specifier.binary else (margin + codec.to_text(value) + margin).encode()
            archive.write(head)
            archive.write(body)
            if script:
                script.write(f"{key} {specifier.archive}:{position + len(head)}\n".encode())
            if is_stream:
                archive.flush()
            position += len(head) + len(body)
            return position - len(body)

        yield write


def _scattering_writer(specifier: WriteSpecifier, codec: Codec[T]) -> Callable[[str, T], int]:
    """Write to `scp:` alone: the script exists, and says which file each key goes to."""
    places = read_keyed_lines(str(specifier.script))

    def write(key: str, value: T) -> int:
        if key in places:
            with located(specifier.script, key), apart():
                write_object(listed_output(places[key]), codec, value, specifier.binary)
        elif not specifier.permissive:
            raise InputError(f"{specifier.script}: no line says where to write {key}")
        return 0

    return write
