"""The rows of manifests, in JSON, as tables or in Parquet."""

import csv
import io
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from seqtrain.corpora.splits import check_one_split
from seqtrain.kaldi.filenames import open_input
from seqtrain.util.errors import InputError, examples, located
from seqtrain.util.extras import from_extra
from seqtrain.util.files import decode, split_lines
from seqtrain.util.guard import note_input
from seqtrain.util.settings import Table, convert, from_json

log = logging.getLogger(__name__)

T = TypeVar("T")

_NAMED_COLUMNS = 20


class ManifestColumns:
    """The columns of one manifest. It names those that were never read, and refuses rows of several splits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._present: dict[str, None] = {}
        self._read = {"split"}
        self._splits: dict[str, None] = {}

    def note(self, row: Table, read: Iterable[str] = ()) -> None:
        self._present |= dict.fromkeys(row)
        self._read.update(read)
        self._splits[str(row.get("split"))] = None

    def first_of(self, row: Table, *names: str) -> str | None:
        name = next((name for name in names if row.get(name) is not None), None)
        self.note(row, [name] if name else [])
        return str(row[name]) if name else None

    def finish(self) -> None:
        check_one_split(self._path, self._splits, "put the rows of each in a file of its own")
        if unread := [name for name in self._present if name not in self._read]:
            log.info("%s: %d columns are not read: %s", self._path, len(unread), examples(unread, _NAMED_COLUMNS))


def rows_in(path: Path) -> Iterable[Table]:
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    return table_rows(path) if path.suffix.lower() == ".csv" else json_rows(path, dict)


def _parquet_rows(path: Path) -> list[Table]:
    arrow = from_extra("parquet", "pyarrow")
    note_input(path)
    with located(path), path.open("rb") as file:
        try:
            return list(from_extra("parquet", "pyarrow.parquet").ParquetFile(file).read().to_pylist())
        except arrow.ArrowException as error:
            raise InputError(str(error)) from None


def json_rows(path: Path, read: Callable[[Table], T]) -> Iterator[T]:
    """Read an object on each line, or one list of them. The file may be gzipped."""
    text = _text_of(path)
    with located(path):
        if text.lstrip().startswith("["):
            yield from (read(convert(row, dict)) for row in from_json(text, list))
            return
        for number, line in enumerate(split_lines(text), 1):
            if line.strip():
                with located(f"line {number}"):
                    yield read(from_json(line, dict))


def table_rows(path: Path) -> Iterator[Table]:
    """Read a table under its header, which shows whether tabs, commas or semicolons separate the fields."""
    text = _text_of(path)
    header = io.StringIO(text, newline="").readline()
    delimiter = "\t" if path.suffix.lower() == ".tsv" else max(",;\t", key=header.count)
    is_quoted = delimiter != "\t" or header.startswith('"') or (_is_ragged(text, False) and not _is_ragged(text, True))
    reader = csv.DictReader(io.StringIO(text, newline=""), **_dialect(delimiter, is_quoted))
    try:
        for row in reader:
            if None in row:
                raise csv.Error("it has more fields than the header")
            if any(value and value.strip() for value in row.values()):
                yield {name.strip().lower(): value if is_quoted else _undoubled(value) for name, value in row.items()}
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: {error}") from None


def _dialect(delimiter: str, is_quoted: bool) -> Table:
    if not is_quoted:
        return {"delimiter": delimiter, "quoting": csv.QUOTE_NONE}
    return {"delimiter": delimiter, "strict": True, "skipinitialspace": True}


def _is_ragged(text: str, is_quoted: bool) -> bool:
    """In Common Voice's tables a quotation mark is only text. Those of pandas are even only if marks enclose fields."""
    rows = csv.reader(io.StringIO(text, newline=""), **_dialect("\t", is_quoted))
    try:
        return len({len(row) for row in rows if row}) > 1
    except csv.Error:
        return True


def _undoubled(field: str | None) -> str | None:
    """Undo the quoting of a field that has quotation marks of its own, which no text would look like."""
    inner = (field or "")[1:-1]
    is_doubled = field == f'"{inner}"' and '""' in inner and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_doubled else field


def _text_of(path: Path) -> str:
    with located(path), open_input(path) as source:
        return decode(source.rest())
