"""Reading ARPA files, as people have them: perhaps gzipped, with a preamble, or with blank lines anywhere.

The text is read a block at a time, and never held.
"""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.filenames import FileName, open_input
from seqtrain.kaldi.source import Source
from seqtrain.kaldi.transcripts import END, START
from seqtrain.lm.ngram import NEVER, NgramModel, Order
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, located
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

_COUNT = re.compile(r"ngram[ \t]+([0-9]+)[ \t]*=[ \t]*([0-9]+)")
_MARKER = re.compile(r"^([ \t]*\\\S+[ \t]*\n)", re.MULTILINE)
_ROUNDING = 1e-4  # of a log10 probability
_LARGEST_PROBABILITY = 0.1  # IRSTLM's errors take some a little above zero
_KENLM_MAGIC = b"mmap lm "
_CUT_SHORT = "cut short: there is no \\end\\ line"

SizeCheck = Callable[[int], object]  # takes the number of n-grams that the header promises


class _Lines(NamedTuple):
    first: int
    text: str  # each line ends in a newline
    marker: str | None  # if it is one line, such as \data\


class _Entries(NamedTuple):
    words: np.ndarray  # [entries, order] strings
    probability: Floats
    backoff: Floats


def read_arpa(name: FileName, check_size: SizeCheck = int) -> NgramModel:
    with located(name), open_input(name) as source:
        return parse_arpa(source, check_size)


def parse_arpa(source: Source, check_size: SizeCheck = int) -> NgramModel:
    if source.peek(len(_KENLM_MAGIC)) == _KENLM_MAGIC:
        raise InputError("this is KenLM's binary form; give the ARPA text that it was built from")
    stretches = _stretches(source)
    promised = _read_header(stretches)
    check_size(sum(promised.values()))
    sorter = _Sorter()
    for lines in stretches:
        if lines.marker == "\\end\\":
            sorter.end_order()
            break
        if lines.marker == f"\\{sorter.order + 1}-grams:":
            sorter.end_order()
        else:
            sorter.add(_entries_of(lines, sorter.order))
    else:
        raise InputError(_CUT_SHORT)
    for order, stated in promised.items():
        if (found := sorter.entries.get(order, 0)) != stated:
            log.warning("the ARPA header promises %d %d-grams, and there are %d", stated, order, found)
    if sorter.orphans:
        log.warning("%d n-grams are left out, since the ARPA file lacks their history or their word", sorter.orphans)
    return NgramModel.of(list(sorter.word_ids), sorter.orders)


def _stretches(source: Source) -> Iterator[_Lines]:
    """Yield each marker by itself, and the lines between in blocks."""
    for number, block in source.blocks():
        for place, text in enumerate(_MARKER.split(block) if "\\" in block else [block]):
            yield _Lines(number, text, text.strip() if place % 2 else None)
            number += text.count("\n")


def _read_header(stretches: Iterator[_Lines]) -> dict[int, int]:
    """Read the count of each order, and the line that opens the unigrams.

    A preamble may quote the markers, but not on a line of their own with the counts after it.
    """
    counts: dict[int, int] = {}
    is_open = False
    for lines in stretches:
        if counts and lines.marker == "\\1-grams:":
            return counts
        for number, line in enumerate(map(str.strip, lines.text.split("\n")), lines.first):
            if is_open and (count := _COUNT.fullmatch(line)):
                counts[int(count[1])] = int(count[2])
            elif line and counts:
                raise InputError(f"line {number}: expected \\1-grams:")
            elif line:
                is_open = line == "\\data\\"
    raise InputError(_CUT_SHORT if counts else "not an ARPA model: there is no \\data\\ line followed by `ngram 1=`")


