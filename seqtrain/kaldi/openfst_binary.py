"""OpenFst's binary `vector` and `const` containers, with Kaldi's three kinds of arc.

After the header, a vector FST is 32-bit words. Each state has a weight, a 64-bit count of arcs, and its arcs as
(input, output, weight, target). A weight is one or two costs, and in a compact lattice also a counted string.
"""

import struct
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import shown
from seqtrain.kaldi.source import MAX_WORD_BYTES, Source
from seqtrain.kernels.jit import inline, kernel
from seqtrain.util.arrays import Ints, offsets_of, read_only
from seqtrain.util.errors import InputError

MAGIC = struct.pack("<i", 2125659606)


class ArcType(NamedTuple):
    name: bytes
    num_costs: int
    has_string: bool


STANDARD = ArcType(b"standard", 1, False)
PLAIN_LATTICE = ArcType(b"lattice4", 2, False)
COMPACT_LATTICE = ArcType(b"compactlattice44", 2, True)

_HEADER = "<iiQqqq"  # version, flags, properties, start, states, arcs
_INPUT_SYMBOLS = 1
_OUTPUT_SYMBOLS = 2
_ALIGNED = 4
_EXPANDED_AND_MUTABLE = 3
_NEEDS_MORE = -1
_DAMAGED = -2
_BAD_ARC = -3
_BAD_ARC_MESSAGE = "damaged: an arc has a negative label, or leads to a state that does not exist"
_INFINITY = 0x7F800000  # a float32's bits


def _string(source: Source) -> bytes:
    (length,) = source.unpack("<i")
    if length > MAX_WORD_BYTES:
        raise InputError("damaged FST header")
    return source.take(length)


def _skip_symbols(source: Source) -> None:
    source.take(4)
    _string(source)
    _, count = source.unpack("<qq")
    source.expect_room(12 * count)
    for _ in range(count):
        _string(source)
        source.take(8)


class _Header(NamedTuple):
    kind: ArcType
    is_const: bool
    is_aligned: bool
    start: int
    states: int
    arcs: int  # of a const FST


def _read_header(source: Source, accepted: tuple[ArcType, ...]) -> _Header:
    if not source.accept(MAGIC):
        raise InputError(f"not an FST or a lattice: it starts with {shown(source.peek(4))}")
    container = _string(source)
    name = _string(source)
    kind = next((each for each in accepted if each.name == name), None)
    if kind is None:
        raise InputError(
            f"expected arcs of type {' or '.join(shown(each.name) for each in accepted)}, found {shown(name)}"
        )
    version, flags, _, start, states, arcs = source.unpack(_HEADER)
    for _ in range(bool(flags & _INPUT_SYMBOLS) + bool(flags & _OUTPUT_SYMBOLS)):
        _skip_symbols(source)
    source.expect_room(12 * states)
    if container != b"vector" and (container, kind) != (b"const", STANDARD):
        raise InputError(f"the FST type {shown(container)} is not supported; convert it to vector or const")
    if not -1 <= start < states:
        raise InputError(f"damaged: the start state is {start}, of {states} states")
    return _Header(kind, container == b"const", version == 1 or bool(flags & _ALIGNED), start, states, arcs)


def read_binary(source: Source, *accepted: ArcType) -> tuple[ArcList, ArcType]:
    header = _read_header(source, accepted)
    return (_read_const if header.is_const else _read_vector)(source, header), header.kind


def pass_over_binary(source: Source, *accepted: ArcType) -> None:
    header = _read_header(source, accepted)
    (_read_const if header.is_const else _take_vector)(source, header)


