"""A transcript as people type it, and the words of a lexicon that each of its words stands for."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from seqtrain.recognition.word_aligner import Written
from seqtrain.util.files import split_lines
from seqtrain.util.text import normalised, runs_of_letters, with_plain_apostrophes

_SENTENCE_ENDS = frozenset(".!?:;\u2026\u3002\uff01\uff1f\u0964")
_MARKS = re.compile(r"\W*")
_MARKUP = re.compile(r"</?[a-z]{1,8}>(?=.)|(?<=.)</[a-z]{1,8}>")


class Typed(NamedTuple):
    word: str  # exactly as it was typed
    parts: range  # its places among the spoken words; none for punctuation


def read_typed(text: str, known_as: Callable[[str], str | None]) -> tuple[list[Typed], list[Written]]:
    """Split a text at its spaces. `known_as` gives the lexicon's word for a spelling, if it has one."""
    typed = []
    spoken: list[Written] = []
    for line in split_lines(text.removeprefix("\ufeff")):
        starts_sentence = True
        for word in line.split():
            first = len(spoken)
            for part, known in _spoken_parts(with_plain_apostrophes(normalised(word)), known_as):
                spoken.append(Written(known or part, known is not None, starts_sentence))
                starts_sentence = False
            starts_sentence |= not _SENTENCE_ENDS.isdisjoint(marks_after(word))
            typed.append(Typed(word, range(first, len(spoken))))
    return typed, spoken


def _marks_before(word: str) -> str:
    match = _MARKS.match(word)
    assert match is not None
    return match[0]


def marks_after(word: str) -> str:
    """Give the punctuation at a word's end. A pattern that ends in `$` would take quadratic time."""
    return _marks_before(word[::-1])[::-1]


def is_spoken(word: str) -> bool:
    return any(map(str.isalnum, word))


def _spoken_parts(word: str, known_as: Callable[[str], str | None]) -> Iterator[tuple[str, str | None]]:
    """Try it as it is, then with no punctuation around it, and then cut at each hyphen or other mark."""
    parts = [part for part in runs_of_letters(_MARKUP.sub("", word)) if is_spoken(part)]
    if not parts:
        return
    bare = (
        word.removeprefix(_marks_before(word)).removesuffix(marks_after(word))
        if len(parts) > 1
        else parts[0].strip("'")
    )
    if known := _in_any_case(word, known_as) or _in_any_case(bare, known_as):
        yield word, known
        return
    for part in parts:
        yield part, _in_any_case(part.strip("'"), known_as) or _in_any_case(part, known_as)


def _in_any_case(word: str, known_as: Callable[[str], str | None]) -> str | None:
    unaccented = "".join(char for char in unicodedata.normalize("NFD", word) if not unicodedata.combining(char))
    spellings = (case(each) for each in (word, unaccented) for case in (str, str.upper, str.lower, str.capitalize))
    return next(filter(None, map(known_as, dict.fromkeys(spellings))), None)