def _entries_of(lines: _Lines, order: int) -> _Entries:
    """Parse all the lines at once. As to KenLM, only spaces and tabs separate words."""
    spaced = normalised(lines.text).replace("\t", " ").replace("\n", " \n ")
    fields = np.fromiter(filter(None, spaced.split(" ")), object)
    ends = np.flatnonzero(fields == "\n")
    counts = np.diff(ends, prepend=-1) - 1
    rows = np.flatnonzero(counts)
    ends = ends[rows]
    counts = counts[rows]
    starts = ends - counts

    probability = _numbers(fields[starts])
    backoff = np.zeros(len(rows))
    has_backoff = counts == order + 2
    backoff[has_backoff] = _numbers(fields[ends[has_backoff] - 1])
    is_bad = ~(has_backoff | (counts == order + 1)) | np.isnan(probability) | ~np.isfinite(backoff)
    for row in np.flatnonzero(is_bad | (probability > _ROUNDING)):
        number = lines.first + rows[row]
        value = fields[starts[row]]
        if is_bad[row]:
            raise InputError(f"line {number}: expected a log10 probability and a {order}-gram")
        if probability[row] > _LARGEST_PROBABILITY:
            raise InputError(f"line {number}: the log10 probability {value} is positive")
        log.warning("line %d of the ARPA file has a positive log10 probability, %s, which is taken as 0", number, value)
    return _Entries(fields[starts[:, None] + np.arange(1, order + 1)], np.minimum(probability, 0), backoff)


def _numbers(fields: np.ndarray) -> Floats:
    """Convert log10 values. What is no number becomes NaN."""
    try:
        values = fields.astype(float)
    except ValueError:
        values = np.full(len(fields), math.nan)
        for i, field in enumerate(fields):
            with suppress(ValueError):
                values[i] = float(field)
    return np.maximum(values, NEVER)


class _Sorter:
    """Turns entries into keys, an order at a time."""

    def __init__(self) -> None:
        self.word_ids: dict[str, int] = {}
        self.orders: list[Order] = []
        self.entries: dict[int, int] = {}  # by order
        self.orphans = 0
        self._parts: list[Order] = []

    @property
    def order(self) -> int:
        return len(self.orders) + 1

    def add(self, entries: _Entries) -> None:
        self.entries[self.order] = self.entries.get(self.order, 0) + len(entries.words)
        if self.order == 1:
            for word in entries.words.flat:
                self.word_ids.setdefault(word, len(self.word_ids))
        ids = np.fromiter(map(self.word_ids.get, entries.words.flat, repeat(-1)), np.int64)
        key = self._keys_of(ids.reshape(entries.words.shape))
        kept = key >= 0
        self.orphans += int(np.sum(~kept))
        values = (each[kept].astype(np.float32) for each in (entries.probability, entries.backoff))
        self._parts.append(Order(key[kept], *values))

    def end_order(self) -> None:
        if self.order == 1:
            self._add_missing_marks()
        if not self._parts:
            self.orders.append(Order(np.empty(0, np.int64), np.empty(0), np.empty(0)))
            return
        key, probability, backoff = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts = []
        places = np.argsort(key)
        key = key[places]
        if (key[1:] == key[:-1]).any():  # two spellings of one word, of which the likelier stays
            places = places[np.lexsort((-probability[places], key))]
            key, firsts = np.unique(key, return_index=True)
            places = places[firsts]
        self.orders.append(Order(key, probability[places], backoff[places]))

    def _add_missing_marks(self) -> None:
        if END not in self.word_ids:
            raise InputError(f"it has no unigram for {END}")
        if START not in self.word_ids:
            self._parts.append(Order(np.array([len(self.word_ids)]), np.array([NEVER]), np.zeros(1)))
            self.word_ids[START] = len(self.word_ids)

    def _keys_of(self, ids: Ints) -> Ints:
        """Find the key of each row of words, or -1 if a word or the row's history is not known."""
        key = ids[:, 0]
        is_known = (ids >= 0).all(1)
        first = 1
        for order, word in zip(self.orders, ids.T[1:], strict=True):
            if len(order.key) == 0:
                return np.full(len(ids), -1)
            place = np.searchsorted(order.key, key)
            is_known &= order.key.take(place, mode="clip") == key
            key = (first + place) * len(self.word_ids) + word
            first += len(order.key)
        return np.where(is_known, key, -1)
