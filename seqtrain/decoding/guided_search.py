"""CTC's best path by its scores and a guide's gains together.

A token is a guide's state and the last output. Two paths with the same token have the same future, so only the better
stays. Where the guide has nothing to say, all paths meet at once, and the result is the greedy one.
"""

import math

import numpy as np

from seqtrain.decoding.guides import LabelGuide
from seqtrain.kernels.guide import Guide, State, after_label, final_gain
from seqtrain.kernels.jit import helper, inline, kernel, lean_kernel
from seqtrain.util.arrays import Floats, Ints, read_only

_BLANK = 0
_MOST_LABELS = 48  # that are tried in a frame

# The columns of a token. The guide's state comes first.
_OUTPUT, _BEFORE = 4, 5


def best_guided_path(
    scores: Floats, count: int, beam: float, guide: LabelGuide, start: State, is_end: bool
) -> tuple[Ints, State]:
    """Give each frame's output, and the state that they lead to. At most `count` tokens stay, within `beam`."""
    assert len(guide.tables.first) == scores.shape[1] + 1 and count > 0
    x = read_only(np.ascontiguousarray(scores, np.float32))
    path, last = _search(x, count, float(beam), float(guide.reach), guide.tables, start, is_end)
    return path, tuple(last[:_OUTPUT].tolist())


@inline
def _state_of(tokens: Ints, i: int) -> State:
    return tokens[i, 0], tokens[i, 1], tokens[i, 2], tokens[i, 3]


@inline
def _slot_of(slots: Ints, tokens: Ints, state: State, output: int) -> int:
    """Find a token in a hash table, or the free slot for it."""
    slot = (state[0] * 7919 + state[1] * 104729 + state[2] * 1299709 + state[3] * 31 + output * 257) & (len(slots) - 1)
    while slots[slot] >= 0 and (_state_of(tokens, slots[slot]) != state or tokens[slots[slot], _OUTPUT] != output):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@helper
def _best_places(values: Floats, floor: float, count: int) -> Ints:
    """List the places of at most so many values that reach the floor, best first."""
    places = np.flatnonzero(values >= floor)
    return places[np.argsort(-values[places])[:count]]


@lean_kernel
def _advance(
    row: Floats,
    outputs: Ints,
    tokens: Ints,
    scores: Floats,
    guide: Guide,
    beam: float,
    new: Ints,
    new_scores: Floats,
    slots: Ints,
    taken: Ints,
) -> tuple[int, float]:
    """Fill in the next frame's tokens. Give their number and their best score, and leave the hash table empty."""
    used = 0
    best = -math.inf
    for i in range(len(tokens)):
        for output in outputs:
            state = _state_of(tokens, i)
            score = scores[i] + row[output]
            if output != _BLANK and output != tokens[i, _OUTPUT]:
                state, gain = after_label(guide, state, output)
                score += gain
            if score < best - beam:
                continue
            best = max(best, score)
            slot = _slot_of(slots, new, state, output)
            if slots[slot] < 0:
                slots[slot] = used
                taken[used] = slot
                used += 1
            elif score <= new_scores[slots[slot]]:
                continue
            new_scores[slots[slot]] = score
            for column, value in enumerate((*state, output, i)):
                new[slots[slot], column] = value
    for i in range(used):
        slots[taken[i]] = -1
    return used, best


@kernel
def _search(
    x: Floats, count: int, beam: float, reach: float, guide: Guide, start: State, is_end: bool
) -> tuple[Ints, Ints]:
    room = count * min(x.shape[1], _MOST_LABELS)
    new = np.empty((room, _BEFORE + 1), np.int64)
    new_scores = np.empty(room)
    slots = np.full(1 << math.ceil(math.log2(2 * room)), -1)
    taken = np.empty(room, np.int64)
    tokens = np.zeros((1, _BEFORE + 1), np.int64)
    tokens[0, :_OUTPUT] = start
    scores = np.zeros(1)
    history = []
    for row in x:
        outputs = _best_places(row, row.max() - reach, _MOST_LABELS)
        used, best = _advance(row, outputs, tokens, scores, guide, beam, new, new_scores, slots, taken)
        kept = _best_places(new_scores[:used], best - beam, count)
        tokens = new[kept]
        scores = new_scores[kept]
        history.append(tokens)

    for i in range(len(tokens) if is_end else 0):
        scores[i] += final_gain(guide, _state_of(tokens, i))
    last = place = np.argmax(scores)
    path = np.empty(len(x), np.int64)
    for frame in range(len(x) - 1, -1, -1):
        path[frame] = history[frame][place, _OUTPUT]
        place = history[frame][place, _BEFORE]
    return path, tokens[last]
