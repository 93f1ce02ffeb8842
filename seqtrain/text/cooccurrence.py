"""How often words stand near each other, counted a slice of the vocabulary at a time. A distance d counts 1 / d."""

from collections.abc import Iterator

import numpy as np

from seqtrain.kernels.jit import kernel
from seqtrain.text.corpus import END, Text, slices_within
from seqtrain.util.arrays import Floats, Ints, offsets_of

PAIR = np.dtype([("word", np.int32), ("context", np.int32), ("count", np.float32)])


def cooccurrences(text: Text, window: int, budget_bytes: int) -> Iterator[np.ndarray]:
    """Yield arrays of PAIR, in which each ordered pair of words comes once."""
    most_pairs = np.minimum(2 * window * text.counts, len(text.words))
    for first, stop in slices_within(8 * text.counts + 2 * PAIR.itemsize * most_pairs, budget_bytes):
        pairs = np.empty(most_pairs[first:stop].sum(), PAIR)
        starts = offsets_of(text.counts[first:stop])
        positions = _positions(text.tokens, first, starts)
        yield pairs[: _count(text.tokens, first, starts, positions, window, np.zeros(len(text.words)), pairs)]


@kernel
def _positions(tokens: Ints, first: int, starts: Ints) -> Ints:
    """Find where each word of the slice stands."""
    positions = np.empty(starts[-1], np.int64)
    filled = starts.copy()
    for position, word in enumerate(tokens):
        if first <= word < first + len(starts) - 1:
            positions[filled[word - first]] = position
            filled[word - first] += 1
    return positions


@kernel
def _count(tokens: Ints, first: int, starts: Ints, positions: Ints, window: int, row: Floats, pairs: np.ndarray) -> int:
    found = 0
    for word in range(len(starts) - 1):
        before = found
        for position in positions[starts[word] : starts[word + 1]]:
            for side in (-1, 1):
                for distance in range(1, window + 1):
                    context = tokens[position + side * distance]
                    if context == END:
                        break
                    if row[context] == 0:
                        pairs[found]["word"] = first + word
                        pairs[found]["context"] = context
                        found += 1
                    row[context] += 1 / distance
        for i in range(before, found):
            pairs[i]["count"] = row[pairs[i]["context"]]
            row[pairs[i]["context"]] = 0
    return found
