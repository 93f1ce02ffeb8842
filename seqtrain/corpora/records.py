"""The rows of manifests, in JSON or as tables."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from seqtrain.kaldi.filenames import open_input
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import decode, split_lines
from seqtrain.util.settings import Table, convert, from_json

T = TypeVar("T")


def json_rows(path: Path, kind: type[T]) -> Iterator[T]:
    """Read an object on each line, or one list of them. The file may be gzipped."""
    text = _text_of(path)
    with located(path):
        if text.lstrip().startswith("["):
            yield from (convert(row, kind) for row in from_json(text, list))
            return
        for number, line in enumerate(split_lines(text), 1):
            if line.strip():
                with located(f"line {number}"):
                    yield from_json(line, kind)


def table_rows(path: Path) -> Iterator[Table]:
    """Read a table under its header. In a TSV file a quotation mark is only text."""
    lines = io.StringIO(_text_of(path), newline="")
    if path.suffix.lower() == ".tsv":
        reader = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    else:
        reader = csv.DictReader(lines, strict=True, skipinitialspace=True)
    try:
        for row in reader:
            if None in row:
                raise csv.Error("it has more fields than the header")
            if any(value and value.strip() for value in row.values()):
                yield {name.strip().lower(): value for name, value in row.items()}
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: {error}") from None


def first_of(row: Table, *names: str) -> str | None:
    return next((str(row[name]) for name in names if row.get(name) is not None), None)


def _text_of(path: Path) -> str:
    with located(path), open_input(path) as source:
        return decode(source.rest())
