"""The user's own words and phrases: reading a list of them, and writing them in a result as they were typed."""

import logging
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

from seqtrain.decoding.letter_trees import keys_of
from seqtrain.search.protocol import Decoded, Search, SearchState, TimedWord
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import read_text, split_lines
from seqtrain.util.text import is_unspaced, words_of

log = logging.getLogger(__name__)

Hotwords: TypeAlias = PathLike[str] | Iterable[str] | Mapping[str, float]

MOST_PHRASES = 100_000
_MOST_LETTERS = 200
_MOST_WEIGHT = 10.0
_WEIGHTED = re.compile(r"(.*?)\s*(?:\t|:)\s*([^\t:]*)")


class Phrase(NamedTuple):
    words: tuple[str, ...]  # as they were typed
    keys: tuple[str, ...]  # as a search sees them
    weight: float = 1.0
    place: str = ""  # for messages

    @classmethod
    def of(cls, text: str, weight: float = 1.0, place: str = "") -> "Phrase":
        words = words_of(text)
        return cls(tuple(words), tuple(keys_of(" ".join(words))), weight, place)

    def __str__(self) -> str:
        return f"{' '.join(self.words)} ({self.place})"


def read_hotwords(given: Hotwords) -> tuple[Phrase, ...]:
    """Take a file's path, its lines, or a weight for each phrase."""
    if isinstance(given, str):
        raise InputError("hotwords: expected a list of phrases or a Path, and not one string")
    is_file = isinstance(given, PathLike)
    if isinstance(given, PathLike):
        given_lines: Iterable[str] = split_lines(read_text(Path(given)))
    else:
        given_lines = [f"{text}\t{weight}" for text, weight in given.items()] if isinstance(given, Mapping) else given
    phrases = []
    with located(given if is_file else "hotwords"):
        for number, line in enumerate(given_lines, 1):
            with located(f"line {number}"):
                if not isinstance(line, str):
                    raise InputError(f"expected text, got {type(line).__name__}")
                if words_of(line) and not re.match(r"\s*#(\s|$)", line):
                    phrases.append(_parsed(line.strip(), f"line {number}"))
            if len(phrases) > MOST_PHRASES:
                raise InputError(f"it has over {MOST_PHRASES:,} phrases")
    return tuple(phrases)


def _parsed(line: str, place: str) -> Phrase:
    if len(line) > _MOST_LETTERS:
        raise InputError(f"a phrase may have {_MOST_LETTERS} characters, and this has {len(line)}")
    weight = 1.0
    if match := _WEIGHTED.fullmatch(line):
        line = match[1]
        try:
            weight = float(match[2].replace(",", "."))
        except ValueError:
            weight = math.nan
        if not 0 < weight <= _MOST_WEIGHT:
            raise InputError(
                f"after a colon or a tab comes a weight above 0 and up to {_MOST_WEIGHT:g}, not `{match[2]}`"
            )
    phrase = Phrase.of(line, weight, place)
    if not phrase.keys:
        raise InputError(f"`{line}` has no letters")
    return phrase


def in_alphabet(phrase: Phrase, alphabet: Container[str]) -> Phrase | None:
    """Drop the accents and apostrophes that a model lacks. If it lacks a letter, it cannot write the phrase."""
    keys = tuple(
        "".join(char for char in key if char in alphabet or not (unicodedata.combining(char) or char == "'"))
        for key in phrase.keys
    )
    return phrase._replace(keys=keys) if all(keys) and all(char in alphabet for char in "".join(keys)) else None


def check_usable(phrases: Sequence[Phrase], usable: Sequence[Phrase | None]) -> list[Phrase]:
    if lost := [str(phrase) for phrase, kept in zip(phrases, usable, strict=True) if kept is None]:
        advice = "Spell numbers as they are spoken, and put a colon before a weight"
        if len(lost) == len(phrases):
            raise InputError(f"the model cannot write any hotword: {examples(lost)}. {advice}")
        log.warning(
            "%d hotwords are left out, since the model cannot write them: %s. %s", len(lost), examples(lost), advice
        )
    return [each for each in usable if each]


class AsTyped(Search):
    """Another search, whose words are spelled as the phrases were typed. The longest phrase at each place counts."""

    def __init__(self, search: Search, phrases: Iterable[Phrase], keeps_punctuation: bool = True) -> None:
        self._search = search
        self._keeps_punctuation = keeps_punctuation
        self._typed = {each.keys: each.words for each in phrases if not any(map(is_unspaced, each.keys[0]))}
        self._beginnings = {keys[:length] for keys in self._typed for length in range(1, len(keys))}

    def best(self, scores: Floats) -> Decoded | Skip:
        found = self._search.best(scores)
        if isinstance(found, Skip):
            return found
        words, _ = self.respelled([TimedWord(word, 0, 0, 0.0) for word in found.words], is_end=True)
        return found._replace(words=[each.word for each in words])

    def start(self, piece: int) -> SearchState:
        return _TypedState(self, self._search.start(piece))

    def respelled(self, words: list[TimedWord], is_end: bool) -> tuple[list[TimedWord], list[TimedWord]]:
        """Give the words that are settled, and those at the end that may still become a phrase."""
        settled: list[TimedWord] = []
        first = 0
        while first < len(words):
            keys: tuple[str, ...] = ()
            match = None
            for last in range(first, len(words)):
                keys += tuple(own := keys_of(words[last].word))
                if own and keys in self._typed:
                    match = last + 1, self._typed[keys]
                if keys not in self._beginnings:
                    break
            else:
                if not is_end:
                    return settled, words[first:]
            settled += self._spelled(words[first : match[0]], match[1]) if match else words[first : first + 1]
            first = match[0] if match else first + 1
        return settled, []

    def _spelled(self, heard: Sequence[TimedWord], typed: Sequence[str]) -> list[TimedWord]:
        spellings = list(typed)
        if self._keeps_punctuation:
            before, after = _marks_around(heard[0].word)[0], _marks_around(heard[-1].word)[1]
            spellings[0] = before + spellings[0].removeprefix(before)
            spellings[-1] = spellings[-1].removesuffix(after) + after
        if len(heard) == len(typed):
            return [each._replace(word=spelling) for each, spelling in zip(heard, spellings, strict=True)]
        start = heard[0].start
        edges = [start + (heard[-1].end - start) * place // len(typed) for place in range(len(typed) + 1)]
        confidence = min(each.confidence for each in heard)
        return [
            TimedWord(spelling, edges[place], edges[place + 1], confidence) for place, spelling in enumerate(spellings)
        ]


def _marks_around(word: str) -> tuple[str, str]:
    places = [place for place, char in enumerate(word) if unicodedata.category(char)[0] != "P"] or [0, len(word)]
    return word[: places[0]], word[places[-1] + 1 :]


class _TypedState:
    def __init__(self, search: AsTyped, state: SearchState, waiting: Sequence[TimedWord] = ()) -> None:
        self._search = search
        self._state = state
        self._waiting = list(waiting)

    def __copy__(self) -> "_TypedState":
        return _TypedState(self._search, copy(self._state), self._waiting)

    def advance(self, scores: Floats, is_end: bool) -> list[TimedWord]:
        settled, self._waiting = self._search.respelled(self._waiting + self._state.advance(scores, is_end), is_end)
        return settled
