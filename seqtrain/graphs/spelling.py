"""Spelling a word that no lexicon lists, in characters or word pieces."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from seqtrain.graphs.lexicon import Lexicon

_SAMPLED_ENTRIES = 1000


@dataclass(frozen=True)
class PieceMarks:
    """How a piece shows its place in the word."""

    before_word: str = ""  # SentencePiece
    before_later_piece: str = ""  # BERT
    after_earlier_piece: str = ""  # subword-nmt

    def marked(self, text: str, is_first: bool, is_last: bool) -> str:
        return ("" if is_first else self.before_later_piece) + text + ("" if is_last else self.after_earlier_piece)

    def spell(self, word: str, pieces: tuple[str, ...]) -> bool:
        """Say whether these pieces, marked in this way, make up the word."""
        bare = [each.removeprefix(self.before_later_piece).removesuffix(self.after_earlier_piece) for each in pieces]
        return _decomposed("".join(bare)) == _decomposed(self.before_word + word)


_NO_MARKS = PieceMarks()
_CONVENTIONS = (
    _NO_MARKS,
    PieceMarks("\u2581"),
    PieceMarks(before_later_piece="##"),
    PieceMarks(after_earlier_piece="@@"),
)


class _Step(NamedTuple):
    pieces: int
    start: int  # of the last one
    last: str


class Speller:
    """It compares decomposed text, so a model may have an accent as part of a letter, or as a unit of its own."""

    def __init__(self, pieces: Iterable[str], marks: PieceMarks = _NO_MARKS) -> None:
        self._pieces = {_decomposed(piece): piece for piece in pieces}
        self._longest = max(map(len, self._pieces))
        self._marks = marks

    @classmethod
    def like(cls, lexicon: Lexicon, pieces: Iterable[str]) -> "Speller | None":
        """Spell as this lexicon does, if its pronunciations are no more than its words in pieces."""
        entries = list(islice(lexicon.items(), 0, None, 1 + len(lexicon) // _SAMPLED_ENTRIES))
        spelled = {marks: sum(marks.spell(word, variants[0]) for word, variants in entries) for marks in _CONVENTIONS}
        best = max(spelled, key=spelled.__getitem__)
        return cls(pieces, best) if spelled[best] >= 0.8 * len(entries) else None

    def spell(self, word: str) -> tuple[str, ...] | None:
        """Find the fewest pieces that make up the word."""
        text = _decomposed(self._marks.before_word + word)
        best = {0: _Step(0, 0, "")}  # by the length of the prefix that they spell
        for end in range(1, len(text) + 1):
            for start in range(max(0, end - self._longest), end):
                piece = self._pieces.get(self._marks.marked(text[start:end], start == 0, end == len(text)))
                if piece and start in best and (end not in best or best[start].pieces + 1 < best[end].pieces):
                    best[end] = _Step(best[start].pieces + 1, start, piece)
        if len(text) not in best:
            return None
        pieces = []
        step = best[len(text)]
        while step.pieces:
            pieces.append(step.last)
            step = best[step.start]
        return tuple(reversed(pieces))


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)
