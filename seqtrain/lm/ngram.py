"""A back-off n-gram model in sorted arrays. `kernels/ngrams.py` has their layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.transcripts import END, START
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.ngrams import EMPTY, Ngrams, as_history, longest_match, without_first_word
from seqtrain.util.arrays import Floats, Ints, offsets_of, read_only
from seqtrain.util.errors import InputError

NEVER = -99.0  # ARPA's log10 of zero
MAX_NGRAMS = 2**31 - 2

_UNKNOWN = "<unk>", "<UNK>"


class Order(NamedTuple):
    """The n-grams of one length, sorted by key."""

    key: Ints
    probability: Floats
    backoff: Floats


@dataclass(frozen=True, eq=False)
class NgramModel:
    vocabulary: Sequence[str]  # with the sentence marks
    sizes: tuple[int, ...]  # of each order
    ngrams: Ngrams

    @classmethod
    def of(cls, vocabulary: Sequence[str], orders: Sequence[Order]) -> "NgramModel":
        orders = [order for order in orders if len(order.key)]
        sizes = tuple(len(order.key) for order in orders)
        if sum(sizes) > MAX_NGRAMS:
            raise InputError(f"it has over {MAX_NGRAMS:,} n-grams")
        key = np.concatenate([[-1], *(order.key for order in orders)], dtype=np.int64)
        probability = np.concatenate([[0], *(order.probability for order in orders)], dtype=np.float32)
        backoff = np.concatenate([[0], *(order.backoff for order in orders[:-1])], dtype=np.float32)
        shorter = np.zeros(len(backoff), np.int32)
        # Read-only, as those of a mapped file are, so that the kernels are compiled only once.
        ngrams = Ngrams(len(vocabulary), read_only(key), read_only(probability), read_only(backoff), read_only(shorter))
        _link(ngrams, shorter)
        return cls(vocabulary, sizes, ngrams)

    @property
    def order(self) -> int:
        return len(self.sizes)

    @property
    def words(self) -> list[str]:
        return [word for word in self.vocabulary if word not in (START, END)]

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.vocabulary)}

    @property
    def unknown(self) -> int | None:
        """The word that stands for all others, if there is one."""
        return next((self.word_ids[word] for word in _UNKNOWN if word in self.word_ids), None)

    @property
    def start(self) -> int:
        """The history of a sentence's first word."""
        return self.word_ids[START] + 1 if self.order > 1 else EMPTY

    def span(self, order: int) -> slice:
        """Give the numbers of one order's n-grams."""
        first = 1 + offsets_of(np.array(self.sizes))
        return slice(int(first[order - 1]), int(first[order]))

    def split(self, ngrams: slice | Ints) -> tuple[Ints, Ints]:
        """Give the history and the last word of some n-grams."""
        return np.divmod(self.ngrams.key[ngrams], len(self.vocabulary))

    def scores_after(self, histories: Ints, words: Ints) -> Floats:
        """Compute log10 p(word | history) for each pair."""
        return _scores_after(self.ngrams, histories.astype(np.int64), words.astype(np.int64))

    def scores_along(self, words: Ints) -> Floats:
        """Compute each word's log10 probability in sentences that each end in their mark.

        A negative word is unknown: it has NaN, and what follows it has no history.
        """
        return _scores_along(self.ngrams, self.start, self.word_ids[END], words.astype(np.int64))


@kernel
def _link(ngrams: Ngrams, shorter: Ints) -> None:
    """Fill in the model's own `shorter`. Each link needs only those before it."""
    for ngram in range(1, len(shorter)):
        shorter[ngram] = without_first_word(ngrams, ngram)


@kernel
def _scores_after(ngrams: Ngrams, histories: Ints, words: Ints) -> Floats:
    scores = np.empty(len(words))
    for i in range(len(words)):
        scores[i] = longest_match(ngrams, histories[i], words[i])[1]
    return scores


@kernel
def _scores_along(ngrams: Ngrams, start: int, end: int, words: Ints) -> Floats:
    scores = np.full(len(words), np.nan)
    history = start
    for i in range(len(words)):
        if words[i] < 0:
            history = EMPTY
        else:
            ngram, scores[i] = longest_match(ngrams, history, words[i])
            history = start if words[i] == end else as_history(ngrams, ngram)
    return scores
