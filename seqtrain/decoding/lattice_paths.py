"""What can be read from a lattice: its best word sequences, and the one nearest the truth."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from seqtrain.fsa.determinise import best_completions
from seqtrain.fsa.lattice import Lattice
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Floats, Ints


class _Prefixes:
    """Word sequences as numbers, each one word longer than another, so that long ones share their memory."""

    EMPTY = 0

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int], int] = {}
        self._links = [(self.EMPTY, 0)]

    def extended(self, prefix: int, word: int) -> int:
        if word == 0:
            return prefix
        if (prefix, word) not in self._numbers:
            self._numbers[prefix, word] = len(self._links)
            self._links.append((prefix, word))
        return self._numbers[prefix, word]

    def words(self, prefix: int) -> tuple[int, ...]:
        words = []
        while prefix != self.EMPTY:
            prefix, word = self._links[prefix]
            words.append(word)
        return tuple(reversed(words))


def best_sequences(lattice: Lattice, score: Floats) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield different word sequences and their scores, best first. It is A* with an exact estimate."""
    beta = best_completions(lattice, score).tolist()
    first = lattice.first_arc.tolist()
    target = lattice.target.tolist()
    word = lattice.word.tolist()
    gain = score.tolist()
    order = count(0, -1)
    seen = set()
    prefixes = _Prefixes()
    queue = [(0.0, 0, 0, prefixes.EMPTY)]
    while queue:
        deficit, _, state, prefix = heapq.heappop(queue)  # of equals the newest, so ties do not all advance together
        if (state, prefix) in seen:
            continue
        seen.add((state, prefix))
        if state == lattice.num_states - 1:
            yield prefixes.words(prefix), beta[0] - deficit
        for a in reversed(range(first[state], first[state + 1])):
            loss = beta[state] - (gain[a] + beta[target[a]])
            heapq.heappush(queue, (deficit + loss, next(order), target[a], prefixes.extended(prefix, word[a])))


def best_words(lattice: Lattice, score: Floats) -> list[int]:
    words = lattice.word[_best_path(lattice.first_arc, lattice.target, score, best_completions(lattice, score))]
    return words[words != 0].tolist()


@kernel
def _best_path(first_arc: Ints, target: Ints, score: Floats, beta: Floats) -> Ints:
    arcs = []
    state = 0
    while state < len(beta) - 1:
        a = first_arc[state]
        while score[a] + beta[target[a]] < beta[state]:
            a += 1
        arcs.append(a)
        state = target[a]
    return np.array(arcs)


def oracle_errors(lattice: Lattice, reference: Sequence[int]) -> int:
    """Count the fewest word errors of any path."""
    return _oracle(lattice.first_arc, lattice.target, lattice.word, np.array(reference, np.int64))


@kernel
def _oracle(first_arc: Ints, target: Ints, word: Ints, reference: Ints) -> int:
    """Keep, for each state that has been reached and not yet left, its errors by the length of the reference used."""
    length = len(reference)
    rows = {0: np.arange(length + 1).astype(np.int32)}
    here = rows[0]
    for s in range(len(first_arc) - 1):
        here = rows.pop(s)
        for r in range(length):
            here[r + 1] = min(here[r + 1], here[r] + 1)
        for a in range(first_arc[s], first_arc[s + 1]):
            after = int(target[a]) + 0  # as a 64-bit key
            if after not in rows:
                rows[after] = np.full(length + 1, 1 << 30, np.int32)
            there = rows[after]
            for r in range(length + 1):
                best = here[r] + (word[a] != 0)
                if word[a] and r:
                    best = min(best, here[r - 1] + (word[a] != reference[r - 1]))
                there[r] = min(there[r], best)
    return here[-1]


def says_only(lattice: Lattice, symbol: Ints, sequence: Ints) -> bool:
    """Say whether every path spells this sequence. `symbol` is by arc, and 0 stands for none."""
    return _says_only(lattice.num_states, lattice.source, lattice.target, symbol, sequence)


@kernel
def _says_only(states: int, source: Ints, target: Ints, symbol: Ints, sequence: Ints) -> bool:
    """If so, all paths into a state have said the same part of it, since they can go on in the same way."""
    said = np.full(states, -1, np.int64)
    said[0] = 0
    for a in range(len(source)):
        before = said[source[a]]
        if symbol[a] and (before == len(sequence) or sequence[before] != symbol[a]):
            return False
        after = before + (symbol[a] != 0)
        if said[target[a]] not in (-1, after):
            return False
        said[target[a]] = after
    return said[-1] == len(sequence)
