"""A guide that lets a search write only a grammar's sentences, in any pieces, case and punctuation."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from seqtrain.decoding.letter_trees import letters_of
from seqtrain.fsa.graph import Graph
from seqtrain.util.arrays import Floats, Ints

# Each way in which the letters so far may go on: those that the present word still needs, and the state after it.
Ways = frozenset[tuple[str, int]]

_KEPT_STATES = 1 << 12


class SentenceGuide:
    reach = 30.0

    def __init__(self, grammar: Graph, spellings: Sequence[str], texts: Sequence[str]) -> None:
        """`spellings` are the keys of the grammar's words, and `texts` what each label writes."""
        self._grammar = grammar
        self._spellings = spellings
        self._letters = list(map(letters_of, texts))
        self._after = lru_cache(_KEPT_STATES)(self._by_letter)
        self.start: Ways = frozenset([("", grammar.start)])

    def successors(self, state: Ways, labels: Ints) -> tuple[Floats, Sequence[Ways]]:
        states = [self._walked(state, self._letters[label]) for label in labels.tolist()]
        return np.where(list(map(bool, states)), 0.0, -math.inf), states

    def final_gain(self, state: Ways) -> float:
        can_end = any(not rest and self._grammar.final[after] > -math.inf for rest, after in self._walked(state, " "))
        return 0.0 if can_end else -math.inf

    def _walked(self, state: Ways, letters: str) -> Ways:
        for letter in letters:
            if not (state := self._after(state).get(letter, frozenset())):
                break
        return state

    def _by_letter(self, state: Ways) -> dict[str, Ways]:
        ways = defaultdict(set)
        for letter, way in self._steps(state):
            ways[letter].add(way)
        return {letter: frozenset(each) for letter, each in ways.items()}

    def _steps(self, state: Ways) -> Iterator[tuple[str, tuple[str, int]]]:
        grammar = self._grammar
        for rest, after in state:
            if rest:
                yield rest[0], (rest[1:], after)
                continue
            yield " ", ("", after)
            for arc in range(grammar.first_arc[after], grammar.first_arc[after + 1]):
                spelling = self._spellings[grammar.word[arc] - 1]
                yield spelling[0], (f"{spelling[1:]} ", int(grammar.target[arc]))
