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


class Runs(NamedTuple):
    """Run r is the states `[first[r], first[r + 1])`, which have the same self-loop and the same main column."""

    first: Ints
    loop_column: Ints
    loop_weight: Floats
    main_column: Ints


class FurtherGroups(NamedTuple):
    target: Ints
    column: Ints
    main_column: Ints  # of the target


class LeakyTables(NamedTuple):
    """Group s is the main one of state s. The further groups come after those."""

    initial: Floats  # p, by state
    state_leak: Floats  # c * p
    runs: Runs
    further: FurtherGroups
    leak: Floats  # by group, the sum of weight * c * p[source]
    incoming: WeightedRows  # by group, from states
    outgoing: WeightedRows  # by state, into groups

    def for_width(self, lanes: int) -> "LeakyTables":
        """Turn the numbers of vectors into their places in a flat array."""
        width = np.uint32(lanes)
        runs = self.runs
        return self._replace(
            runs=runs._replace(loop_column=runs.loop_column * width, main_column=runs.main_column * width),
            further=FurtherGroups(*(each * width for each in self.further)),
            incoming=self.incoming._replace(place=self.incoming.place * width),
            outgoing=self.outgoing._replace(place=self.outgoing.place * width),
        )


def _rows(row: Ints, num_rows: int, item: Ints, weight: Floats) -> WeightedRows:
    order = np.lexsort((item, row))
    first = offsets_of(np.bincount(row, minlength=num_rows))
    return WeightedRows(first.astype(np.uint32), item[order].astype(np.uint32), weight[order].astype(np.float32))


def _self_loops(graph: Graph) -> tuple[Ints, Ints, Floats]:
    """Take one self-loop of each state. Give the other arcs, and by state the loop's column and its weight or 0."""
    loops = np.flatnonzero(graph.source == graph.target)
    looping, firsts = np.unique(graph.source[loops], return_index=True)
    loops = loops[firsts]
    column = np.zeros(graph.num_states, np.uint32)
    column[looping] = graph.label[loops] - 1
    weight = np.zeros(graph.num_states, np.float32)
    weight[looping] = np.exp(graph.score[loops])
    return np.delete(np.arange(graph.num_arcs), loops), column, weight


def _main_columns(target: Ints, column: Ints, states: int) -> Ints:
    """Find the column that most arcs into each state read."""
    pairs, size = np.unique(_paired(target, column), return_counts=True)
    target_of_pair, column_of_pair = _unpaired(pairs[np.argsort(-size, kind="stable")])
    entered, largest = np.unique(target_of_pair, return_index=True)
    main = np.zeros(states, np.uint32)
    main[entered] = column_of_pair[largest]
    return main


def _groups(target: Ints, column: Ints, main_column: Ints) -> tuple[Ints, FurtherGroups]:
    """Give each arc's group, and the further groups."""
    is_further = column != main_column[target]
    pairs, pair = np.unique(_paired(target, column)[is_further], return_inverse=True)
    group = target.copy()
    group[is_further] = len(main_column) + pair
    further_target, further_column = _unpaired(pairs)
    return group, FurtherGroups(further_target, further_column, main_column[further_target])


def _paired(target: Ints, column: Ints) -> Ints:
    return target.astype(np.int64) << 32 | column


def _unpaired(pairs: Ints) -> tuple[Ints, Ints]:
    return (pairs >> 32).astype(np.uint32), pairs.astype(np.uint32)


def _runs(loop_column: Ints, loop_weight: Floats, main_column: Ints) -> Runs:
    differs = np.diff([loop_column, loop_weight, main_column], prepend=-1).any(axis=0)
    first = np.flatnonzero(differs)
    bounds = np.append(first, len(loop_column)).astype(np.uint32)
    return Runs(bounds, loop_column[first], loop_weight[first], main_column[first])


def tables_of(graph: Graph, initial: Floats, leak: float) -> LeakyTables:
    """Number the states so that runs are long, and in a run by their arcs, so that the CPU predicts each short loop."""
    states = graph.num_states
    others, loop_column, loop_weight = _self_loops(graph)
    column = graph.label[others] - 1
    main_column = _main_columns(graph.target[others], column, states)
    degrees = [np.bincount(each, minlength=states) for each in (graph.target, graph.source)]
    old_state = np.lexsort([*degrees, loop_weight, main_column, loop_column])
    new_state = np.argsort(old_state)

    source = new_state[graph.source[others]]
    weight = np.exp(graph.score[others])
    group, further = _groups(new_state[graph.target[others]], column, main_column[old_state])
    groups = states + len(further.target)
    state_leak = leak * initial[old_state]
    return LeakyTables(
        initial=initial[old_state].astype(np.float32),
        state_leak=state_leak.astype(np.float32),
        runs=_runs(loop_column[old_state], loop_weight[old_state], main_column[old_state]),
        further=further,
        leak=np.bincount(group, weight * state_leak[source], groups).astype(np.float32),
        incoming=_rows(group, groups, source, weight),
        outgoing=_rows(source, states, group, weight),
    )
