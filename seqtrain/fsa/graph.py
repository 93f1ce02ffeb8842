"""The cyclic, untimed automaton of CTC, LF-MMI and decoding."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.util.arrays import Floats, Ints, offsets_of


@dataclass(frozen=True, eq=False)
class Graph:
    """Arcs are sorted by source. Label 0 is epsilon: such an arc takes no frame."""

    start: int
    source: Ints
    target: Ints
    label: Ints
    word: Ints
    score: Floats
    final: Floats  # for each state; -inf where no path may end

    checksummed_fields = ("start", "source", "target", "label", "word", "score", "final")

    @classmethod
    def of(
        cls,
        start: int,
        source: ArrayLike,
        target: ArrayLike,
        label: ArrayLike,
        word: ArrayLike,
        score: ArrayLike,
        final: ArrayLike,
    ) -> "Graph":
        """Build a graph from arcs in any order."""
        sources = np.asarray(source, np.int32)
        is_sorted = (sources[1:] >= sources[:-1]).all()
        order = slice(None) if is_sorted else np.argsort(sources, kind="stable")
        columns = (np.ascontiguousarray(each, np.int32)[order] for each in (sources, target, label, word))
        source, target, label, word = columns
        scores = np.ascontiguousarray(np.asarray(score)[order], float)
        return cls(int(start), source, target, label, word, scores, np.asarray(final, float))

    @property
    def num_states(self) -> int:
        return len(self.final)

    @property
    def num_arcs(self) -> int:
        return len(self.source)

    @property
    def max_label(self) -> int:
        return int(self.label.max(initial=0))

    def scaled(self, factor: float) -> "Graph":
        """Multiply the scores. What is impossible stays so, even at a factor of zero."""
        score, final = (np.multiply(x, factor, x.copy(), where=x > -np.inf) for x in (self.score, self.final))
        return replace(self, score=score, final=final)

    @cached_property
    def first_arc(self) -> Ints:
        """The arcs that leave state s are `[first_arc[s], first_arc[s + 1])`."""
        return offsets_of(np.bincount(self.source, minlength=self.num_states))