def _take_vector(source: Source, header: _Header) -> tuple[Ints, int, int]:
    """Take a vector FST's words, and count the records and string items that they hold."""
    window = 12 * header.states
    while True:  # the length is not stored, so look further ahead until the last state fits
        data = source.view(window)
        words = np.frombuffer(data, np.int32, len(data) // 4)
        end, records, items = _measure(words, header.states, header.kind.num_costs, header.kind.has_string)
        if end >= 0:
            return source.array(np.int32, end), records, items
        if end == _BAD_ARC:
            raise InputError(_BAD_ARC_MESSAGE)
        if end == _DAMAGED or len(data) < window:
            raise InputError("damaged or cut short")
        source.expect_room(len(data))
        window = 2 * len(data)


def _read_vector(source: Source, header: _Header) -> ArcList:
    words, records, items = _take_vector(source, header)
    table = np.empty((5, records), np.int32)
    costs = np.empty((records, header.kind.num_costs), np.int32)
    strings = np.empty(items, np.int32)
    _unpack(words, header.states, header.kind.has_string, table, costs, strings)
    state, target, input_, output, lengths = table
    return ArcList(header.start, header.states, state, target, input_, output, costs.view(np.float32), lengths, strings)


@inline
def _is_record(words: Ints, weight: int, num_costs: int, is_arc: bool) -> bool:
    """Tell an arc or a final weight from an infinite final weight, which only says that the state is not final."""
    return is_arc or (words[weight] != _INFINITY and words[weight + num_costs - 1] != _INFINITY)


@kernel
def _measure(words: Ints, states: int, num_costs: int, has_string: bool) -> tuple[int, int, int]:
    """Find where the FST ends, or why it does not; its records; and its string items.

    A state's first weight is final.
    """
    at = records = items = 0
    for _ in range(states):
        left = 1
        is_arc = False
        while left:
            weight = at + 2 * is_arc
            length = 0
            at = weight + num_costs + has_string
            if has_string and at <= len(words):
                length = words[at - 1]
            at += length + (1 if is_arc else 2)
            if length < 0 or at > len(words):
                return _DAMAGED if length < 0 else _NEEDS_MORE, 0, 0
            if is_arc and not (0 <= words[at - 1] < states and words[weight - 2] >= 0 and words[weight - 1] >= 0):
                return _BAD_ARC, 0, 0
            if not is_arc and (words[at - 2] < 0 or words[at - 1] != 0):
                return _DAMAGED, 0, 0
            if _is_record(words, weight, num_costs, is_arc):
                records += 1
                items += length
            left = left - 1 if is_arc else words[at - 2]
            is_arc = True
    return at, records, items


@kernel
def _unpack(words: Ints, states: int, has_string: bool, table: Ints, costs: Ints, strings: Ints) -> None:
    """Fill the rows of `table` with each record's state, target, input, output and string length."""
    at = record = item = 0
    for s in range(states):
        left = 1
        is_arc = False
        while left:
            weight = at + 2 * is_arc
            string = weight + costs.shape[1] + has_string
            length = words[string - 1] if has_string else 0
            at = string + length + (1 if is_arc else 2)
            if _is_record(words, weight, costs.shape[1], is_arc):
                table[0, record] = s
                table[1, record] = words[at - 1] if is_arc else FINAL
                table[4, record] = length
                for i in range(2):
                    table[2 + i, record] = words[weight - 2 + i] if is_arc else 0
                for i in range(costs.shape[1]):
                    costs[record, i] = words[weight + i]
                for i in range(length):
                    strings[item + i] = words[string + i]
                record += 1
                item += length
            left = left - 1 if is_arc else words[at - 2]
            is_arc = True


def _read_const(source: Source, header: _Header) -> ArcList:
    start = header.start
    states = header.states
    num_arcs = header.arcs

    def table(height: int, width: int) -> Ints:
        source.take(-source.position % 16 if header.is_aligned else 0)
        return np.frombuffer(source.take(4 * height * width), np.int32).reshape(height, width)

    final, first, count = table(states, 5).T[:3]
    arcs = table(num_arcs, 4)
    if (count < 0).any() or not np.array_equal(offsets_of(count), np.r_[first, num_arcs]):
        raise InputError("damaged: the states' arcs do not add up")
    if num_arcs and (arcs[:, [0, 1, 3]].min() < 0 or arcs[:, 3].max() >= states):
        raise InputError(_BAD_ARC_MESSAGE)
    state = np.arange(states, dtype=np.int32)
    finals = state[final != _INFINITY]
    none = np.zeros_like(finals)
    records = np.concatenate([arcs, np.stack([none, none, final[finals], none + FINAL], axis=1)])
    input_, output, cost, target = records.T.copy()
    source_state = np.r_[np.repeat(state, count), finals]
    costs = cost.view(np.float32)[:, None]
    return ArcList(start, states, source_state, target, input_, output, costs, np.zeros_like(target), none[:0])


def write_binary(records: ArcList, kind: ArcType) -> bytes:
    """Write the records as a vector FST."""
    columns = records.source, records.target, records.input, records.output, records.lengths, records.strings
    source, target, input_, output, lengths, strings = (read_only(np.ascontiguousarray(x, np.int32)) for x in columns)
    costs = read_only(np.ascontiguousarray(records.costs, np.float32).view(np.int32))
    words = _pack(records.num_states, kind.has_string, source, target, input_, output, costs, lengths, strings)

    names = b"".join(struct.pack("<i", len(name)) + name for name in (b"vector", kind.name))
    header = struct.pack(_HEADER, 2, 0, _EXPANDED_AND_MUTABLE, records.start, records.num_states, 0)
    return b"".join([MAGIC, names, header, words.data])


@kernel
def _pack(
    states: int,
    has_string: bool,
    source: Ints,
    target: Ints,
    input_: Ints,
    output: Ints,
    costs: Ints,
    lengths: Ints,
    strings: Ints,
) -> Ints:
    """Lay the records out by state. Of several final weights for one state, the last counts."""
    weight_size = costs.shape[1] + has_string
    final = np.full(states, -1, np.int64)
    count = np.zeros(states, np.int32)
    head = np.zeros(states + 1, np.int64)
    for record in range(len(source)):
        if target[record] == FINAL:
            final[source[record]] = record
        else:
            count[source[record]] += 1
            head[source[record] + 1] += weight_size + 3 + has_string * lengths[record]
    next_arc = np.empty(states, np.int64)
    for s in range(states):
        next_arc[s] = head[s] + weight_size + 2 + (lengths[final[s]] if has_string and final[s] >= 0 else 0)
        head[s + 1] += next_arc[s]

    words = np.zeros(head[states], np.int32)
    for s in range(states):
        for i in range(costs.shape[1]):
            words[head[s] + i] = _INFINITY
        words[next_arc[s] - 2] = count[s]
    item = 0
    for record in range(len(source)):
        s = source[record]
        length = has_string * lengths[record]
        weight = head[s]
        if target[record] != FINAL:
            weight = next_arc[s] + 2
            next_arc[s] = weight + weight_size + length + 1
            words[weight - 2] = input_[record]
            words[weight - 1] = output[record]
            words[next_arc[s] - 1] = target[record]
        if target[record] != FINAL or final[s] == record:
            for i in range(costs.shape[1]):
                words[weight + i] = costs[record, i]
            if has_string:
                words[weight + weight_size - 1] = length
            for i in range(length):
                words[weight + weight_size + i] = strings[item + i]
        item += length
    return words
