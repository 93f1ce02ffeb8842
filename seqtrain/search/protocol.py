"""What a search is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from seqtrain.decoding.beam_search import LATTICE_PIECE
from seqtrain.fsa.lattice import Lattice
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.text import is_unspaced


class Decoded(NamedTuple):
    words: list[str]
    lattice: Lattice | None = None
    warnings: tuple[str, ...] = ()


class TimedWord(NamedTuple):
    """Times are in frames of scores."""

    word: str
    start: int
    end: int
    confidence: float
    phones: tuple[tuple[str, int, int], ...] = ()
    pieces: tuple["TimedWord", ...] = ()  # in a script with no spaces, where a word may be a whole paragraph

    def shifted(self, frames: int) -> "TimedWord":
        phones = tuple((phone, start + frames, end + frames) for phone, start, end in self.phones)
        pieces = tuple(piece.shifted(frames) for piece in self.pieces)
        return self._replace(start=self.start + frames, end=self.end + frames, phones=phones, pieces=pieces)

    def in_pieces(self, texts: Iterable[str], starts: Iterable[int], ends: Iterable[int]) -> "TimedWord":
        """Keep the times of its labels, if it is of a script with no spaces."""
        if self.word.isascii() or not any(map(is_unspaced, self.word)):
            return self
        labels = zip(texts, starts, ends, strict=True)
        pieces = (TimedWord(text.strip(), int(start), int(end), self.confidence) for text, start, end in labels)
        return self._replace(pieces=tuple(piece for piece in pieces if piece.word))


class SearchState(Protocol):
    """The search of one recording. It holds only what is still in doubt, and a `copy.copy` goes on by itself."""

    def advance(self, scores: Floats, is_end: bool) -> list[TimedWord]:
        """Search the next frames, and give the words that are settled by them."""


class Search(ABC):
    """Scores are `[T, V]` log-likelihoods. Several threads may search at once."""

    @abstractmethod
    def best(self, scores: Floats) -> Decoded | Skip:
        """Find one utterance's words, and its lattice if one was asked for."""

    @abstractmethod
    def start(self, piece: int) -> SearchState:
        """Start on a recording, whose words are to be settled about `piece` frames at a time."""

    def timed(self, pieces: Iterable[Floats]) -> Iterator[TimedWord]:
        """Find the words of `best`, with their times, in consecutive scores of any length."""
        state = self.start(LATTICE_PIECE)
        last = None
        for scores in pieces:
            if last is not None:
                yield from state.advance(last, is_end=False)
            last = scores
        if last is not None:
            yield from state.advance(last, is_end=True)


def with_blank_penalty(scores: Floats, penalty: float | None) -> Floats:
    if penalty:
        scores = scores.copy()
        scores[:, 0] -= penalty
    return scores
