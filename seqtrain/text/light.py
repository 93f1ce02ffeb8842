"""LightLDA's sampler (Yuan and others, 2015): Metropolis-Hastings, whose cost does not grow with the topics.

From topic s, a proposal t is accepted with the probability p(t) q(s) / (p(s) q(t)). Two proposals alternate:

1. The word's: q(k) ~ (of_word[k] + beta) / (totals[k] + V * beta), with the counts as the sweep began. It is drawn
   from two alias tables: the word's own, over its few topics, and one for beta that all words share. The token's own
   count is thrown back when it is drawn, or the proposal would depend on the state that it is to leave.
2. The document's: q(k) ~ in_document[k] + alpha. That is the topic of another token, or else any topic.

A word's counts lie in a hash table that is sized by its frequency, so rare words cost no more with more topics.
"""

from typing import NamedTuple

import numpy as np

from seqtrain.kernels.draws import uniform
from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.text.shards import Shard
from seqtrain.text.sweep import Documents, Priors
from seqtrain.util.arrays import Floats, Ints

CYCLES = 2  # of both proposals, for each token in each sweep

_KEY, _LIVE, _STALE = range(3)  # the key is the topic plus one


def bytes_by_word(frequency: Ints, topics: int) -> Ints:
    return 12 * np.minimum(6 * frequency, 2 * topics) + 24 * np.minimum(frequency, topics)


class _Alias(NamedTuple):
    """Entry i is drawn with the probability `stay[i]`, and otherwise gives way to `other[i]`."""

    stay: Floats
    other: Ints


@helper
def _build(alias: _Alias, start: int, stop: int, pile: Ints) -> float:
    """Build an alias table.

    `stay` holds weights at first, and their sum is returned. This is Vose's method, with both piles in one array.
    """
    total = 0.0
    small = 0
    large = len(pile)
    for i in range(start, stop):
        total += alias.stay[i]
    for i in range(start, stop):
        alias.stay[i] = alias.stay[i] * (stop - start) / total
        alias.other[i] = i
        if alias.stay[i] < 1:
            pile[small] = i
            small += 1
        else:
            pile[large - 1] = i
            large = large - 1
    while small and large < len(pile):
        giver = alias.other[pile[small - 1]] = pile[large]
        alias.stay[giver] -= 1 - alias.stay[pile[small - 1]]
        small -= 1
        if alias.stay[giver] < 1:
            pile[small] = giver
            small += 1
            large += 1
    return total


@inline
def _draw(alias: _Alias, start: int, stop: int, state: Ints) -> int:
    place = uniform(state) * (stop - start)
    i = start + int(place)
    return i if place - int(place) < alias.stay[i] else alias.other[i]


@inline
def _slot(table: Ints, start: int, mask: int, k: int) -> int:
    """Find the slot of topic k, or else the free one where it would go."""
    i = k & mask
    while table[start + i, _KEY] != k + 1 and table[start + i, _KEY] != 0:
        i = (i + 1) & mask
    return start + i


@inline
def _hashed(shard: Shard, topics: int) -> tuple[Ints, Ints]:
    """Build the hash tables, end to end, and where each starts. In a sweep a word gains at most one topic a token."""
    words = len(shard.first) - 1
    starts = np.zeros(words + 1, np.int64)
    for w in range(words):
        frequency = 0
        size = 1
        for i in range(shard.first[w], shard.first[w + 1]):
            frequency += shard.tokens[i]
        while size < min(topics, 3 * frequency):
            size *= 2
        starts[w + 1] = starts[w] + size
    table = np.zeros((starts[words], 3), np.int32)
    for w in range(words):
        for i in range(shard.first[w], shard.first[w + 1]):
            slot = _slot(table, starts[w], starts[w + 1] - starts[w] - 1, shard.topic[i])
            table[slot, _KEY] = shard.topic[i] + 1
            table[slot, _LIVE] = shard.tokens[i]
            table[slot, _STALE] = shard.tokens[i]
    return table, starts


@kernel
def sweep(shard: Shard, documents: Documents, totals: Ints, priors: Priors, state: Ints, changes: Ints) -> int:
    """Resample each token's topic.

    Return how many rows of `changes` it has filled. `totals` is the worker's own copy.
    """
    topics = len(totals)
    words = len(shard.first) - 1
    changed = 0
    alpha, beta, all_beta, learns = priors
    table, starts = _hashed(shard, topics)
    stale_share = np.empty(topics)
    in_document = np.zeros(topics, np.int32)
    pile = np.empty(topics, np.int64)
    shared = _Alias(np.empty(topics), np.empty(topics, np.int64))
    own = _Alias(np.empty(len(shard.topic)), np.empty(len(shard.topic), np.int64))
    mass = np.empty(words)
    for k in range(topics):
        stale_share[k] = shared.stay[k] = 1 / (totals[k] + all_beta)
    shared_mass = beta * _build(shared, 0, topics, pile)
    for i, k in enumerate(shard.topic):
        own.stay[i] = shard.tokens[i] * stale_share[k]
    for w in range(words):
        mass[w] = _build(own, shard.first[w], shard.first[w + 1], pile)

    for d in range(len(documents.cursor)):
        n = documents.cursor[d]
        start = documents.first[d]
        stop = documents.first[d + 1]
        if n == stop or documents.word[n] >= shard.low + words:
            continue
        for i in range(start, stop):
            in_document[documents.topic[i]] += 1
        while n < stop and documents.word[n] < shard.low + words:
            w = documents.word[n] - shard.low
            old = documents.topic[n]
            row = starts[w]
            mask = starts[w + 1] - starts[w] - 1
            others = stop - start - 1
            s = old
            slot = _slot(table, row, mask, old)
            table[slot, _LIVE] -= learns
            totals[old] -= learns
            in_document[old] -= 1
            for step in range(2 * CYCLES):
                if step % 2:
                    place = uniform(state) * (others + topics * alpha)
                    other = start + int(place)
                    t = documents.topic[other + (other >= n)] if place < others else int(uniform(state) * topics)
                elif uniform(state) * (mass[w] + shared_mass) < mass[w]:
                    entry = _draw(own, shard.first[w], shard.first[w + 1], state)
                    t = shard.topic[entry]
                    if t == old and uniform(state) * shard.tokens[entry] < learns:
                        continue
                else:
                    t = _draw(shared, 0, topics, state)
                if t == s:
                    continue
                new_slot = _slot(table, row, mask, t)
                gain = (table[new_slot, _LIVE] + beta) * (totals[s] + all_beta)
                loss = (table[slot, _LIVE] + beta) * (totals[t] + all_beta)
                if step % 2 == 0:  # for the document's proposal, its factors in p and q cancel
                    gain *= (
                        (in_document[t] + alpha) * (table[slot, _STALE] - learns * (s == old) + beta) * stale_share[s]
                    )
                    loss *= (
                        (in_document[s] + alpha)
                        * (table[new_slot, _STALE] - learns * (t == old) + beta)
                        * stale_share[t]
                    )
                if uniform(state) * loss < gain:
                    s = t
                    slot = new_slot
            if learns:
                table[slot, _KEY] = s + 1
            table[slot, _LIVE] += learns
            totals[s] += learns
            in_document[s] += 1
            documents.topic[n] = s
            changes[changed, 0] = w + shard.low
            changes[changed, 1] = old
            changes[changed, 2] = s
            changed += s != old
            n += 1
        documents.cursor[d] = n
        for i in range(start, stop):
            in_document[documents.topic[i]] = 0
    return changed
