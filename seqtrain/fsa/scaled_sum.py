"""Forward-backward over a graph in float64 probabilities, with one scale for each frame, and a proof that it held.

One scale can lose a state that matters later. So nothing is allowed to underflow on the way back:

1. beta[t] is rescaled to sum to 1, and then raised to at least _FLOOR. Hence Z' = beta[0, start] >= Z.
2. The forward pass uses the true weights and the same scales, from alpha[0, start] = 1 / Z'. It ends with Z / Z'.
3. If that is 1, no path owed anything to the floor, and the flows are the posteriors. If not, the result is NaN.
"""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.kernels.jit import inline, loop_kernel
from seqtrain.kernels.vector import LANES, gather, lane_bits, maximum, store
from seqtrain.kernels.wide import NARROW_RANGE, narrow, wide_exp
from seqtrain.util.arrays import Floats, Ints

_FLOOR = 1e-200
_MAX_SCORE = 100.0  # of an arc. With NARROW_RANGE, no product of one frame leaves float64's range
_TOLERANCE = 1e-9
_HANDS = 13


class _Arcs(NamedTuple):
    source: Ints
    target: Ints
    slot: Ints  # only the columns that the graph reads have one
    weight: Floats


def scaled_occupancy(graph: Graph, x: Floats, occupancy: Floats) -> float:
    """Add to `occupancy` and return log Z, or NaN. `x` is float32 in C order, and has a column for each label."""
    return _sum(graph.start, graph.source, graph.target, graph.label, graph.score, graph.final, x, occupancy)


@inline
def _arranged(source: Ints, target: Ints, label: Ints, score: Floats, columns: int) -> tuple[_Arcs, Ints, int]:
    """Deal out the arcs so that no sum waits for the one before. Also return each slot's column, and their count."""
    ints = np.empty((3, len(source)), np.uint32)
    slot_of = np.zeros(columns + 1, np.uint32)
    arcs = _Arcs(ints[0], ints[1], ints[2], np.empty(len(source)))
    column = np.zeros(columns + LANES, np.int32)
    used = i = 0
    for first in range(_HANDS):
        for a in range(first, len(source), _HANDS):
            if not slot_of[label[a]]:
                column[used] = label[a] - 1
                used += 1
                slot_of[label[a]] = used
            arcs.source[i] = source[a]
            arcs.target[i] = target[a]
            arcs.slot[i] = slot_of[label[a]] - 1
            arcs.weight[i] = math.exp(score[a])
            i += 1
    return arcs, column, used


@loop_kernel
def _sum(
    start: int, source: Ints, target: Ints, label: Ints, score: Floats, final: Floats, x: Floats, occupancy: Floats
) -> float:
    for each in score:
        if not abs(each) < _MAX_SCORE:
            return math.nan
    frames = len(x)
    states = len(final)
    arcs, column, used = _arranged(source, target, label, score, x.shape[1])
    emission = np.empty((frames, used + LANES), np.float32)
    e = np.empty(used)
    for t in range(frames):
        for i in range(0, used, LANES):
            scores = gather(x, t * x.shape[1], column, i)
            if lane_bits(NARROW_RANGE < maximum(scores, 0.0 - scores)):  # noqa: SIM300
                return math.nan
            store(emission, t * emission.shape[1] + i, narrow(wide_exp(scores)))

    beta = np.zeros((frames + 1, states))
    scale = np.empty(frames)
    log_total = 0.0
    for s in range(states):
        beta[frames, s] = max(math.exp(final[s]), _FLOOR)
    for t in range(frames - 1, -1, -1):
        here = beta[t]
        onward = beta[t + 1]
        total = _FLOOR
        for i in range(used):
            e[i] = emission[t, i]
        for a in range(len(source)):
            here[arcs.source[a]] += arcs.weight[a] * e[arcs.slot[a]] * onward[arcs.target[a]]
        for s in range(states):
            total += here[s]
        scale[t] = factor = 1 / total
        log_total += math.log(total)
        for s in range(states):
            here[s] = max(here[s] * factor, _FLOOR)

    alpha = np.zeros(states)
    arriving = np.zeros(states)
    by_slot = np.zeros(used)
    alpha[start] = 1 / beta[0, start]
    for t in range(frames):
        onward = beta[t + 1]
        for i in range(used):
            e[i] = emission[t, i] * scale[t]
        for a in range(len(source)):
            slot = arcs.slot[a]
            reached = arcs.target[a]
            flow = alpha[arcs.source[a]] * arcs.weight[a]
            by_slot[slot] += flow * onward[reached]
            arriving[reached] += flow * e[slot]
        for s in range(states):  # what is flushed could only slow the arithmetic, and would show in the proof
            alpha[s] = arriving[s] if arriving[s] > 1e-30 else 0.0
            arriving[s] = 0.0
        for i in range(used):
            occupancy[t, column[i]] += by_slot[i] * e[i] if by_slot[i] * e[i] > 1e-20 else 0.0
            by_slot[i] = 0.0
    share = 0.0
    for s in range(states):
        share += alpha[s] * math.exp(final[s])
    return log_total + math.log(beta[0, start]) if abs(share - 1) < _TOLERANCE else math.nan
