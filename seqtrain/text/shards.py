"""LDA's counts of each word in each topic, kept sparse and in shards of consecutive words."""

from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Ints, offsets_of, ranges


class Shard(NamedTuple):
    """Word `low + i` has the entries `[first[i], first[i + 1])`, whose counts are above zero."""

    low: int
    first: Ints
    topic: Ints
    tokens: Ints

    @classmethod
    def empty(cls, low: int, high: int) -> "Shard":
        return cls(low, np.zeros(high - low + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int32))

    def part(self, low: int, high: int) -> "Shard":
        first = self.first[low - self.low : high - self.low + 1]
        return Shard(low, first - first[0], self.topic[first[0] : first[-1]], self.tokens[first[0] : first[-1]])

    def of_words(self, words: Ints) -> "Shard":
        """Keep these words, numbered from 0 in that order."""
        sizes = self.first[words - self.low + 1] - self.first[words - self.low]
        entries = ranges(self.first[words - self.low], sizes)
        return Shard(0, offsets_of(sizes), self.topic[entries], self.tokens[entries])

    def changed(self, changes: Ints, totals: Ints) -> "Shard":
        """Apply changes.

        Each row of `changes` is (word, old topic or -1, new topic). `totals`, by topic, follow them.
        """
        return Shard(self.low, *_changed(self, changes, totals))


@kernel
def _changed(shard: Shard, changes: Ints, totals: Ints) -> tuple[Ints, Ints, Ints]:
    words = len(shard.first) - 1
    starts = np.zeros(words + 2, np.int64)
    moves = np.empty((len(changes), 2), np.int32)
    for i in range(len(changes)):
        starts[changes[i, 0] - shard.low + 2] += 1
    for w in range(words):
        starts[w + 2] += starts[w + 1]
    for i in range(len(changes)):
        w = changes[i, 0] - shard.low + 1
        moves[starts[w], 0] = changes[i, 1]
        moves[starts[w], 1] = changes[i, 2]
        starts[w] += 1

    room = len(shard.topic) + len(changes)
    row = np.zeros(len(totals), np.int32)
    first = np.zeros(words + 1, np.int64)
    topic = np.empty(room, np.int32)
    tokens = np.empty(room, np.int32)
    found = 0
    for w in range(words):
        old = shard.topic[shard.first[w] : shard.first[w + 1]]
        own = moves[starts[w] : starts[w + 1]]
        for i, k in enumerate(old):
            row[k] = shard.tokens[shard.first[w] + i]
        for i in range(len(own)):
            row[own[i, 1]] += 1
            totals[own[i, 1]] += 1
            if own[i, 0] >= 0:
                row[own[i, 0]] -= 1
                totals[own[i, 0]] -= 1
        for i in range(len(old) + len(own)):
            k = old[i] if i < len(old) else own[i - len(old), 1]
            if row[k]:
                topic[found] = k
                tokens[found] = row[k]
                row[k] = 0
                found += 1
        first[w + 1] = found
    return first, topic[:found].copy(), tokens[:found].copy()
