"""Kaldi's lattices. Plain ones become compact as they are read, as in Kaldi."""

from dataclasses import replace
from functools import partial

import numpy as np

from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.fsts import is_binary
from seqtrain.kaldi.openfst_binary import COMPACT_LATTICE, PLAIN_LATTICE, pass_over_binary, read_binary, write_binary
from seqtrain.kaldi.openfst_text import read_text, write_text
from seqtrain.kaldi.source import Source
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Flags, Ints, offsets_of
from seqtrain.util.errors import Skip

_KINDS = COMPACT_LATTICE, PLAIN_LATTICE


def _read(source: Source, is_bare: bool = False) -> ArcList:
    if is_binary(source):
        arcs, kind = read_binary(source, *_KINDS)
        if kind == PLAIN_LATTICE:
            emits = arcs.input != 0
            arcs = replace(arcs, input=arcs.output, lengths=emits.astype(np.int32), strings=arcs.input[emits])
    else:
        arcs = read_text(source, lattice=True, is_bare=is_bare)
    return _join_chains(arcs) if arcs.lengths.max(initial=0) == 1 else arcs


LATTICE: Codec[ArcList] = Codec(
    "lattice",
    _read,
    partial(write_binary, kind=COMPACT_LATTICE),
    partial(write_text, lattice=True),
    is_fst=True,
    pass_over=lambda source: pass_over_binary(source, *_KINDS) if is_binary(source) else _read(source),
    read_bare=partial(_read, is_bare=True),
)


def _join_chains(arcs: ArcList) -> ArcList:
    """Remove each state that has one way in and one way out, where the way out starts no word."""
    is_arc = arcs.target != FINAL
    states = arcs.num_states
    way_out = np.zeros(states, np.int64)
    way_out[arcs.source] = np.arange(len(is_arc))
    ways_in = np.bincount(arcs.target[is_arc], minlength=states)
    ways_out = np.bincount(arcs.source, minlength=states)
    inner = (ways_in == 1) & (ways_out == 1) & is_arc[way_out] & (arcs.output[way_out] == 0)
    if arcs.start >= 0:
        inner[arcs.start] = False

    chained = arcs.select(_follow_chains(arcs.source, arcs.target, inner, way_out))
    heads = np.flatnonzero(~inner[chained.source])
    if len(heads) == 0:
        return arcs
    renumbered = np.cumsum(~inner, dtype=np.int32) - 1
    target = chained.target[np.r_[heads[1:], len(chained.target)] - 1]
    with np.errstate(all="ignore"):  # costs that are not finite are reported when the lattice is used
        costs = np.add.reduceat(chained.costs, heads)
    return ArcList(
        start=int(renumbered[arcs.start]) if arcs.start >= 0 else -1,
        num_states=int(renumbered[-1]) + 1,
        source=renumbered[chained.source[heads]],
        target=np.where(target == FINAL, FINAL, renumbered[target]),
        input=chained.input[heads],
        output=chained.output[heads],
        costs=costs,
        lengths=np.add.reduceat(chained.lengths, heads, dtype=np.int32),
        strings=chained.strings,
    )


@kernel
def _follow_chains(source: Ints, target: Ints, inner: Flags, way_out: Ints) -> Ints:
    """Order the records so that each chain's stand together."""
    order = np.empty(len(source), np.int64)
    found = 0
    for head in range(len(source)):
        if not inner[source[head]]:
            order[found] = head
            found += 1
            while target[order[found - 1]] != FINAL and inner[target[order[found - 1]]]:
                order[found] = way_out[target[order[found - 1]]]
                found += 1
    return order[:found]


def to_lattice(arcs: ArcList) -> Lattice | Skip:
    """Sort and time a stored lattice. Final weights, which may hold frames too, become arcs into one new last state."""
    if arcs.start < 0:
        return Skip("empty lattice", "it has no states")
    target = np.where(arcs.target == FINAL, arcs.num_states, arcs.target)
    first_label = offsets_of(arcs.lengths)
    return build_lattice(
        arcs.start, arcs.num_states, arcs.source, target, arcs.output, -arcs.costs, first_label, arcs.strings
    )


def from_lattice(lattice: Lattice) -> ArcList:
    """Make a lattice ready to store.

    A state's one wordless arc into the last state becomes its final weight, as in Kaldi's own lattices.
    """
    last = lattice.num_states - 1
    closing = (lattice.target == last) & (lattice.word == 0)
    closing &= np.bincount(lattice.source[closing], minlength=last)[lattice.source] == 1
    extra = np.zeros(int(((lattice.target == last) & ~closing).any()), np.int32)  # a record that makes `last` final
    costs = np.zeros((len(closing) + len(extra), 2), np.float32)
    costs[: len(closing)] -= np.column_stack([lattice.graph_score, lattice.acoustic_score])
    source = np.r_[lattice.source, extra + last]
    target = np.r_[np.where(closing, FINAL, lattice.target), extra + FINAL]
    word = np.r_[lattice.word, extra]
    lengths = np.r_[np.diff(lattice.first_label), extra]
    return ArcList(0, last + len(extra), source, target, word, word, costs, lengths, lattice.label)
