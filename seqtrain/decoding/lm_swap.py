"""Putting one language model's scores in the place of another's, in a lattice."""

import logging
import math
from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.transcripts import END
from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.ngrams import ABSENT, EMPTY, Ngrams, longest_match, useful_history
from seqtrain.lm.ngram import NgramModel
from seqtrain.lm.stored import open_lm
from seqtrain.lm.vocabulary import check_same_vocabulary
from seqtrain.util.arrays import Floats, Ints, offsets_of, ranges
from seqtrain.util.errors import InputError, Skip, examples
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

_MAX_ARCS = 5_000_000
_MAX_GROWTH = 10  # for a lattice that is large already


class _Side(NamedTuple):
    """A model, and the words of a lattice's arcs in its numbering."""

    ngrams: Ngrams
    start: int
    end: int
    word: Ints


class LmSwap:
    """A word that the new model lacks is scored as its <unk>. If it has none, the word keeps its old score."""

    def __init__(self, names: Mapping[int, str], old: NgramModel, new: NgramModel) -> None:
        self._names = names
        self._left_from: float = math.inf
        self._numbers = np.array(sorted(names))
        spellings = [normalised(names[number]) for number in self._numbers.tolist()]
        self._old = old, np.array([old.word_ids.get(word, ABSENT) for word in spellings])
        stand_in = ABSENT if new.unknown is None else new.unknown
        self._new = new, np.array([new.word_ids.get(word, stand_in) for word in spellings])

    def leaving(self, names: Mapping[int, str]) -> "LmSwap":
        """Add words that keep the scores which they have in a lattice. Their numbers follow all the others."""
        twin = copy(self)
        twin._numbers = np.r_[self._numbers, sorted(names)]
        twin._old, twin._new = ((model, np.r_[ids, [ABSENT] * len(names)]) for model, ids in (self._old, self._new))
        twin._left_from = min(names)
        return twin

    def apply(self, lattice: Lattice, score: Floats | None = None, beam: float = math.inf) -> Lattice | Skip:
        """Change the graph scores, and split the states by their histories.

        With each arc's weighted `score`, keep only what then lies within `beam` of the best path.
        """
        split = self._split(lattice, ())
        if isinstance(split, Skip):
            return split
        arcs, gain, end = split
        if score is not None:
            kept = _within_beam(arcs, score[arcs[:, 2]] + gain, end, beam)
            arcs = arcs[kept]
            gain = gain[kept]

        source, target, original = arcs.T
        scores = np.column_stack([lattice.graph_score[original] + gain, lattice.acoustic_score[original]])
        lengths = np.diff(lattice.first_label)[original]
        label = lattice.label[ranges(lattice.first_label[original], lengths)]
        return build_lattice(0, end, source, target, lattice.word[original], scores, offsets_of(lengths), label)

    def best_arcs(self, lattice: Lattice, score: Floats, words_before: Sequence[int] = ()) -> Ints | Skip:
        """List the arcs of the path that is best with the new model."""
        split = self._split(lattice, words_before)
        if isinstance(split, Skip):
            return split
        arcs, gain, end = split
        state = 0
        path = []
        for source, target, original in arcs[_within_beam(arcs, score[arcs[:, 2]] + gain, end, 0.0)].tolist():
            if source == state:
                path.append(original)
                state = target
        return np.array(path)

    def _split(self, lattice: Lattice, words_before: Sequence[int]) -> tuple[Ints, Floats, int] | Skip:
        place = np.searchsorted(self._numbers, lattice.word)
        before = np.searchsorted(self._numbers, words_before)
        sides = []
        for model, ids in self._old, self._new:
            start = _history_after(_Side(model.ngrams, model.start, 0, ids[before]))
            sides.append(_Side(model.ngrams, start, model.word_ids[END], ids.take(place, mode="clip")))
        old, new = sides
        if len(lacking := lattice.word[(old.word == ABSENT) & (lattice.word != 0) & (lattice.word < self._left_from)]):
            raise InputError(f"--old-lm has no {self._names[lacking[0]]}, so this lattice was not made with it")
        limit = max(_MAX_ARCS, _MAX_GROWTH * len(lattice.word))
        arcs, gain, end = _split_states(lattice.first_arc, lattice.target, lattice.word, old, new, limit)
        return (
            Skip("lattice too large", f"with the new LM it passes {limit:,} arcs")
            if len(arcs) > limit
            else (arcs, gain, end)
        )


