"""The symbols that a CTC model's outputs stand for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from seqtrain.graphs.lexicon import Lexicon, pronounce
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.files import fields

UnitKind = Literal["word", "char", "phone"]


@dataclass(frozen=True)
class Units:
    """Output 0 is blank, and output i is `symbols[i - 1]`. Among characters, a space separates words."""

    kind: UnitKind
    symbols: tuple[str, ...]

    checksummed_fields = ("kind", "symbols")

    @classmethod
    def collect(cls, kind: UnitKind, transcripts: Iterable[list[str]], lexicon: Lexicon | None) -> "Units":
        if kind == "phone":
            found = {phone for variants in _needed(lexicon).values() for variant in variants for phone in variant}
        else:
            found = {symbol for words in transcripts for symbol in (words if kind == "word" else " ".join(words))}
        if not found:
            raise InputError("the transcripts hold no words")
        return cls(kind, tuple(sorted(found)))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: i for i, symbol in enumerate(self.symbols, 1)}

    def encode(self, words: list[str], lexicon: Lexicon | None) -> Ints | Skip:
        if self.kind == "phone":
            symbols = pronounce(words, _needed(lexicon))
        else:
            symbols = words if self.kind == "word" else list(" ".join(words))
        if isinstance(symbols, Skip):
            return symbols
        for symbol in symbols:
            if symbol not in self._ids:
                return Skip(f"{self.kind} unknown to the model", symbol)
        return np.array([self._ids[symbol] for symbol in symbols], np.int32)

    def decode(self, labels: Iterable[int]) -> list[str]:
        symbols = [self.symbols[label - 1] for label in labels]
        return fields("".join(symbols)) if self.kind == "char" else symbols


def _needed(lexicon: Lexicon | None) -> Lexicon:
    if lexicon is None:
        raise InputError("phone units need --lexicon")
    return lexicon
