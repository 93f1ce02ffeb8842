"""A graph laid out for the search, in which following an arc reads twelve neighbouring bytes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

_ARC = np.dtype([("target", np.uint32), ("column", np.uint32), ("score", np.float32)], align=True)


class Arcs(NamedTuple):
    """State s has the epsilon arcs `[first[2s], first[2s + 1])`, and from there to `first[2s + 2]` those that emit.

    One more arc, the last, leads to the start state from nowhere.
    """

    first: Ints
    table: np.ndarray  # of _ARC


@dataclass(frozen=True, eq=False)
class SearchGraph:
    arcs: Arcs
    label: Ints  # by arc, as is `word`
    word: Ints
    final: Floats
    num_columns: int

    @classmethod
    def of(cls, graph: Graph, column_of_label: Ints, insertion_penalty: float) -> "SearchGraph":
        if graph.max_label >= len(column_of_label):
            raise InputError(f"its labels reach {graph.max_label}, and only {len(column_of_label) - 1} are known")
        columns = np.r_[0, column_of_label[1:]].astype(np.uint32)
        arcs = Arcs(np.zeros(2 * graph.num_states + 1, np.uint32), np.zeros(graph.num_arcs + 1, _ARC))
        label, word = np.zeros((2, graph.num_arcs + 1), np.int32)
        given = graph.source, graph.target, graph.label, graph.word, graph.score
        _lay_out(*given, columns, float(insertion_penalty), arcs, label, word)
        arcs.table["target"][-1] = graph.start
        if _has_epsilon_cycle(arcs):
            raise InputError("the graph has an epsilon cycle")
        return cls(arcs, label, word, graph.final, int(arcs.table["column"].max()) + 1)


@kernel
def _lay_out(
    source: Ints,
    target: Ints,
    label: Ints,
    word: Ints,
    score: Floats,
    columns: Ints,
    penalty: float,
    arcs: Arcs,
    labels: Ints,
    words: Ints,
) -> None:
    first = arcs.first
    for a in range(len(source)):
        first[2 * source[a] + (label[a] != 0)] += 1
    for run in range(1, len(first)):
        first[run] += first[run - 1]
    for a in range(len(source) - 1, -1, -1):  # each run fills from its end, which leaves `first` at its start
        run = 2 * source[a] + (label[a] != 0)
        first[run] -= 1
        place = first[run]
        arcs.table[place].target = target[a]
        arcs.table[place].column = columns[label[a]]
        arcs.table[place].score = score[a] - penalty * (word[a] != 0)
        labels[place] = label[a]
        words[place] = word[a]


@kernel
def _has_epsilon_cycle(arcs: Arcs) -> bool:
    """Peel off the states that no epsilon arc leads into. Those of a cycle are never reached."""
    states = len(arcs.first) // 2
    ways_in = np.zeros(states, np.int32)
    for s in range(states):
        for a in range(arcs.first[2 * s], arcs.first[2 * s + 1]):
            ways_in[arcs.table[a].target] += 1
    free = np.empty(states, np.int32)
    count = 0
    for s in range(states):
        free[count] = s
        count += ways_in[s] == 0
    done = 0
    while done < count:
        for a in range(arcs.first[2 * free[done]], arcs.first[2 * free[done] + 1]):
            target = arcs.table[a].target
            ways_in[target] -= 1
            if ways_in[target] == 0:
                free[count] = target
                count += 1
        done += 1
    return count < states
