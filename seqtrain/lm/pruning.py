"""Making a model smaller: by counts, or by how little its n-grams change it (Stolcke, 1998)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.transcripts import END, START
from seqtrain.lm.ngram import NgramModel, Order
from seqtrain.util.arrays import Flags, Floats, Ints

_LEAST_MASS = 1e-7  # what float32 probabilities can be trusted to leave over


class Limits(NamedTuple):
    """What an n-gram needs to stay. Every unigram stays."""

    min_count: int = 1
    threshold: float = 0.0  # the share by which the perplexity would rise without it
    max_ngrams: int | None = None


class _Followers(NamedTuple):
    """The n-grams of one order, with plain probabilities."""

    history: Ints  # counted from the first of the order below
    own: Floats
    lower: Floats  # of the same word, after the history without its first word

    @classmethod
    def of(cls, model: NgramModel, order: int) -> "_Followers":
        span = model.span(order)
        history, word = model.split(span)
        lower = model.scores_after(model.ngrams.shorter[history], word)
        own = model.ngrams.probability[span].astype(float)
        return cls(history - model.span(order - 1).start, 10**own, 10**lower)

    def left_over(self, histories: int) -> tuple[Floats, Floats]:
        """Compute for each history what all other words have after it, and after the shorter one."""
        own, lower = (np.bincount(self.history, each, histories) for each in (self.own, self.lower))
        return np.maximum(1 - own, _LEAST_MASS), np.maximum(1 - lower, _LEAST_MASS)


def pruned(model: NgramModel, limits: Limits, counts: Ints | None = None) -> NgramModel:
    """Prune a model. With the `counts` of its text, it is known how often each history occurs."""
    worth = np.full(1 + sum(model.sizes), np.inf, np.float32)
    if limits.threshold or limits.max_ngrams:
        for order, frequency in enumerate(_frequencies(model, counts), 2):
            worth[model.span(order)] = _entropy_gains(model, order, frequency)
    if counts is not None:
        worth[counts < limits.min_count] = -np.inf
        worth[model.span(1)] = np.inf
    for order in range(model.order, 2, -1):  # a history stays for as long as anything that follows it
        np.maximum.at(worth, model.split(model.span(order))[0], worth[model.span(order)])

    kept = worth >= (math.log1p(limits.threshold) if limits.threshold else np.finfo(np.float32).min)
    if limits.max_ngrams and np.count_nonzero(kept) - 1 > limits.max_ngrams:
        best = np.argsort(-worth, kind="stable")[: 1 + max(limits.max_ngrams, model.sizes[0])]
        kept = np.zeros_like(kept)
        kept[best] = True
    return model if kept.all() else _only(model, kept)


def _frequencies(model: NgramModel, counts: Ints | None) -> Iterator[Floats]:
    """Yield the probability of meeting each history, an order at a time. With no counts, the model itself tells."""
    frequency = np.ones(1)
    for order in range(1, model.order):
        span = model.span(order)
        if counts is not None:
            yield counts[span] / counts[0]
            continue
        history = model.split(span)[0] - (model.span(order - 1).start if order > 1 else 0)
        frequency = frequency[history] * 10 ** model.ngrams.probability[span].astype(float)
        if order == 1:
            frequency[model.word_ids[START]] = frequency[model.word_ids[END]]
        yield frequency


def _entropy_gains(model: NgramModel, order: int, frequency: Floats) -> Floats:
    """Compute the relative entropy between the model, and the model without each n-gram of this order."""
    followers = _Followers.of(model, order)
    history, own, lower = followers
    rest, lower_rest = (each[history] for each in followers.left_over(len(frequency)))
    new_backoff = (rest + own) / (lower_rest + lower)
    gain = own * np.log(own / (lower * new_backoff))
    gain += rest * np.log(rest / (lower_rest * new_backoff))
    return frequency[history] * gain


def _only(model: NgramModel, kept: Flags) -> NgramModel:
    """Keep these n-grams, and set the back-off weights so that each history's probabilities add up to one again."""
    number = np.cumsum(kept) - 1
    orders: list[Order] = []
    for order in range(1, model.order + 1):
        span = model.span(order)
        chosen = span.start + np.flatnonzero(kept[span])
        if len(chosen) == 0:
            break
        history, word = model.split(chosen)
        key = number[history] * len(model.vocabulary) + word
        orders.append(Order(key, model.ngrams.probability[chosen], np.zeros(len(key), np.float32)))
        if order > 1:
            backoff = orders[-2].backoff
            rest, lower_rest = _Followers.of(NgramModel.of(model.vocabulary, orders), order).left_over(len(backoff))
            backoff[:] = np.log10(rest / lower_rest)
    return NgramModel.of(model.vocabulary, orders)
