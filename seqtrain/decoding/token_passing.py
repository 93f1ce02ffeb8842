"""The kernels of the beam search. A token is the best path into one state of the graph at one time."""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import inline, kernel
from seqtrain.kernels.scalar import Integer
from seqtrain.util.arrays import Floats, Ints

FROM_START = -1


class Arcs(NamedTuple):
    """A graph's emitting arcs, or its epsilon arcs, by source."""

    first: Ints
    target: Ints
    column: Ints
    score: Floats
    number: Ints  # in the graph


class Pruning(NamedTuple):
    beam: float
    min_active: int  # tokens that survive at each time, whatever the beam
    max_active: int
    max_tokens: int  # over all times


class Trellis(NamedTuple):
    """The tokens that survived. Those after t frames are `[first[t], first[t + 1])`."""

    first: Ints
    state: Ints
    score: Floats
    before: Ints  # the token that it came from
    arc: Ints  # by this arc of the graph


class _Front(NamedTuple):
    """The tokens of one time, by state. `score` is -inf where there is none."""

    score: Floats
    before: Ints  # a token of the trellis; after an epsilon arc, -2 - its source state
    arc: Ints
    active: Ints  # the states that have one
    size: Ints  # how many those are, in an array so that helpers can change it


@inline
def _place(front: _Front, state: Integer, score: float, before: Integer, arc: Integer) -> None:
    if front.score[state] == -math.inf:
        front.active[front.size[0]] = state
        front.size[0] += 1
    front.score[state] = score
    front.before[state] = before
    front.arc[state] = arc


@inline
def _count_from(front: _Front, cutoff: float) -> int:
    kept = 0
    for i in range(front.size[0]):
        kept += front.score[front.active[i]] >= cutoff
    return kept


@kernel
def _cutoff(front: _Front, pruning: Pruning) -> float:
    """Find the lowest score that survives: by the beam, unless that keeps too many tokens or too few."""
    high = -math.inf
    low = math.inf
    beam = pruning.beam
    for i in range(front.size[0]):
        high = max(high, front.score[front.active[i]])
        low = min(low, front.score[front.active[i]])
    in_beam = _count_from(front, high - beam)
    wanted = min(max(in_beam, pruning.min_active), pruning.max_active, front.size[0])
    if wanted == in_beam:
        return high - beam
    for _ in range(30):
        middle = (low + high) / 2
        kept = _count_from(front, middle)
        if kept == wanted:
            return middle
        low, high = (middle, high) if kept > wanted else (low, middle)
    return low


@kernel
def _follow_epsilons(arcs: Arcs, front: _Front) -> None:
    """Pass the tokens along epsilon arcs, which form no cycle."""
    queue = [s for s in front.active[: front.size[0]] if arcs.first[s] < arcs.first[s + 1]]
    for s in queue:  # grows as it is read
        for a in range(arcs.first[s], arcs.first[s + 1]):
            if front.score[s] + arcs.score[a] > front.score[arcs.target[a]]:
                _place(front, arcs.target[a], front.score[s] + arcs.score[a], -2 - s, arcs.number[a])
                queue.append(arcs.target[a])


