"""A transcript as people type it, and the words of a lexicon that each of its words stands for."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from seqtrain.recognition.sentences import ends_clause, ends_sentence, marks_after, marks_before
from seqtrain.recognition.word_aligner import Written
from seqtrain.util.files import split_lines
from seqtrain.util.text import (
    has_two_kinds_of_i,
    in_case,
    is_unspaced,
    normalised,
    runs_of_letters,
    with_plain_apostrophes,
)

_MARKUP = re.compile(r"</?[a-z]{1,8}>(?=.)|(?<=.)</[a-z]{1,8}>")


class Typed(NamedTuple):
    word: str  # exactly as it was typed
    parts: range  # its places among the spoken words; none for punctuation
    clauses: tuple["Typed", ...] = ()  # in a script with no spaces


def read_typed(text: str, known_as: Callable[[str], str | None]) -> tuple[list[Typed], list[Written]]:
    """Split a text at its spaces. `known_as` gives the lexicon's word for a spelling, if it has one."""
    in_any_case = partial(_in_any_case, known_as=known_as, is_turkic=has_two_kinds_of_i([text]))
    typed = []
    spoken: list[Written] = []
    for line in split_lines(text.removeprefix("\ufeff")):
        starts_sentence = True
        for word in line.split():
            clauses = []
            for clause in _clauses(word):
                first = len(spoken)
                for part, known in _spoken_parts(with_plain_apostrophes(normalised(clause)), in_any_case):
                    spoken.append(Written(known or part, known is not None, starts_sentence))
                    starts_sentence = False
                starts_sentence |= ends_sentence(clause) or clause.endswith((":", ";"))
                clauses.append(Typed(clause, range(first, len(spoken))))
            parts = range(clauses[0].parts.start, len(spoken))
            typed.append(Typed(word, parts, tuple(clauses) if len(clauses) > 1 else ()))
    return typed, spoken


def _clauses(word: str) -> list[str]:
    if word.isascii():
        return [word]
    starts = [place for place in range(1, len(word)) if ends_clause(word[place - 1]) and _starts_clause(word[place])]
    return [word[start:stop] for start, stop in pairwise([0, *starts, len(word)])]


def _starts_clause(character: str) -> bool:
    return character.isalnum() and is_unspaced(character)


def is_spoken(word: str) -> bool:
    return any(map(str.isalnum, word))


def _spoken_parts(word: str, known_as: Callable[[str], str | None]) -> Iterator[tuple[str, str | None]]:
    """Try it as it is, then with no punctuation around it, and then cut at each hyphen or other mark."""
    parts = [part for part in runs_of_letters(_MARKUP.sub("", word)) if is_spoken(part)]
    if not parts:
        return
    bare = (
        word.removeprefix(marks_before(word)).removesuffix(marks_after(word)) if len(parts) > 1 else parts[0].strip("'")
    )
    if known := known_as(word) or known_as(bare):
        yield word, known
        return
    for part in parts:
        yield part, known_as(part.strip("'")) or known_as(part)


def _in_any_case(word: str, known_as: Callable[[str], str | None], is_turkic: bool) -> str | None:
    unaccented = "".join(char for char in unicodedata.normalize("NFD", word) if not unicodedata.combining(char))
    for each in word, unaccented:
        upper, lower = (in_case(each, case, is_turkic) for case in ("upper", "lower"))
        if known := next(filter(None, map(known_as, dict.fromkeys([each, upper, lower, each.capitalize()]))), None):
            return known
    return None
