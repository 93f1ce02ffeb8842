"""Users' words: the one form in which they are compared, and their way to a terminal or a log."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import groupby

# A byte-order mark, a soft hyphen, a word joiner and the marks of direction. The two joiners of Persian and Indic
# scripts are part of the spelling, and stay.
_INVISIBLE = re.compile("[\ufeff\u00ad\u2060\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_JOINERS = "\u200c\u200d"
_APOSTROPHES = str.maketrans(dict.fromkeys("\u2019\u2018\u02bc`", "'"))
# Catalan's middle dot, and Hebrew's geresh and gershayim.
_OF_A_SPELLING = re.compile('(?<=[lL])\u00b7(?=[lL])|(?<=[\u05d0-\u05ea])(?:\u05f3|[\u05f4"](?=[\u05d0-\u05ea]))')
_DOTLESS_I, _DOTTED_CAPITAL_I = "\u0131", "\u0130"
_TURKIC_SHARE = (
    0.1  # of all kinds of i. In Turkish it is over a third, and a few names in another language are far fewer.
)
_ZERO_WIDTH_SPACE = "\u200b"  # it separates words in Thai and Khmer
# The starts of Unicode's names for characters of scripts that are written without spaces.
_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "FULLWIDTH", "BOPOMOFO", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)


def normalised(text: str) -> str:
    """Compose accents (NFC) and drop invisible marks, so that words which look the same are the same.

    Every reader of words calls this. File names never go through it.
    """
    return text if text.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def words_of(text: str) -> list[str]:
    """Normalise typed text, and split it at every kind of space."""
    return normalised(text).replace(_ZERO_WIDTH_SPACE, " ").split()


def with_plain_apostrophes(text: str) -> str:
    return text.translate(_APOSTROPHES)


def runs_of_letters(text: str) -> list[str]:
    """Cut at all but letters, their marks, digits, apostrophes and the punctuation that is a part of a spelling."""
    spelling = () if text.isascii() else {match.start() for match in _OF_A_SPELLING.finditer(text)}

    def belongs(place: int) -> bool:
        char = text[place]
        return char == "'" or char in _JOINERS or unicodedata.category(char)[0] in "LMN" or place in spelling

    runs = (list(run) for is_word, run in groupby(range(len(text)), belongs) if is_word)
    return [text[run[0] : run[-1] + 1] for run in runs]


def without_punctuation(text: str) -> str:
    """Keep only the apostrophes that stand inside a word."""
    return " ".join(run.strip("'") for run in runs_of_letters(with_plain_apostrophes(normalised(text))))


def plain_words(words: Iterable[str]) -> list[str]:
    """Give what was said, whatever its letter case and its punctuation."""
    return without_punctuation(" ".join(words)).replace(_DOTTED_CAPITAL_I, "i").casefold().split()


@cache
def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)


def usual_case(texts: Iterable[str]) -> str:
    """Tell a corpus that is in capitals from all others."""
    letters = Counter(char for text in texts for char in text)
    lead = sum(count * (char.isupper() - char.islower()) for char, count in letters.items())
    return "upper" if lead > 0 else "lower"


def has_two_kinds_of_i(texts: Iterable[str]) -> bool:
    """Tell Turkish and its kin, in which an i keeps its dot, or its lack of one, in both cases."""
    letters = Counter(char for text in texts for char in text)
    telling = letters[_DOTLESS_I] + letters[_DOTTED_CAPITAL_I]
    return telling > _TURKIC_SHARE * (telling + letters["i"] + letters["I"])


def in_case(text: str, case: str | None, is_turkic: bool = False) -> str:
    if case == "upper":
        return (text.replace("i", _DOTTED_CAPITAL_I) if is_turkic else text).upper()
    if case:
        return (text.replace("I", _DOTLESS_I) if is_turkic else text).replace(_DOTTED_CAPITAL_I, "i").lower()
    return text


def printable(text: str, but: str = "") -> str:
    """Spell out control characters, `but` some, so that a word or a key cannot act on the terminal."""
    kept = _JOINERS + but
    return "".join(char if char.isprintable() or char in kept else repr(char)[1:-1] for char in text)
