"""Looking words up in a back-off n-gram model, inside a kernel.

The n-grams are numbered from 1, and 0 is the empty history. An n-gram's key is its history's number times the size of
the vocabulary, plus its last word. Sorting by key puts the orders one after another, and what follows a history side
by side. Every word has a unigram, so word w is n-gram w + 1.
"""

from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import inline
from seqtrain.kernels.scalar import Integer
from seqtrain.util.arrays import Floats, Ints

EMPTY = 0
ABSENT = -1


class Ngrams(NamedTuple):
    """Probabilities and back-off weights are log10, as in ARPA files."""

    num_words: int
    key: Ints
    probability: Floats
    backoff: Floats  # this and the next end where the highest order starts, since that is no history
    shorter: Ints  # the longest n-gram that this one ends with


@inline
def first_after(ngrams: Ngrams, history: Integer, word: Integer) -> int:
    """Find where the n-gram of this history and word is, or would be."""
    key = np.int64(history) * ngrams.num_words + word
    low = int(history) + 1
    high = len(ngrams.key)
    while low < high:
        middle = (low + high) // 2
        if ngrams.key[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def find(ngrams: Ngrams, history: Integer, word: Integer) -> int:
    if history == EMPTY:
        return int(word) + 1
    place = first_after(ngrams, history, word)
    is_there = place < len(ngrams.key) and ngrams.key[place] == np.int64(history) * ngrams.num_words + word
    return place if is_there else ABSENT


@inline
def longest_match(ngrams: Ngrams, history: Integer, word: Integer) -> tuple[int, float]:
    """Back off until there is an n-gram for the word. Return it, and log10 p(word | history)."""
    penalty = 0.0
    ngram = find(ngrams, history, word)
    while ngram == ABSENT:
        penalty += ngrams.backoff[history]
        history = ngrams.shorter[history]
        ngram = find(ngrams, history, word)
    return ngram, penalty + ngrams.probability[ngram]


@inline
def without_first_word(ngrams: Ngrams, ngram: Integer) -> int:
    """Find the longest other n-gram that this one ends with."""
    history, word = divmod(ngrams.key[ngram], ngrams.num_words)
    return EMPTY if history == EMPTY else longest_match(ngrams, ngrams.shorter[history], word)[0]


@inline
def as_history(ngrams: Ngrams, ngram: Integer) -> int:
    return int(ngram) if ngram < len(ngrams.backoff) else without_first_word(ngrams, ngram)


@inline
def useful_history(ngrams: Ngrams, ngram: Integer) -> tuple[int, float]:
    """Shorten a history until some n-gram follows it. Return it, and the back-off weights that the next word owes."""
    history = as_history(ngrams, ngram)
    penalty = 0.0
    while history != EMPTY:
        place = first_after(ngrams, history, 0)
        if place < len(ngrams.key) and ngrams.key[place] // ngrams.num_words == history:
            break
        penalty += ngrams.backoff[history]
        history = ngrams.shorter[history]
    return history, penalty
