"""Forward-backward over a graph in float64 probabilities, with one scale for each frame, and a proof that it held.

One scale can lose a state that matters later. So nothing is allowed to underflow on the way back:

1. beta[t] is rescaled to sum to about 1, and then raised to at least _FLOOR. Hence Z' = beta[0, start] >= Z.
2. The forward pass uses the true weights and the same scales, from alpha[0, start] = 1 / Z'. It ends with Z / Z'.
3. If that is 1, no path owed anything to the floor, and the flows are the posteriors. If not, the result is NaN.
"""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.vector import LANES, Vector, as_floats, gather, lane_bits, lane_sum, load, maximum, store, where
from seqtrain.kernels.wide import NARROW_RANGE, narrow_exp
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


def scaled_occupancy(graph: Graph, x: Floats, out: Floats, weight: float = 1.0) -> float:
    """Add weight * the occupancies to `out` and return log Z, or add nothing and return NaN.

    `x` is float32 in C order, and has a column for each label.
    """
    return _sum(graph.start, graph.source, graph.target, graph.label, graph.score, graph.final, x, out, weight)


@inline
def _arranged(source: Ints, target: Ints, label: Ints, score: Floats, columns: int) -> tuple[_Arcs, Ints, int]:
    """Deal out the arcs so that no sum waits for the one before. Also return each slot's column, and their count."""
    ints = np.empty((3, len(source)), np.uint32)
    slot_of = np.zeros(columns + 1, np.uint32)
    arcs = _Arcs(ints[0], ints[1], ints[2], np.empty(len(source)))
    column = np.zeros(columns + LANES, np.uint32)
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


@inline
def _emissions(x: Floats, column: Ints, emission: Floats) -> bool:
    """Fill [T, slots], and say whether the scores are within range."""
    slots = emission.shape[1]
    for t in range(len(x)):
        for i in range(0, slots, LANES):
            scores = gather(x, t * x.shape[1], column, i)
            if lane_bits(NARROW_RANGE < maximum(scores, 0.0 - scores)):  # noqa: SIM300
                return False
            store(emission, t * slots + i, narrow_exp(scores))
    return True


@inline
def _backward(arcs: _Arcs, emission: Floats, beta: Floats, scale: Floats) -> np.int64:
    """Fill `beta` from its last row, and return the power of two by which the first has been divided."""
    states = beta.shape[1]
    power = np.int64(0)
    for t in range(len(emission) - 1, -1, -1):
        for a in range(len(arcs.weight)):
            beta[t, arcs.source[a]] += arcs.weight[a] * emission[t, arcs.slot[a]] * beta[t + 1, arcs.target[a]]
        total = load(beta, t * states) + _FLOOR
        for s in range(LANES, states, LANES):
            total += load(beta, t * states + s)
        exponent = (np.float64(lane_sum(total)).view(np.int64) >> 52) - 1023
        power += exponent
        scale[t] = np.int64((1023 - exponent) << 52).view(np.float64)
        for s in range(0, states, LANES):
            store(beta, t * states + s, maximum(load(beta, t * states + s) * scale[t], _FLOOR))
    return power


@inline
def _forward(arcs: _Arcs, emission: Floats, beta: Floats, scale: Floats, alpha: Floats) -> None:
    """Take `alpha` from the first frame past the last. Each row of `emission` turns into that frame's occupancies."""
    arriving = np.zeros(len(alpha))
    by_slot = np.zeros(emission.shape[1])
    for t in range(len(emission)):
        for a in range(len(arcs.weight)):
            slot = arcs.slot[a]
            target = arcs.target[a]
            flow = alpha[arcs.source[a]] * arcs.weight[a] * emission[t, slot]
            by_slot[slot] += flow * beta[t + 1, target]
            arriving[target] += flow
        for s in range(0, len(alpha), LANES):
            values = load(arriving, s)
            store(arriving, s, values * 0.0)
            store(alpha, s, _flushed(values * scale[t], 1e-30))
        for i in range(0, len(by_slot), LANES):
            values = load(by_slot, i)
            store(by_slot, i, values * 0.0)
            store(emission, t * len(by_slot) + i, as_floats(_flushed(values * scale[t], 1e-20)))


@inline
def _flushed(values: Vector, least: float) -> Vector:
    """What is lost could only slow the arithmetic, and would show in the proof."""
    return where(values < least, 0.0, values)


@inline
def _whole_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


@kernel
def _sum(
    start: int,
    source: Ints,
    target: Ints,
    label: Ints,
    score: Floats,
    final: Floats,
    x: Floats,
    out: Floats,
    weight: float,
) -> float:
    for each in score:
        if not abs(each) < _MAX_SCORE:
            return math.nan
    frames = len(x)
    arcs, column, used = _arranged(source, target, label, score, x.shape[1])
    emission = np.empty((frames, _whole_vectors(used)), np.float32)
    if not _emissions(x, column, emission):
        return math.nan

    beta = np.zeros((frames + 1, _whole_vectors(len(final))))
    scale = np.empty(frames)
    for s in range(len(final)):
        beta[frames, s] = max(math.exp(final[s]), _FLOOR)
    power = _backward(arcs, emission, beta, scale)
    alpha = np.zeros(beta.shape[1])
    alpha[start] = 1 / beta[0, start]
    _forward(arcs, emission, beta, scale, alpha)

    share = 0.0
    for s in range(len(final)):
        share += alpha[s] * math.exp(final[s])
    if not abs(share - 1) < _TOLERANCE:
        return math.nan
    for t in range(frames):
        for i in range(used):
            out[t, column[i]] += np.float32(weight) * emission[t, i]
    return power * math.log(2) + math.log(beta[0, start])
