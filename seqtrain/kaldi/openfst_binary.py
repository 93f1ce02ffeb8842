"""OpenFst's binary `vector` and `const` containers, with Kaldi's three kinds of arc.

After the header, a vector FST is 32-bit words. Each state has a weight, a 64-bit count of arcs, and its arcs as
(input, output, weight, target). A weight is one or two costs, and in a compact lattice also a counted string.
"""

import struct
from typing import NamedTuple

import numpy as np

from seqtrain.arrays import Ints, offsets_of, ranges
from seqtrain.errors import InputError
from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import shown
from seqtrain.kaldi.source import MAX_WORD_BYTES, Source
from seqtrain.kernels.jit import kernel

MAGIC = struct.pack("<i", 2125659606)


class ArcType(NamedTuple):
    name: bytes
    num_costs: int
    has_string: bool


STANDARD = ArcType(b"standard", 1, False)
PLAIN_LATTICE = ArcType(b"lattice4", 2, False)
COMPACT_LATTICE = ArcType(b"compactlattice44", 2, True)

_HEADER = "<iiQqqq"  # version, flags, properties, start, states, arcs
_INPUT_SYMBOLS, _OUTPUT_SYMBOLS, _ALIGNED = 1, 2, 4
_EXPANDED_AND_MUTABLE = 3
_NEEDS_MORE, _DAMAGED = -1, -2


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


def read_binary(source: Source, *accepted: ArcType) -> tuple[ArcList, ArcType]:
    if not source.accept(MAGIC):
        raise InputError(f"not an FST or a lattice: it starts with {shown(source.peek(4))}")
    container, name = _string(source), _string(source)
    kind = next((each for each in accepted if each.name == name), None)
    if kind is None:
        raise InputError(
            f"expected arcs of type {' or '.join(shown(each.name) for each in accepted)}, found {shown(name)}"
        )
    version, flags, _, start, states, arcs = source.unpack(_HEADER)
    for _ in range(bool(flags & _INPUT_SYMBOLS) + bool(flags & _OUTPUT_SYMBOLS)):
        _skip_symbols(source)
    source.expect_room(12 * states)
    if container == b"vector":
        records = _read_vector(source, start, states, kind)
    elif container == b"const" and kind == STANDARD:
        records = _read_const(source, start, states, arcs, aligned=version == 1 or bool(flags & _ALIGNED))
    else:
        raise InputError(f"the FST type {shown(container)} is not supported; convert it to vector or const")
    if not -1 <= start < states:
        raise InputError(f"damaged: the start state is {start}, of {states} states")
    return records.select(np.flatnonzero((records.target != FINAL) | (records.costs != np.inf).all(axis=1))), kind


def _check_arcs(target: Ints, labels: Ints, states: int) -> None:
    if len(target) and (target.min() < 0 or target.max() >= states or labels.min() < 0):
        raise InputError("damaged: an arc has a negative label, or leads to a state that does not exist")


