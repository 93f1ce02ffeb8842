"""Estimating interpolated, modified Kneser-Ney (Chen and Goodman, 1998), with whole arrays at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.transcripts import END, START
from seqtrain.lm.ngram import NEVER, NgramModel, Order
from seqtrain.lm.numbered_text import NumberedText
from seqtrain.util.arrays import Flags, Floats, Ints


class Estimate(NamedTuple):
    model: NgramModel
    counts: Ints  # how often the text has each n-gram; for the empty history, its length


class _Counted(NamedTuple):
    """The different n-grams of one order, sorted. `history` and `suffix` are places in the order below."""

    history: Ints
    word: Ints
    suffix: Ints
    times: Ints


def estimate(text: NumberedText, order: int) -> Estimate:
    """Estimate a model. Words of the vocabulary that the text lacks share in what the others give up."""
    counted = list(_count(text, order))
    counts = np.concatenate([[len(text.tokens)], *(each.times for each in counted)], dtype=np.uint32, casting="unsafe")
    start = text.vocabulary.index(START)
    num_words = len(text.vocabulary)

    orders: list[Order] = []
    lower = np.array([1 / (num_words - 1)])
    first_history = 0
    opens_sentence = np.arange(num_words) == start
    while counted:
        own = counted.pop(0)
        if orders:
            opens_sentence = opens_sentence[own.history]
        adjusted = _adjusted(own, counted[0], opens_sentence) if counted else own.times.copy()
        if not orders:
            adjusted[start] = 0
        probability, left_over = _interpolated(own, adjusted, lower)
        if orders:
            orders[-1].backoff[:] = np.log10(left_over)
        key = (own.history + np.int64(first_history)) * num_words + own.word
        orders.append(Order(key, np.log10(probability).astype(np.float32), np.zeros(len(key), np.float32)))
        first_history += len(lower)
        lower = probability
    orders[0].probability[start] = NEVER
    return Estimate(NgramModel.of(text.vocabulary, orders), counts)


def _count(text: NumberedText, order: int) -> Iterator[_Counted]:
    """Count each order in turn, for as long as the sentences are long enough."""
    tokens = text.tokens
    num_words = len(text.vocabulary)
    none = np.zeros(num_words, np.int32)
    yield _Counted(none, np.arange(num_words, dtype=np.int32), none, np.bincount(tokens, minlength=num_words))

    goes_on = tokens[:-1] != text.vocabulary.index(END)
    ending_at = tokens  # the n-gram that ends at each token, or -1
    for _ in range(1, order):
        places = 1 + np.flatnonzero(goes_on & (ending_at[:-1] >= 0))
        if len(places) == 0:
            return
        counted, ending_at = _one_longer(tokens, num_words, ending_at, places)
        yield counted


def _one_longer(tokens: Ints, num_words: int, ending_at: Ints, places: Ints) -> tuple[_Counted, Ints]:
    """Count the n-grams that end at these places, and say which ends where."""
    key = ending_at[places - 1] * np.int64(num_words) + tokens[places]
    places[:] = places[np.argsort(key)]
    key.sort()
    is_new = np.r_[True, key[1:] != key[:-1]]
    del key
    longer = np.full(len(tokens), -1, np.int32)
    longer[places] = np.cumsum(is_new, dtype=np.int32) - 1
    count = np.diff(np.flatnonzero(is_new), append=len(places)).astype(np.int32)
    seen_at = places[is_new]
    return _Counted(ending_at[seen_at - 1], tokens[seen_at], ending_at[seen_at], count), longer


def _adjusted(own: _Counted, longer: _Counted, opens_sentence: Flags) -> Ints:
    """Count the different words that come before each n-gram. One that opens a sentence keeps its own count."""
    return np.where(opens_sentence, own.times, np.bincount(longer.suffix, minlength=len(own.times)))


def _interpolated(own: _Counted, counts: Ints, lower: Floats) -> tuple[Floats, Floats]:
    """Compute each n-gram's probability, and the share that each history leaves to the order below."""
    taken = _discounts(counts)[np.minimum(counts, 3)]
    totals = np.bincount(own.history, counts, len(lower))
    left_over = np.divide(np.bincount(own.history, taken, len(lower)), totals, np.ones(len(lower)), where=totals > 0)
    probability = counts - taken
    probability /= totals[own.history]
    probability += left_over[own.history] * lower[own.suffix]
    return probability, left_over


def _discounts(counts: Ints) -> Floats:
    """Choose what to take from counts of 0, 1, 2 and more. Where the text is too small for three, one serves."""
    _, once, twice, thrice, four_times, _ = np.bincount(np.minimum(counts, 5), minlength=6)
    if once == 0:
        return np.array([0, 0.5, 0.5, 0.5])
    ratio = once / (once + 2 * twice)
    if twice and thrice and four_times:
        modified = np.array([0, ratio, 2 - 3 * ratio * thrice / twice, 3 - 4 * ratio * four_times / thrice])
        if (modified[1:] > 0).all():
            return modified
    return np.array([0, 1, 1, 1]) * min(ratio, 0.9)