@kernel
def _grown(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    for i in range(len(array)):
        larger[i] = array[i]
    return larger


@kernel
def _record(front: _Front, cutoff: float, trellis: Trellis, t: int, token_of: Ints) -> None:
    """Move the survivors into the trellis, with any token that one of them came through, and clear the front."""
    count = trellis.first[t]
    for i in range(front.size[0]):
        s = front.active[i]
        while (front.score[s] >= cutoff or s != front.active[i]) and token_of[s] < trellis.first[t]:
            token_of[s] = count
            trellis.state[count] = s
            count += 1
            if front.before[s] >= FROM_START:
                break
            s = -2 - front.before[s]
    trellis.first[t + 1] = count
    for token in range(trellis.first[t], count):
        s = trellis.state[token]
        trellis.before[token] = front.before[s] if front.before[s] >= FROM_START else token_of[-2 - front.before[s]]
        trellis.score[token] = front.score[s]
        trellis.arc[token] = front.arc[s]
    for i in range(front.size[0]):
        front.score[front.active[i]] = -math.inf
    front.size[0] = 0


@kernel
def search(start: int, emitting: Arcs, epsilon: Arcs, x: Floats, pruning: Pruning) -> Trellis:
    """Pass tokens through all frames.

    `x` holds scaled scores. Past `max_tokens` it gives up, and `first` ends in -1.
    """
    states = len(emitting.first) - 1
    frames = len(x)
    ints = np.empty((3, states), np.int32)
    one = np.zeros(1, np.int64)
    front = _Front(np.full(states, -math.inf), ints[0], ints[1], ints[2], one)
    token_of = np.full(states, -1, np.int32)
    first = np.full(frames + 2, -1, np.int64)
    none = np.empty(0, np.int32)
    trellis = Trellis(first, none, np.empty(0), none, none)
    first[0] = 0
    _place(front, start, 0.0, FROM_START, -1)
    for t in range(frames + 1):
        _follow_epsilons(epsilon, front)
        needed = first[t] + front.size[0]
        if needed > pruning.max_tokens:
            break
        if needed > len(trellis.state):
            size = 2 * needed + 64 * frames
            state = _grown(trellis.state, size)
            score = _grown(trellis.score, size)
            trellis = Trellis(first, state, score, _grown(trellis.before, size), _grown(trellis.arc, size))
        _record(front, _cutoff(front, pruning) if t < frames else -math.inf, trellis, t, token_of)
        for token in range(first[t], first[t + 1] if t < frames else 0):
            s = trellis.state[token]
            for a in range(emitting.first[s], emitting.first[s + 1]):
                score = trellis.score[token] + emitting.score[a] + x[t, emitting.column[a]]
                if score > front.score[emitting.target[a]]:
                    _place(front, emitting.target[a], score, token, emitting.number[a])
    return trellis


@kernel
def trace_back(trellis: Trellis, token: int) -> Ints:
    """List the graph's arcs on the way to a token, last first."""
    arcs = []
    while trellis.before[token] != FROM_START:
        arcs.append(trellis.arc[token])
        token = trellis.before[token]
    return np.array(arcs, np.int32)


@kernel
def links_within(trellis: Trellis, emitting: Arcs, epsilon: Arcs, x: Floats, ending: Floats, floor: float) -> Ints:
    """Find every (token, token, arc, frame) on a path that scores at least `floor`.

    `ending` is by token of the last time.

    The search kept only the best way into each token. This pass, backward in time, finds the others again.
    """
    states = len(emitting.first) - 1
    frames = len(x)
    first = trellis.first
    beta = np.full(first[-1], -math.inf)
    token_of = np.full((2, states), -1, np.int64)
    links = [(0, 0, 0, 0) for _ in range(0)]
    for t in range(frames, -1, -1):
        here = token_of[t % 2]
        onward = token_of[1 - t % 2]
        for token in range(first[t], first[t + 1]):
            s = trellis.state[token]
            here[s] = token
            if t == frames:
                beta[token] = ending[token - first[t]]
                continue
            for a in range(emitting.first[s], emitting.first[s + 1]):
                reached = onward[emitting.target[a]]
                if first[t + 1] <= reached < first[t + 2]:
                    rest = emitting.score[a] + x[t, emitting.column[a]] + beta[reached]
                    if trellis.score[token] + rest >= floor:
                        beta[token] = max(beta[token], rest)
                        links.append((token, reached, emitting.number[a] + 0, t))
        changed = True
        found = len(links)
        while changed:  # the tokens of one time are in no order, so repeat until their scores settle
            changed = False
            del links[found:]
            for token in range(first[t + 1] - 1, first[t] - 1, -1):
                s = trellis.state[token]
                for a in range(epsilon.first[s], epsilon.first[s + 1]):
                    reached = here[epsilon.target[a]]
                    rest = epsilon.score[a] + beta[reached] if first[t] <= reached < first[t + 1] else -math.inf
                    if trellis.score[token] + rest >= floor:
                        changed |= rest > beta[token]
                        beta[token] = max(beta[token], rest)
                        links.append((token, reached, epsilon.number[a] + 0, t))
    table = np.empty((len(links), 4), np.int64)
    for i, link in enumerate(links):
        table[i, 0], table[i, 1], table[i, 2], table[i, 3] = link
    return table
