"""Symbol tables, such as `words.txt`."""

from pathlib import Path

from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_text, rows


def read_symbols(path: Path | str) -> dict[int, str]:
    symbols: dict[int, str] = {}
    for number, row in rows(read_text(path)):
        if len(row) != 2 or not row[1].isdecimal():
            raise InputError(f"{path}: line {number}: expected a symbol and its number")
        if symbols.setdefault(int(row[1]), row[0]) != row[0]:
            raise InputError(f"{path}: line {number}: {row[1]} already stands for {symbols[int(row[1])]}")
    return symbols


def names_of(ids: Ints, path: Path | None, origin: str) -> dict[int, str]:
    """Look up the names of these ids. With no symbol table, each id stands for itself."""
    names = read_symbols(path) if path else {i: str(i) for i in ids.tolist()}
    if missing := set(ids.tolist()) - names.keys():
        raise InputError(f"{path} has no symbol for {max(missing)}, which {origin} can output")
    return names
