"""What can be read from a lattice: its best word sequences, the one nearest the truth, and itself under another LM."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count

import numpy as np

from seqtrain.fsa.determinise import best_completions
from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kaldi.transcripts import END
from seqtrain.kernels.jit import kernel
from seqtrain.lm.ngram import NgramModel, Words
from seqtrain.util.arrays import Floats, Ints, offsets_of, ranges
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.text import normalised

_MAX_ARCS = 5_000_000
_UNKNOWN = "<unk>", "<UNK>"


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
        regret, _, state, prefix = heapq.heappop(queue)  # of equals the newest, so ties do not all advance together
        if (state, prefix) in seen:
            continue
        seen.add((state, prefix))
        if state == lattice.num_states - 1:
            yield prefixes.words(prefix), beta[0] - regret
        for a in reversed(range(first[state], first[state + 1])):
            loss = beta[state] - (gain[a] + beta[target[a]])
            heapq.heappush(queue, (regret + loss, next(order), target[a], prefixes.extended(prefix, word[a])))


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


def with_other_lm(lattice: Lattice, names: Mapping[int, str], old: NgramModel, new: NgramModel) -> Lattice | Skip:
    """Take the old model's scores out of the graph scores and put the new one's in, splitting states by history.

    A word that the new model lacks is scored as its <unk>. If it has none, paths with that word are dropped.
    """
    unknown = next((word for word in _UNKNOWN if (word,) in new.probabilities), None)

    @cache
    def change(histories: tuple[Words, Words], word: str) -> tuple[float, tuple[Words, Words]]:
        removed, old_history = old.step(histories[0], word)
        if removed == -math.inf:
            raise InputError(f"--old-lm has no {word}, so this lattice was not made with it")
        added, new_history = new.step(histories[1], word if (word,) in new.probabilities else unknown or word)
        return added - removed, (old_history, new_history)

    first = lattice.first_arc.tolist()
    target = lattice.target.tolist()
    word = lattice.word.tolist()
    states = [(0, (old.start, new.start))]
    number = {states[0]: 0}
    arcs = list[tuple[int, int, int, float]]()
    for source, (state, histories) in enumerate(states):  # grows as it is read
        for a in range(first[state], first[state + 1]):
            gain, after = change(histories, normalised(names[word[a]])) if word[a] else (0.0, histories)
            if target[a] == lattice.num_states - 1:
                arcs.append((source, -1, a, gain + change(after, END)[0]))
                continue
            if (target[a], after) not in number:
                number[target[a], after] = len(states)
                states.append((target[a], after))
            arcs.append((source, number[target[a], after], a, gain))
        if len(arcs) > _MAX_ARCS:
            return Skip("lattice too large", f"with the new LM it passes {_MAX_ARCS:,} arcs")
    return _rebuilt(lattice, len(states), np.array(arcs))


def _rebuilt(lattice: Lattice, end: int, arcs: Floats) -> Lattice | Skip:
    source, target, old = arcs[:, :3].T.astype(np.int32)
    scores = np.column_stack([lattice.graph_score[old] + arcs[:, 3], lattice.acoustic_score[old]])
    lengths = np.diff(lattice.first_label)[old]
    label = lattice.label[ranges(lattice.first_label[old], lengths)]
    return build_lattice(
        0, end, source, np.where(target < 0, end, target), lattice.word[old], scores, offsets_of(lengths), label
    )
