"""What can be read from a lattice: its best word sequences, the one nearest the truth, and itself under another LM."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count

import numpy as np

from seqtrain.fsa.determinise import best_completions
from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kernels.jit import kernel
from seqtrain.lm.ngram import END, NgramModel, Words
from seqtrain.util.arrays import Floats, Ints, offsets_of, ranges
from seqtrain.util.errors import InputError, Skip

_MAX_ARCS = 5_000_000
_UNKNOWN = "<unk>", "<UNK>"


def best_sequences(lattice: Lattice, score: Floats) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield different word sequences and their scores, best first. It is A* with an exact estimate."""
    beta = best_completions(lattice, score).tolist()
    first = lattice.first_arc.tolist()
    target = lattice.target.tolist()
    word = lattice.word.tolist()
    gain = score.tolist()
    order = count(0, -1)
    seen = set()
    queue: list[tuple[float, int, int, tuple[int, ...]]] = [(0.0, 0, 0, ())]
    while queue:
        regret, _, state, words = heapq.heappop(queue)  # of equals the newest, so ties do not all advance together
        if (state, words) in seen:
            continue
        seen.add((state, words))
        if state == lattice.num_states - 1:
            yield words, beta[0] - regret
        for a in reversed(range(first[state], first[state + 1])):
            loss = beta[state] - (gain[a] + beta[target[a]])
            heapq.heappush(queue, (regret + loss, next(order), target[a], (*words, word[a]) if word[a] else words))


def oracle_errors(lattice: Lattice, reference: Sequence[int]) -> int:
    """Count the fewest word errors of any path."""
    return _oracle(lattice.first_arc, lattice.target, lattice.word, np.array(reference, np.int64))


@kernel
def _oracle(first_arc: Ints, target: Ints, word: Ints, reference: Ints) -> int:
    states = len(first_arc) - 1
    length = len(reference)
    errors = np.full((states, length + 1), 1 << 30, np.int32)  # to reach a state with so much of the reference
    errors[0, 0] = 0
    for s in range(states):
        for r in range(length):
            errors[s, r + 1] = min(errors[s, r + 1], errors[s, r] + 1)
        for a in range(first_arc[s], first_arc[s + 1]):
            for r in range(length + 1):
                best = errors[s, r] + (word[a] != 0)
                if word[a] and r:
                    best = min(best, errors[s, r - 1] + (word[a] != reference[r - 1]))
                errors[target[a], r] = min(errors[target[a], r], best)
    return errors[-1, -1]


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
            gain, after = change(histories, names[word[a]]) if word[a] else (0.0, histories)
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
