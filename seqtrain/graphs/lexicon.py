"""Pronunciation lexicons, in the forms of Kaldi, CMUdict and the Montreal Forced Aligner.

A line alone cannot tell a comment or a probability from a phone, since `#` and `1` are phones in some alphabets.
So the whole file is read first, and decides.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seqtrain.kaldi.transcripts import lines_of
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.text import words_of

log = logging.getLogger(__name__)

Lexicon = dict[str, list[tuple[str, ...]]]  # each word's pronunciations, in the order of the file

_DECIMAL = re.compile(r"[0-9]*[.,][0-9]+|[0-9]+\.|[0-9.]+[eE][-+]?[0-9]+")
_VARIANT = re.compile(r"(?<=.)\([0-9]+\)$")
_NUMBERS_WITH_SILENCE = 4  # a probability, and three figures for the silence around the word


class _Entry(NamedTuple):
    line: int
    word: list[str]  # several, if a space was typed in it
    rest: list[str]
    has_tab: bool


def read_lexicon(path: Path | str, needs_phones: bool = True) -> Lexicon:
    """Read a lexicon. `WORD(2)` is another pronunciation of WORD. Comments and probabilities are passed over."""
    entries = list(_entries(Path(path)))
    phones = {phone for each in entries if not each.word[0].startswith("#") for phone in _before_comment(each.rest)}
    entries = [each for each in entries if not _is_comment_line(each, phones)]
    if not entries:
        raise InputError(f"{path}: the lexicon is empty")
    tabs_separate = 2 * sum(each.has_tab and len(each.word) == 1 for each in entries) >= len(entries)
    entries = [_as_one_word(each, phones, tabs_separate, path) for each in entries]
    columns = _columns_of_numbers([each.rest for each in entries])

    lexicon: Lexicon = {}
    for entry in entries:
        (word,) = entry.word
        pronunciation = tuple(_without_comment(_without_numbers(entry.rest, columns), phones))
        if needs_phones and not pronunciation:
            raise InputError(f"{path}: line {entry.line}: {word} has no phones")
        known = lexicon.setdefault(_VARIANT.sub("", word), [])
        if pronunciation not in known:
            known.append(pronunciation)
    return lexicon


def _entries(path: Path) -> Iterator[_Entry]:
    """Split each line at its first tab, or else at its first plain space."""
    for number, line in lines_of(path):
        line = line.strip()
        has_tab = "\t" in line
        head, _, tail = line.partition("\t" if has_tab else " ")
        word = words_of(head)
        if word and not word[0].startswith(";;;"):
            yield _Entry(number, word, words_of(tail), has_tab)


def _before_comment(fields: list[str]) -> list[str]:
    start = next((i for i, field in enumerate(fields) if field.startswith("#")), len(fields))
    return fields[:start]


def _without_comment(fields: list[str], phones: set[str]) -> list[str]:
    """Drop a comment. `#` is a phone where it stands alone, or has only phones after it."""
    before = _before_comment(fields)
    if len(before) == len(fields) or fields == ["#"]:
        return fields
    mark, *after = fields[len(before) :]
    if mark == "#" and _before_comment(after) and phones.issuperset(_before_comment(after)):
        return [*before, mark, *_without_comment(after, phones)]
    return before


def _is_comment_line(entry: _Entry, phones: set[str]) -> bool:
    """Tell `# A remark` from a word such as `#SIGN`, which has phones after it."""
    first, *others = entry.word
    if not first.startswith("#"):
        return False
    fields = others + _before_comment(entry.rest)
    known = sum(field in phones for field in fields)
    if first.strip("#"):
        return bool(fields and phones) and 3 * known < len(fields)
    return not fields or known < len(fields)


def _as_one_word(entry: _Entry, phones: set[str], tabs_separate: bool, path: Path | str) -> _Entry:
    """Settle a space before the first separator: either it is one more separator, or it lies inside the word."""
    first, *others = entry.word
    if not others:
        return entry
    are_numbers = all(map(_DECIMAL.fullmatch, others))
    are_phones = not (tabs_separate and entry.has_tab) and (others[0] in phones or _DECIMAL.fullmatch(others[0]))
    if are_numbers or are_phones or not _before_comment(entry.rest):
        return entry._replace(word=[first], rest=others + entry.rest)
    joined = "_".join(entry.word)
    log.warning("%s: line %d: a word cannot hold a space, so it is taken as %s", path, entry.line, joined)
    return entry._replace(word=[joined])


def _leading_numbers(fields: list[str]) -> int:
    """Count the fields that could be numbers, at the start."""
    is_number = [field.isdecimal() or _DECIMAL.fullmatch(field) for field in fields[:_NUMBERS_WITH_SILENCE]]
    return next((i for i, each in enumerate(is_number) if not each), len(is_number))


def _certain_numbers(fields: list[str]) -> int:
    """Count the leading fields up to the last with a decimal point, which no phone has."""
    leading = fields[: _leading_numbers(fields)]
    return max((i for i, field in enumerate(leading, 1) if _DECIMAL.fullmatch(field)), default=0)


def _columns_of_numbers(rows: list[list[str]]) -> int:
    """Find how many numbers the file's lines have between the word and its phones, where they have any."""
    rows_with_digits = [row for row in rows if row and not row[0][0].isalpha()]
    if certain := max(map(_certain_numbers, rows_with_digits), default=0):
        has_four = certain > 1 and any(_leading_numbers(row) == _NUMBERS_WITH_SILENCE for row in rows_with_digits)
        return _NUMBERS_WITH_SILENCE if has_four else certain
    ones = sum(row[0] == "1" and len(row) > 1 for row in rows_with_digits)
    one_is_a_phone = any("1" in row[1:] or row == ["1"] for row in rows)
    return int(ones == len(rows) or (2 * ones > len(rows) and not one_is_a_phone))


def _without_numbers(fields: list[str], columns: int) -> list[str]:
    if not columns or not fields:
        return fields
    if columns > 1 and _leading_numbers(fields) >= columns and len(fields) > columns:
        return fields[columns:]
    is_whole_probability = fields[0] in ("0", "1") and len(fields) > 1
    return fields[_certain_numbers(fields) or int(is_whole_probability) :]


def pronounce(words: list[str], lexicon: Lexicon) -> list[str] | Skip:
    """Spell words as phones, by each word's first pronunciation."""
    for word in words:
        if word not in lexicon:
            return Skip("word not in the lexicon", word)
    return [phone for word in words for phone in lexicon[word][0]]