@kernel
def _history_after(side: _Side) -> int:
    history = side.start
    for place in range(len(side.word)):
        history = _step(side, history, place)[0]
    return history


@inline
def _step(side: _Side, history: int, arc: int) -> tuple[int, float]:
    if side.word[arc] == ABSENT:
        return EMPTY, 0.0
    ngram, score = longest_match(side.ngrams, history, side.word[arc])
    after, penalty = useful_history(side.ngrams, ngram)
    return after, score + penalty


@kernel
def _split_states(
    first_arc: Ints, target: Ints, word: Ints, old: _Side, new: _Side, limit: int
) -> tuple[Ints, Floats, int]:
    """Return the new arcs as (source, target, old arc), in topological order; their gains; and the last state."""
    last = len(first_arc) - 2
    histories = [(old.start, new.start)]
    newest_copy = np.full(last + 1, -1, np.int64)  # each state's copies form a list
    newest_copy[0] = 0
    older_copy = [-1]
    number = {(0, old.start, new.start): 0}
    arcs = [np.int32(0) for _ in range(0)]
    gains = [0.0 for _ in range(0)]
    for state in range(last):
        copy = newest_copy[state]
        while copy >= 0 and len(gains) <= limit:
            for a in range(first_arc[state], first_arc[state + 1]):
                old_history, new_history = histories[copy]
                removed = added = 0.0
                if word[a]:
                    old_history, removed = _step(old, old_history, a)
                    new_history, added = _step(new, new_history, a)
                    added = removed if new.word[a] == ABSENT else added
                reached = -1
                key = target[a] + 0, old_history, new_history  # as 64-bit numbers
                if target[a] == last:
                    removed += longest_match(old.ngrams, old_history, old.end)[1]
                    added += longest_match(new.ngrams, new_history, new.end)[1]
                elif key in number:
                    reached = number[key]
                else:
                    reached = number[key] = len(histories)
                    histories.append((old_history, new_history))
                    older_copy.append(newest_copy[target[a]])
                    newest_copy[target[a]] = reached
                for value in copy, reached, a:
                    arcs.append(np.int32(value))
                gains.append((added - removed) * math.log(10))
            number.pop((state, histories[copy][0], histories[copy][1]))
            copy = older_copy[copy]
    table = np.array(arcs).reshape(len(gains), 3)
    for a in range(len(table)):
        if table[a, 1] < 0:
            table[a, 1] = len(histories)
    return table, np.array(gains), len(histories)


@kernel
def _within_beam(arcs: Ints, score: Floats, end: int, beam: float) -> Ints:
    alpha = np.full(end + 1, -math.inf)
    beta = np.full(end + 1, -math.inf)
    alpha[0] = beta[end] = 0.0
    for a in range(len(arcs)):
        alpha[arcs[a, 1]] = max(alpha[arcs[a, 1]], alpha[arcs[a, 0]] + score[a])
    for a in range(len(arcs) - 1, -1, -1):
        beta[arcs[a, 0]] = max(beta[arcs[a, 0]], beta[arcs[a, 1]] + score[a])
    floor = beta[0] - beam - 1e-6
    return np.array([a for a in range(len(arcs)) if alpha[arcs[a, 0]] + score[a] + beta[arcs[a, 1]] >= floor])


def open_swap(names: Mapping[int, str], old_lm: FileName, new_lm: FileName) -> LmSwap:
    old = open_lm(old_lm)
    new = open_lm(new_lm)
    check_same_vocabulary(str(new_lm), new.words, str(old_lm), old.words)
    spellings = map(normalised, names.values())
    if lacking := [word for word in spellings if word in old.word_ids and word not in new.word_ids]:
        fate = "keep their old scores" if new.unknown is None else f"are scored as {new.vocabulary[new.unknown]}"
        log.warning("%s lacks %d words of the graph, which %s: %s", new_lm, len(lacking), fate, examples(lacking))
    return LmSwap(names, old, new)
