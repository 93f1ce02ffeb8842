"""Text files in, whole files out."""

import filecmp
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from seqtrain.util.errors import InputError, located
from seqtrain.util.guard import OF_THE_COMMAND, Kind, note_input
from seqtrain.util.outputs import whole_file

# Kaldi's fields and file names end at ASCII white space alone. For typed words there is `text.words_of`.
_BLANKS = " \t\r\n\f\v"
_SEPARATOR = re.compile(f"[{_BLANKS}]+")


def decode(data: bytes, first_line: int = 1) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise InputError("not UTF-8 text: it is binary, or in UTF-16") from None
        line = first_line + data.count(b"\n", 0, error.start)
        place = f" at line {line}" if line > 1 or b"\n" in data else ""
        raise InputError(f"not UTF-8 text{place}") from None


def with_plain_line_ends(text: str) -> str:
    """Turn the line ends of Windows and old Macs into Unix's, and none of Unicode's others.

    Files that were joined may each have brought a byte-order mark, which is dropped.
    """
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def split_lines(text: str) -> list[str]:
    lines = with_plain_line_ends(text).split("\n")
    return lines if lines[-1] else lines[:-1]


def read_text(path: Path | str) -> str:
    note_input(path)
    with located(path):
        return decode(Path(path).read_bytes())


def fields(line: str, maxsplit: int = 0) -> list[str]:
    line = line.strip(_BLANKS)
    if line.isprintable():  # then its only blanks are spaces, and this way is much faster
        return line.split(None, maxsplit or -1)
    return _SEPARATOR.split(line, maxsplit)


def rows(text: str, maxsplit: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not blank."""
    for number, line in enumerate(split_lines(text), 1):
        if row := fields(line, maxsplit):
            yield number, row


def keyed_lines(text: str) -> dict[str, str]:
    """Parse lines of a key and an optional value, as in `text`, `utt2spk` and scp files."""
    values: dict[str, str] = {}
    for number, (key, *value) in rows(text, maxsplit=1):
        if key in values:
            raise InputError(f"line {number}: duplicate key {key}")
        values[key] = "".join(value)
    return values


def read_keyed_lines(path: Path | str) -> dict[str, str]:
    text = read_text(path)
    with located(path):
        return keyed_lines(text)


def share_if_equal(path: Path, other: Path) -> None:
    """Make `other` a hard link to `path` if they have the same bytes, and the file system has such links."""
    if path.samefile(other) or not filecmp.cmp(path, other, shallow=False):
        return
    link = other.with_name(f".{other.name}.{os.getpid()}.part")
    with suppress(OSError):
        link.hardlink_to(path)
        link.replace(other)


def keyed_text(values: Mapping[str, object]) -> str:
    """Spell lines sorted by key, as Kaldi wants them."""
    return "".join(f"{key} {values[key]}".rstrip(" ") + "\n" for key in sorted(values))


def write_keyed_lines(path: Path | str, values: Mapping[str, object]) -> None:
    write_text(path, keyed_text(values))


def write_text(path: Path | str, text: str, kind: Kind = OF_THE_COMMAND) -> None:
    with whole_file(path, kind) as stream:
        stream.write(text.encode(errors="surrogateescape"))
