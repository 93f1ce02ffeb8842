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
from seqtrain.kernels.numbering import Numbering, new_numbering, number_of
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
    states: Numbering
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


@inline
def _add_entry(new: _Growing, source: int, old_state: int, emitter: int, word: int, score: float) -> None:
    add_arc(new.arcs, source, number_of(new.states, _key(old_state, _INSIDE, emitter)), 2 * emitter + 2, word, score)


@inline
def _link_blocks(new: _Growing, source: int, old_state: int, kind: int, block: int) -> None:
    add_arc(new.arcs, source, number_of(new.states, _key(old_state, kind, block)), 0, 0, 0.0)


@helper
def _leave_phone(new: _Growing, source: int, old: _Phones, state: int, left: int, shape: _Shape) -> tuple[int, int]:
    """Add the epsilon arcs, and give the range of old arcs that is left to copy."""
    first = old.first_arc[state]
    last = old.first_arc[state + 1]
    remembered = left if shape.entry.shape[1] > 1 or (shape.blank and left != shape.blank) else 0
    low = last
    high = first
    for a in range(first, last):
        if old.label[a] == 0:
            between = number_of(new.states, _key(old.target[a], _BETWEEN, remembered))
            add_arc(new.arcs, source, between, 0, old.word[a], old.score[a])
        elif old.label[a] == left:
            low = min(low, a)
            high = a + 1
    if last - first <= shape.wide:
        return first, last
    below = (min(low, high) - first) // _BLOCK
    above = -(-(high - first) // _BLOCK)
    if below:
        _link_blocks(new, source, state, _BLOCKS_BELOW, below)
    if first + above * _BLOCK < last:
        _link_blocks(new, source, state, _BLOCKS_FROM, above)
    return first + below * _BLOCK, min(first + above * _BLOCK, last)


@helper
def _chain_blocks(new: _Growing, source: int, first_arc: Ints, state: int, kind: int, block: int) -> tuple[int, int]:
    """Link to the next block of the chain, and give the range of old arcs in this one."""
    own = block - 1 if kind == _BLOCKS_BELOW else block
    first = first_arc[state] + own * _BLOCK
    last = min(first + _BLOCK, first_arc[state + 1])
    if kind == _BLOCKS_BELOW and own > 0:
        _link_blocks(new, source, state, _BLOCKS_BELOW, own)
    if kind == _BLOCKS_FROM and last < first_arc[state + 1]:
        _link_blocks(new, source, state, _BLOCKS_FROM, own + 1)
    return first, last


@kernel
def _expand(start: int, old: _Phones, shape: _Shape) -> tuple[ArcColumns, Floats]:
    new = _Growing(new_numbering(), new_table())
    final = []
    number_of(new.states, _key(start, _START, 0))
    for source, key in enumerate(new.states.keys):  # grows as it is read
        number = key & ((1 << _NUMBER_BITS) - 1)
        kind = (key >> _NUMBER_BITS) & ((1 << _KIND_BITS) - 1)
        state = key >> (_NUMBER_BITS + _KIND_BITS)
        final.append(-math.inf)
        left = number
        if kind == _INSIDE:
            left = shape.phone[number]
            add_arc(new.arcs, source, source, 2 * number + 1, 0, 0.0)
            if shape.following[number]:
                _add_entry(new, source, state, shape.following[number], 0, 0.0)
                continue
        if kind >= _BLOCKS_BELOW:
            left = 0
            first, last = _chain_blocks(new, source, old.first_arc, state, kind, number)
        else:
            if shape.blank and kind != _BETWEEN and left != shape.blank:  # blanks come before epsilon arcs, not after
                _add_entry(new, source, state, shape.blank - 1, 0, 0.0)
            first, last = _leave_phone(new, source, old, state, left, shape)
            final[source] = old.final[state]
        for a in range(first, last):
            phone = old.label[a]
            if phone and not (shape.blank and phone == left):
                emitter = shape.entry[phone - 1, left % shape.entry.shape[1]]
                _add_entry(new, source, old.target[a], emitter, old.word[a], old.score[a])
    return columns_of(new.arcs), np.array(final)
