"""Symbol tables, such as `words.txt`."""

from pathlib import Path

from seqtrain.errors import InputError
from seqtrain.files import read_text, rows


def read_symbols(path: Path | str) -> dict[int, str]:
    symbols: dict[int, str] = {}
    for number, row in rows(read_text(path)):
        if len(row) != 2 or not row[1].isdecimal():
            raise InputError(f"{path}: line {number}: expected a symbol and its number")
        if symbols.setdefault(int(row[1]), row[0]) != row[0]:
            raise InputError(f"{path}: line {number}: {row[1]} already stands for {symbols[int(row[1])]}")
    return symbols
