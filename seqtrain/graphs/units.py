"""The symbols that a CTC model's outputs stand for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from seqtrain.graphs.lexicon import Lexicon, pronounce
from seqtrain.graphs.spelling import Speller
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.files import fields
from seqtrain.util.text import normalised, usual_case

UnitKind = Literal["word", "char", "phone", "bpe"]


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
        """Number the symbols. A model may have been trained on text that was not normalised."""
        numbered = list(enumerate(self.symbols, 1))
        return {normalised(symbol): i for i, symbol in numbered} | {symbol: i for i, symbol in numbered}

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self.symbols)

    def case_for(self, transcripts: Iterable[str]) -> str | None:
        """Name the case to put transcripts in, if all its letters are in one and most of theirs in the other."""
        letters = "".join(symbol for symbol in self.symbols if len(symbol) == 1)
        only = "upper" if letters.isupper() else "lower" if letters.islower() else None
        return only if self.kind == "char" and only != usual_case(transcripts) else None

    def own(self, symbols: Iterable[str]) -> tuple[str, ...] | None:
        """Give symbols as the model has them, if it has them all."""
        ids = [self._ids.get(symbol, 0) for symbol in symbols]
        return tuple(self.symbols[i - 1] for i in ids) if all(ids) else None

    def spell(self, word: str) -> tuple[str, ...] | None:
        """Spell a word with no lexicon, which is possible in characters and in words."""
        if self.kind == "char":
            return self.own(word) or self._speller.spell(word)
        return self.own([word]) if self.kind == "word" else None

    def encode(self, words: list[str], lexicon: Lexicon | None) -> Ints | Skip:
        symbols: Sequence[str] | Skip = words
        if self.kind == "phone":
            symbols = pronounce(words, _needed(lexicon))
        elif self.kind == "char":
            symbols = [symbol for word in words for symbol in (" ", *(self.spell(word) or word))][1:]
        if isinstance(symbols, Skip):
            return symbols
        for symbol in symbols:
            if symbol not in self._ids:
                return Skip(f"{self.kind} unknown to the model", symbol)
        return np.array([self._ids[symbol] for symbol in symbols], np.int32)

    def text_of(self, label: int) -> str:
        """Give what a label adds to the text, with a space where it parts two words."""
        symbol = self.symbols[label - 1]
        return symbol if self.kind == "char" else f" {symbol} "

    def decode(self, labels: Iterable[int]) -> list[str]:
        symbols = [self.symbols[label - 1] for label in labels]
        return fields("".join(symbols)) if self.kind == "char" else symbols


def _needed(lexicon: Lexicon | None) -> Lexicon:
    if lexicon is None:
        raise InputError("phone units need --lexicon")
    return lexicon
