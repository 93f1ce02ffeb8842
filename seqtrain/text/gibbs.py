"""Exact Gibbs sampling, with the topics in the vector lanes: a lane is drawn first, and then a topic in it."""

import numpy as np

from seqtrain.kernels.draws import uniform
from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.vector import LANES, as_floats, lane_sum, load, prefetch, splat, store
from seqtrain.text.shards import Shard
from seqtrain.text.sweep import Documents, Priors
from seqtrain.util.arrays import Floats, Ints

_STEP = 2 * LANES


def bytes_by_word(frequency: Ints, topics: int) -> Ints:
    return np.full(len(frequency), 4 * (topics + _STEP))


@inline
def _count(k: int, change: int, in_all: int, in_document: Ints, totals: Ints, factor: Floats, priors: Priors) -> None:
    in_document[k] += change
    totals[k] += in_all
    factor[k] = np.float32(in_document[k] + priors.alpha) / np.float32(totals[k] + priors.all_beta)


@kernel
def sweep(shard: Shard, documents: Documents, totals: Ints, priors: Priors, state: Ints, changes: Ints) -> int:
    """Resample each token's topic.

    Return how many rows of `changes` it has filled. `totals` is the worker's own copy.
    """
    topics = len(totals)
    words = len(shard.first) - 1
    changed = 0
    width = (topics + _STEP - 1) & -_STEP
    beta = np.float32(priors.beta)
    of_word = np.zeros((words, width), np.int32)
    in_document = np.zeros(topics, np.int32)
    factor = np.zeros(width, np.float32)
    lanes = np.empty(LANES, np.float32)
    for w in range(words):
        for i in range(shard.first[w], shard.first[w + 1]):
            of_word[w, shard.topic[i]] = shard.tokens[i]
    for k in range(topics):
        _count(k, 0, 0, in_document, totals, factor, priors)

    for d in range(len(documents.cursor)):
        n = documents.cursor[d]
        start = documents.first[d]
        stop = documents.first[d + 1]
        if n == stop or documents.word[n] >= shard.low + words:
            continue
        for i in range(start, stop):
            _count(documents.topic[i], 1, 0, in_document, totals, factor, priors)
        while n < stop and documents.word[n] < shard.low + words:
            w = documents.word[n] - shard.low
            old = documents.topic[n]
            following = min(documents.word[min(n + 1, stop - 1)] - shard.low, words - 1)
            of_word[w, old] -= priors.learns
            _count(old, -1, -priors.learns, in_document, totals, factor, priors)
            even = splat(0.0)
            odd = splat(0.0)
            for k in range(0, width, _STEP):
                prefetch(of_word, following * width + k)
                prefetch(of_word, following * width + k + LANES)
                even += (as_floats(load(of_word, w * width + k)) + beta) * load(factor, k)
                odd += (as_floats(load(of_word, w * width + k + LANES)) + beta) * load(factor, k + LANES)
            store(lanes, 0, even + odd)
            left = np.float32(uniform(state)) * lane_sum(even + odd)
            new = 0
            while new < min(LANES, topics) - 1 and left >= lanes[new]:
                left -= lanes[new]
                new += 1
            while new + LANES < topics:
                left -= (np.float32(of_word[w, new]) + beta) * factor[new]
                if left < 0:
                    break
                new += LANES
            of_word[w, new] += priors.learns
            _count(new, 1, priors.learns, in_document, totals, factor, priors)
            documents.topic[n] = new
            changes[changed, 0] = w + shard.low
            changes[changed, 1] = old
            changes[changed, 2] = new
            changed += new != old
            n += 1
        documents.cursor[d] = n
        for i in range(start, stop):
            _count(documents.topic[i], -1, 0, in_document, totals, factor, priors)
    return changed
