"""The cyclic, untimed automaton of CTC, LF-MMI and decoding."""

from dataclasses import dataclass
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
        order = np.argsort(source, kind="stable")
        source, target, label, word = (np.asarray(each, np.int32)[order] for each in (source, target, label, word))
        return cls(int(start), source, target, label, word, np.asarray(score, float)[order], np.asarray(final, float))

    @property
    def num_states(self) -> int:
        return len(self.final)

    @property
    def num_arcs(self) -> int:
        return len(self.source)

    @property
    def max_label(self) -> int:
        return int(self.label.max(initial=0))

    @cached_property
    def first_arc(self) -> Ints:
        """The arcs that leave state s are `[first_arc[s], first_arc[s + 1])`."""
        return offsets_of(np.bincount(self.source, minlength=self.num_states))
