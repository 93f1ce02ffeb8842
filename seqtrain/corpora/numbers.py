"""Numbers as they are spoken, by num2words."""

import logging
import re
from functools import cache

from seqtrain.util.extras import from_extra
from seqtrain.util.text import is_unspaced

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+|[\u00a0\u202f][0-9]{3}(?![0-9]))*")
_IN_ENGLISH = re.compile(rf"(?P<currency>[$£€])?(?P<number>{_NUMBER.pattern})(?P<suffix>st|nd|rd|th|'?s| ?%)?", re.I)
_WITH_A_DECIMAL_POINT = frozenset({"en", "he", "hi", "bn", "ja", "kn", "ko", "te", "th", "zh"})
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_YEARS = range(1100, 2100)
_MOST_DIGITS = 12  # a longer number is a code


def spelled_out(text: str, language: str) -> str:
    """Leave digits that are a part of a word, as in MP3. `language` is a code such as `en-us`."""
    if not _NUMBER.search(text) or not (code := _code_for(language)):
        return text

    def spoken(match: re.Match[str]) -> str:
        neighbours = text[max(0, match.start() - 1) : match.start()] + text[match.end() : match.end() + 1]
        if any(char.isalpha() and not is_unspaced(char) for char in neighbours):
            return match[0]
        words = _in_english(match) if code == "en" else _number(match[0], code)
        return words.replace(",", "").replace("-", " ")

    return (_IN_ENGLISH if code == "en" else _NUMBER).sub(spoken, text)


@cache
def _code_for(language: str) -> str | None:
    known = {name.lower(): name for name in from_extra("prep", "num2words").CONVERTER_CLASSES}
    full = language.lower().replace("-", "_")
    code: str | None = known.get(full) or known.get(full.partition("_")[0])
    if code is None:
        log.warning("numbers stay in digits, since num2words has no words for those of --language %s", language)
    return code


def _words(number: int, code: str, kind: str = "cardinal") -> str:
    return str(from_extra("prep", "num2words").num2words(number, lang=code, to=kind))


def _number(digits: str, code: str) -> str:
    mark = "." if code[:2] in _WITH_A_DECIMAL_POINT else ","
    whole, *fractions = digits.split(mark)
    groups = re.split(r"\D", whole)
    if len(fractions) > 1 or any(len(group) != 3 for group in groups[1:]):  # a date, or a version
        return " ".join(_whole(part, code) for part in re.split(r"\D", digits))
    spoken = _whole("".join(groups), code)
    if not fractions:
        return spoken
    point = getattr(from_extra("prep", "num2words").CONVERTER_CLASSES[code], "pointword", "")
    return " ".join(filter(None, [spoken, str(point).lower(), _digit_by_digit(fractions[0], code)]))


def _whole(digits: str, code: str) -> str:
    is_code = len(digits) > _MOST_DIGITS or digits.startswith("0")
    return _digit_by_digit(digits, code) if is_code else _words(int(digits), code)


def _digit_by_digit(digits: str, code: str) -> str:
    return " ".join(_words(int(digit), code) for digit in digits if digit.isdigit())


def _in_english(match: re.Match[str]) -> str:
    number, suffix = match["number"], (match["suffix"] or "").strip(" '").lower()
    is_plain = number.isdigit() and len(number) <= _MOST_DIGITS and not number.startswith("0")
    if match["currency"]:
        return f"{_number(number, 'en')} {_CURRENCIES[match['currency']]}{'s' * (number != '1')}"
    if suffix == "%":
        return f"{_number(number, 'en')} percent"
    if is_plain and suffix not in ("", "s"):
        return _words(int(number), "en", "ordinal")
    words = _words(int(number), "en", "year") if is_plain and int(number) in _YEARS else _number(number, "en")
    return re.sub("y$", "ie", words) + "s" if suffix == "s" else words
