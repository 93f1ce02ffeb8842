"""The two operations that turn a training graph into a numerator. Both work on labels, and drop words."""

import math

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.kernels.jit import helper, kernel
from seqtrain.kernels.numbering import new_numbering, number_of
from seqtrain.kernels.scalar import Integer
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

MAX_ARCS = 20_000_000

_Arcs = list[tuple[Integer, Integer, Integer, float]]  # source, target, label, score


def remove_epsilons(graph: Graph) -> Graph:
    """Remove epsilons as in the tropical semiring: of several ways between two states on one label, the best stays."""
    arcs, final = _skip_epsilons(graph.first_arc, graph.target, graph.label, graph.score, graph.final)
    arcs = _checked(arcs, final)
    arcs = arcs[np.lexsort((-arcs[:, 3], arcs[:, 1], arcs[:, 2], arcs[:, 0]))]
    is_best = np.ones(len(arcs), bool)
    is_best[1:] = (arcs[1:, :3] != arcs[:-1, :3]).any(axis=1)
    return _graph(graph.start, arcs[is_best], final)


def intersect(left: Graph, right: Graph) -> Graph:
    """Keep the paths that both epsilon-free graphs have. `right` has each state's arcs sorted by label."""
    sides = ((each.first_arc, each.target, each.label, each.score, each.final) for each in (left, right))
    arcs, final = _pair_states(left.start, right.start, *sides)
    return _graph(0, _checked(arcs, final), final)


def _checked(arcs: Floats, final: Floats) -> Floats:
    if len(arcs) > MAX_ARCS:
        raise InputError(f"the graph grows past the limit of {MAX_ARCS:,} arcs")
    if np.isnan(final).any():
        raise InputError("the graph has an epsilon cycle of negative cost")
    return arcs


def _graph(start: int, arcs: Floats, final: Floats) -> Graph:
    source, target, label, score = arcs.T
    return Graph.of(start, source, target, label, np.zeros(len(arcs)), score, final)


@helper
def _as_array(arcs: _Arcs) -> Floats:
    array = np.empty((len(arcs), 4))
    for i, (source, target, label, score) in enumerate(arcs):
        array[i, 0] = source
        array[i, 1] = target
        array[i, 2] = label
        array[i, 3] = score
    return array


@kernel
def _skip_epsilons(first_arc: Ints, target: Ints, label: Ints, score: Floats, final: Floats) -> tuple[Floats, Floats]:
    states = len(final)
    arcs: _Arcs = [(0, 0, 0, 0.0) for _ in range(0)]
    best = np.full(states, -math.inf)
    hops = np.zeros(states, np.int64)
    closed_final = final.copy()
    for origin in range(states):
        best[origin] = 0.0
        hops[origin] = 0
        reached: list[Integer] = [origin]
        for s in reached:  # grows as it is read; a state comes again whenever its score improves
            for a in range(first_arc[s], first_arc[s + 1]):
                if label[a] == 0 and best[s] + score[a] > best[target[a]] + 1e-9:
                    best[target[a]] = best[s] + score[a]
                    hops[target[a]] = hops[s] + 1
                    reached.append(np.int64(target[a]))
            if hops[s] > states:
                closed_final[origin] = math.nan
                return _as_array(arcs), closed_final
        for s in reached:
            if best[s] > -math.inf and len(arcs) <= MAX_ARCS:
                closed_final[origin] = max(closed_final[origin], best[s] + final[s])
                for a in range(first_arc[s], first_arc[s + 1]):
                    if label[a] != 0:
                        arcs.append((origin, np.int64(target[a]), np.int64(label[a]), best[s] + score[a]))
            best[s] = -math.inf
    return _as_array(arcs), closed_final


_Side = tuple[Ints, Ints, Ints, Floats, Floats]


@kernel
def _pair_states(left_start: int, right_start: int, left: _Side, right: _Side) -> tuple[Floats, Floats]:
    first_a, target_a, label_a, score_a, final_a = left
    first_b, target_b, label_b, score_b, final_b = right
    width = len(final_b)
    arcs: _Arcs = [(0, 0, 0, 0.0) for _ in range(0)]
    pairs = new_numbering()
    number_of(pairs, left_start * width + right_start)
    for state, pair in enumerate(pairs.keys):  # grows as it is read
        s, r = divmod(pair, width)
        for a in range(first_a[s], first_a[s + 1]):
            b = first_b[r]
            end = first_b[r + 1]
            while b < end:  # bisect for the first arc with this label
                middle = (b + end) // 2
                b, end = (middle + 1, end) if label_b[middle] < label_a[a] else (b, middle)
            while b < first_b[r + 1] and label_b[b] == label_a[a] and len(arcs) <= MAX_ARCS:
                reached = number_of(pairs, target_a[a] * width + target_b[b])
                arcs.append((state, reached, np.int64(label_a[a]), score_a[a] + score_b[b]))
                b += 1
    final = np.empty(len(pairs.keys))
    for state, pair in enumerate(pairs.keys):
        final[state] = final_a[pair // width] + final_b[pair % width]
    return _as_array(arcs), final
