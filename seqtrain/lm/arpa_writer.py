"""Writing a model as ARPA text, a block at a time."""

from typing import BinaryIO

import numpy as np

from seqtrain.kernels.jit import inline, kernel
from seqtrain.lm.ngram import NgramModel
from seqtrain.util.arrays import Floats, Ints, offsets_of

_LINES_AT_ONCE = 1 << 16
_DECIMALS = 6
_NUMBER_BYTES = 22  # of the longest value, with the tab or newline after it
_LARGEST = 1e12
_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\t\n -.0"


def write_arpa(model: NgramModel, stream: BinaryIO) -> None:
    spellings = [word.encode() for word in model.vocabulary]
    letters = np.frombuffer(b"".join(spellings), np.uint8)
    first_letter = offsets_of(np.array(list(map(len, spellings))))
    lengths = np.diff(first_letter)

    counts = "".join(f"ngram {order}={size}\n" for order, size in enumerate(model.sizes, 1))
    stream.write(f"\\data\\\n{counts}".encode())
    for order in range(1, model.order + 1):
        stream.write(f"\n\\{order}-grams:\n".encode())
        span = model.span(order)
        for first in range(span.start, span.stop, _LINES_AT_ONCE):
            block = slice(first, min(first + _LINES_AT_ONCE, span.stop))
            words = _words_of(model, block, order)
            text = np.empty(lengths[words].sum() + len(words) * (order + 2 * _NUMBER_BYTES), np.uint8)
            values = model.ngrams.probability[block], model.ngrams.backoff[block]
            size = _format(words, *values, letters, first_letter, text)
            stream.write(text[:size].data)
    stream.write(b"\n\\end\\\n")


def _words_of(model: NgramModel, block: slice, order: int) -> Ints:
    words = np.empty((block.stop - block.start, order), np.int64)
    history = np.arange(block.start, block.stop)
    for place in reversed(range(order)):
        history, words[:, place] = model.split(history)
    return words


@kernel
def _format(words: Ints, probability: Floats, backoff: Floats, letters: Ints, first_letter: Ints, text: Ints) -> int:
    """Write a line for each row of words, and count the bytes. `backoff` is empty for the highest order."""
    at = 0
    for row in range(len(words)):
        at = _put_number(probability[row], text, at)
        for place, word in enumerate(words[row]):
            text[at] = _SPACE if place else _TAB
            at += 1
            for letter in range(first_letter[word], first_letter[word + 1]):
                text[at] = letters[letter]
                at += 1
        if len(backoff) and backoff[row] != 0:
            text[at] = _TAB
            at = _put_number(backoff[row], text, at + 1)
        text[at] = _NEWLINE
        at += 1
    return at


@inline
def _put_number(value: float, text: Ints, at: int) -> int:
    """Write a value with no zeros at its end, and return the place after it."""
    digits = round(min(abs(np.float64(value)), _LARGEST) * 10**_DECIMALS)
    if value < 0 and digits:
        text[at] = _MINUS
        at += 1
    unit = 10**_DECIMALS
    while 10 * unit <= digits:
        unit *= 10
    while digits or unit >= 10**_DECIMALS:
        if unit == 10 ** (_DECIMALS - 1):
            text[at] = _POINT
            at += 1
        text[at] = _ZERO + digits // unit
        at += 1
        digits %= unit
        unit //= 10
    return at
