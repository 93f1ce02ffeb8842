"""Turning a graph of phones into a graph of frames, by a topology.

A new state is an old one, with a place in the topology: inside an emitting state, or between two phones.

CTC forbids a unit right after itself, so each unit that enters an old state needs its own copy of the arcs out, less
one. With thousands of word pieces that would be quadratic. There the arcs are cut into blocks. A copy has only the
block with its unit, and epsilon arcs into two shared chains, of the blocks below and of those above.
"""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.topology import Topology
from seqtrain.kernels.arc_table import ArcColumns, ArcTable, add_arc, columns_of, new_table
from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.util.arrays import Floats, Ints

_BLOCK = 32  # arcs
_WIDE = 4 * _BLOCK

# The kinds of place. Each comes with a number: an emitter, the phone to the left, or a block.
_START, _INSIDE, _BETWEEN, _BLOCKS_BELOW, _BLOCKS_FROM = range(5)
_NUMBER_BITS = 28
_KIND_BITS = 3


class _Shape(NamedTuple):
    entry: Ints  # [phones, contexts]: the first emitter of phone p is in row p - 1
    following: Ints  # by emitter: the phone's next one, or 0 after its last
    phone: Ints  # by emitter
    blank: int  # 0 if there is none
    wide: int  # an old state with more arcs has them cut into blocks


class _Phones(NamedTuple):
    first_arc: Ints
    target: Ints
    label: Ints
    word: Ints
    score: Floats
    final: Floats


class _Growing(NamedTuple):
    keys: list[int]  # of the new states, in the order in which they were found
    number: dict[int, int]  # by key
    arcs: ArcTable


def expand(phones: Graph, topology: Topology, *, may_add_epsilons: bool = False) -> Graph:
    """Build a graph that reads transition-ids. A word's label moves to the first frame of its arc's phone."""
    blank = topology.blank or 0
    wide = _WIDE if blank and may_add_epsilons else phones.num_arcs
    emitters = topology.emitter_of
    following = np.zeros(emitters.max() + 1, np.int64)
    following[emitters[:, :-1]] = emitters[:, 1:]
    shape = _Shape(emitters[:, 0].copy(), following, topology.phone_of_id[1::2].astype(np.int64), blank, wide)
    old = _Phones(phones.first_arc, phones.target, phones.label, phones.word, phones.score, phones.final)
    (source, target, label, word, score), final = _expand(phones.start, old, shape)
    return Graph(0, source, target, label, word, score.astype(float), final)


@inline
def _key(old_state: int, kind: int, number: int) -> int:
    return ((old_state << _KIND_BITS | kind) << _NUMBER_BITS) | number


@helper
def _state(new: _Growing, key: int) -> int:
    if key not in new.number:
        new.number[key] = len(new.keys)
        new.keys.append(key)
    return new.number[key]


@inline
def _add_entry(new: _Growing, source: int, old_state: int, emitter: int, word: int, score: float) -> None:
    add_arc(new.arcs, source, _state(new, _key(old_state, _INSIDE, emitter)), 2 * emitter + 2, word, score)


@helper
def _copy_arcs(new: _Growing, source: int, old: _Phones, first: int, last: int, left: int, shape: _Shape) -> None:
    """Copy the old arcs of a range that may come after the phone `left`. Epsilon arcs are not among them."""
    for a in range(first, last):
        phone = old.label[a]
        if phone and not (shape.blank and phone == left):
            emitter = shape.entry[phone - 1, left % shape.entry.shape[1]]
            _add_entry(new, source, old.target[a], emitter, old.word[a], old.score[a])


@helper
def _leave_phone(new: _Growing, source: int, old: _Phones, state: int, left: int, shape: _Shape) -> None:
    first = old.first_arc[state]
    last = old.first_arc[state + 1]
    remembered = left if shape.entry.shape[1] > 1 or (shape.blank and left != shape.blank) else 0
    low = last
    high = first
    for a in range(first, last):
        if old.label[a] == 0:
            add_arc(
                new.arcs, source, _state(new, _key(old.target[a], _BETWEEN, remembered)), 0, old.word[a], old.score[a]
            )
        elif old.label[a] == left:
            low = min(low, a)
            high = a + 1
    if last - first > shape.wide:
        below = (min(low, high) - first) // _BLOCK
        above = -(-(high - first) // _BLOCK)
        if below:
            add_arc(new.arcs, source, _state(new, _key(state, _BLOCKS_BELOW, below)), 0, 0, 0.0)
        if first + above * _BLOCK < last:
            add_arc(new.arcs, source, _state(new, _key(state, _BLOCKS_FROM, above)), 0, 0, 0.0)
        last = min(first + above * _BLOCK, last)
        first += below * _BLOCK
    _copy_arcs(new, source, old, first, last, left, shape)


@helper
def _chain_blocks(new: _Growing, source: int, old: _Phones, state: int, kind: int, block: int, shape: _Shape) -> None:
    own = block - 1 if kind == _BLOCKS_BELOW else block
    first = old.first_arc[state] + own * _BLOCK
    last = min(first + _BLOCK, old.first_arc[state + 1])
    _copy_arcs(new, source, old, first, last, 0, shape)
    if kind == _BLOCKS_BELOW and own > 0:
        add_arc(new.arcs, source, _state(new, _key(state, kind, own)), 0, 0, 0.0)
    if kind == _BLOCKS_FROM and last < old.first_arc[state + 1]:
        add_arc(new.arcs, source, _state(new, _key(state, kind, own + 1)), 0, 0, 0.0)


@kernel
def _expand(start: int, old: _Phones, shape: _Shape) -> tuple[ArcColumns, Floats]:
    new = _Growing([0 for _ in range(0)], {-1: -1}, new_table())
    final = []
    _state(new, _key(start, _START, 0))
    for source, key in enumerate(new.keys):  # grows as it is read
        number = key & ((1 << _NUMBER_BITS) - 1)
        kind = (key >> _NUMBER_BITS) & ((1 << _KIND_BITS) - 1)
        state = key >> (_NUMBER_BITS + _KIND_BITS)
        final.append(-math.inf)
        if kind >= _BLOCKS_BELOW:
            _chain_blocks(new, source, old, state, kind, number, shape)
            continue
        left = number
        if kind == _INSIDE:
            left = shape.phone[number]
            add_arc(new.arcs, source, source, 2 * number + 1, 0, 0.0)
            if shape.following[number]:
                _add_entry(new, source, state, shape.following[number], 0, 0.0)
                continue
        if shape.blank and kind != _BETWEEN and left != shape.blank:  # blanks come before epsilon arcs, not after
            _add_entry(new, source, state, shape.blank - 1, 0, 0.0)
        _leave_phone(new, source, old, state, left, shape)
        final[source] = old.final[state]
    return columns_of(new.arcs), np.array(final)
