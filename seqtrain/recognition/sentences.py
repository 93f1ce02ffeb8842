"""Where a sentence or a clause ends, in any script."""

import re

_MARKS = re.compile(r"\W*")
_FULL_STOP = "."
# Also of Chinese and Japanese, Devanagari, Arabic and Urdu, Armenian, Ethiopic, Burmese, Khmer, Tibetan and Greek.
_SENTENCE_ENDS = frozenset(
    "!?\u2026\u3002\uff01\uff1f\uff0e\uff61\u0964\u0965\u061f\u06d4\u0589\u1362\u1367\u104b\u17d4\u0f0d\u037e"
)
_CLAUSE_ENDS = frozenset(",;:\u2013\u2014\u3001\uff0c\uff1a\uff1b\u060c\u061b\u1363\u104a")
_TITLES = re.compile(
    r"mrs?|ms|dra?|prof|sta?|sra?|srta|jr|mme|mlle|hr|fr|dott|sig|ing|dhr|mevr|rev|gen|capt|col|lt|sgt|mt|nr|vs|bzw|ca"
    r"|\u0921\u0949|\u0443\u043b|\u043f\u0440\u043e\u0444",
    re.IGNORECASE,
)
_INITIALS = re.compile(r"(?:[^\W\d]\.)+[^\W\d]")  # as in U.S. and e.g.


def marks_before(word: str) -> str:
    match = _MARKS.match(word)
    assert match is not None
    return match[0]


def marks_after(word: str) -> str:
    """Give the punctuation at a word's end. A pattern that ends in `$` would take quadratic time."""
    return marks_before(word[::-1])[::-1]


def is_abbreviation(word: str) -> bool:
    """Tell a title or an initial, whose full stop ends no sentence."""
    if not word.endswith(_FULL_STOP):
        return False
    stem = word[len(marks_before(word)) : -1]
    is_initial = len(stem) == 1 and stem.isupper() and stem != "I"
    return is_initial or bool(_TITLES.fullmatch(stem) or _INITIALS.fullmatch(stem))


def ends_sentence(word: str) -> bool:
    marks = marks_after(word)
    return not _SENTENCE_ENDS.isdisjoint(marks) or (_FULL_STOP in marks and not is_abbreviation(word))


def ends_clause(word: str) -> bool:
    return ends_sentence(word) or not _CLAUSE_ENDS.isdisjoint(marks_after(word))