def _read_vector(source: Source, start: int, states: int, kind: ArcType) -> ArcList:
    window = max(1 << 15, 64 * states)
    while True:  # the length is not stored, so look further ahead until the last state fits
        data = source.peek(window)
        words = np.frombuffer(data, np.int32, len(data) // 4)
        end, state, weight = _find_weights(words, states, kind.num_costs, kind.has_string)
        if end >= 0:
            break
        if end == _DAMAGED or len(data) < window:
            raise InputError("damaged or cut short")
        source.expect_room(window)
        window *= 4
    source.take(4 * end)

    is_arc = np.zeros(len(state), bool)
    is_arc[1:] = state[1:] == state[:-1]
    string = weight + kind.num_costs + kind.has_string
    lengths = words[string - 1] if kind.has_string else np.zeros_like(state)
    target, labels = words[string + lengths], words[[weight - 2, weight - 1]] * is_arc
    _check_arcs(target[is_arc], labels, states)
    costs = words[weight[:, None] + np.arange(kind.num_costs)].view(np.float32)
    target = np.where(is_arc, target, FINAL)
    return ArcList(start, states, state, target, labels[0], labels[1], costs, lengths, words[ranges(string, lengths)])


@kernel
def _find_weights(words: Ints, states: int, num_costs: int, has_string: bool) -> tuple[int, Ints, Ints]:
    """Where the FST ends, and for each weight its state and position. A state's first weight is its final one."""
    state, weight = np.empty(len(words) // 3 + 1, np.int32), np.empty(len(words) // 3 + 1, np.int64)
    at = found = 0
    for s in range(states):
        left, is_arc = 1, False
        while left:
            at += 2 * is_arc
            state[found], weight[found] = s, at
            at += num_costs + has_string
            if has_string and at <= len(words):
                if words[at - 1] < 0:
                    return _DAMAGED, state, weight
                at += words[at - 1]
            at += 1 if is_arc else 2
            if at > len(words):
                return _NEEDS_MORE, state, weight
            if not is_arc and (words[at - 2] < 0 or words[at - 1] != 0):
                return _DAMAGED, state, weight
            left, is_arc, found = left - 1 if is_arc else words[at - 2], True, found + 1
    return at, state[:found], weight[:found]


def _read_const(source: Source, start: int, states: int, num_arcs: int, aligned: bool) -> ArcList:
    def table(height: int, width: int) -> Ints:
        source.take(-source.position % 16 if aligned else 0)
        return np.frombuffer(source.take(4 * height * width), np.int32).reshape(height, width)

    final, first, count = table(states, 5).T[:3]
    arcs = table(num_arcs, 4)
    if (count < 0).any() or not np.array_equal(offsets_of(count), np.r_[first, num_arcs]):
        raise InputError("damaged: the states' arcs do not add up")
    _check_arcs(arcs[:, 3], arcs[:, :2], states)
    state, none = np.arange(states, dtype=np.int32), np.zeros(states, np.int32)
    records = np.concatenate([arcs, np.stack([none, none, final, none + FINAL], axis=1)])
    input_, output, cost, target = records.T.copy()
    source_state, costs = np.r_[np.repeat(state, count), state], cost.view(np.float32)[:, None]
    return ArcList(start, states, source_state, target, input_, output, costs, np.zeros_like(target), none[:0])


def write_binary(records: ArcList, kind: ArcType) -> bytes:
    """As a vector FST."""
    states, is_arc, source = records.num_states, records.target != FINAL, records.source
    weight_size = kind.num_costs + kind.has_string
    # Slots, in the order of the file: each state's head (final weight and arc count), then its arcs.
    arcs = np.flatnonzero(is_arc)[np.argsort(source[is_arc], kind="stable")]
    count = np.bincount(source[arcs], minlength=states)
    head = offsets_of(count + 1)[:-1]
    slot = head[source]
    slot[arcs] = ranges(head + 1, count)
    sizes = np.full(states + len(arcs), weight_size + 2)
    sizes[slot] += is_arc + records.lengths
    edges = offsets_of(sizes)

    words, cost_places = np.zeros(edges[-1], np.int32), np.arange(kind.num_costs)
    words.view(np.float32)[edges[head, None] + cost_places] = np.inf
    words[edges[head + 1] - 2] = count
    weight = edges[slot] + 2 * is_arc
    words.view(np.float32)[weight[:, None] + cost_places] = records.costs
    if kind.has_string:
        words[weight + kind.num_costs] = records.lengths
        words[ranges(weight + weight_size, records.lengths)] = records.strings
    words[weight[arcs] - 2], words[weight[arcs] - 1] = records.input[arcs], records.output[arcs]
    words[edges[slot[arcs] + 1] - 1] = records.target[arcs]

    names = b"".join(struct.pack("<i", len(name)) + name for name in (b"vector", kind.name))
    header = struct.pack(_HEADER, 2, 0, _EXPANDED_AND_MUTABLE, records.start, states, 0)
    return MAGIC + names + header + words.tobytes()
