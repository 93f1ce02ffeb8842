"""A denominator graph's arcs, in the groups and the order in which `leaky_sum.py` sweeps over them."""

from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.util.arrays import Floats, Ints, offsets_of


class WeightedRows(NamedTuple):
    """Rows of weighted sums: row r adds up weight * vector at place, over `[first[r], first[r + 1])`."""

    first: Ints
    place: Ints
    weight: Floats


class LeakyTables(NamedTuple):
    """Group s is the main one of state s. The further groups come after those."""

    loop_column: Ints  # by state, the place of its column's vector
    loop_weight: Floats
    state_leak: Floats  # c * p
    first_further: Ints  # by target state
    column: Ints  # by group
    leak: Floats  # by group, the sum of weight * c * p[source]
    incoming: WeightedRows  # by group, from states
    outgoing: WeightedRows  # by state, into groups

    def for_width(self, lanes: int) -> "LeakyTables":
        """Turn the numbers of vectors into their places in a flat array."""
        return self._replace(
            loop_column=self.loop_column * np.uint32(lanes),
            column=self.column * np.uint32(lanes),
            incoming=self.incoming._replace(place=self.incoming.place * np.uint32(lanes)),
            outgoing=self.outgoing._replace(place=self.outgoing.place * np.uint32(lanes)),
        )


def _rows(row: Ints, num_rows: int, item: Ints, weight: Floats) -> WeightedRows:
    order = np.lexsort((item, row))
    first = offsets_of(np.bincount(row, minlength=num_rows))
    return WeightedRows(first.astype(np.uint32), item[order].astype(np.uint32), weight[order].astype(np.float32))


def _groups(target: Ints, column: Ints, states: int, columns: int) -> tuple[Ints, Ints, Ints]:
    """Give each arc's group, each group's column, and the targets of the further groups. A main one is the largest."""
    pairs, pair, size = np.unique(target.astype(np.int64) * columns + column, return_inverse=True, return_counts=True)
    target_of_pair, column_of_pair = np.divmod(pairs, columns)
    largest_first = np.lexsort((-size, target_of_pair))
    further = largest_first[np.diff(target_of_pair[largest_first], prepend=-1) == 0]
    group_of_pair = target_of_pair.copy()
    group_of_pair[further] = states + np.arange(len(further))
    column_of_group = np.bincount(group_of_pair, column_of_pair, states + len(further))
    return group_of_pair[pair], column_of_group.astype(np.uint32), target_of_pair[further]


def tables_of(graph: Graph, state_leak: Floats) -> LeakyTables:
    """Arrange a graph, into each of whose states so much leaks."""
    states = graph.num_states
    loops = np.flatnonzero(graph.source == graph.target)
    looping, firsts = np.unique(graph.source[loops], return_index=True)
    loops = loops[firsts]
    others = np.delete(np.arange(graph.num_arcs), loops)
    source = graph.source[others]
    weight = np.exp(graph.score[others])
    group, column, further = _groups(graph.target[others], graph.label[others] - 1, states, graph.max_label)
    return LeakyTables(
        loop_column=np.bincount(looping, graph.label[loops] - 1, states).astype(np.uint32),
        loop_weight=np.bincount(looping, np.exp(graph.score[loops]), states).astype(np.float32),
        state_leak=state_leak.astype(np.float32),
        first_further=(states + offsets_of(np.bincount(further, minlength=states))).astype(np.uint32),
        column=column,
        leak=np.bincount(group, weight * state_leak[source], len(column)).astype(np.float32),
        incoming=_rows(group, len(column), source, weight),
        outgoing=_rows(source, states, group, weight),
    )
