"""The text form of FSTs and lattices: a line for each arc or final state, with the start state first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import numbers, shown, spelled
from seqtrain.kaldi.source import Source
from seqtrain.util.arrays import offsets_of
from seqtrain.util.errors import InputError
from seqtrain.util.files import fields


class _Record(NamedTuple):
    ids: list[str]  # source, target, input, output
    costs: list[str]
    string: list[str]


def _lines(source: Source) -> Iterator[list[str]]:
    """Yield the fields of each line.

    In an archive the first line is the rest of the key's, and a blank one ends the FST.
    """
    if first := fields(source.line()):
        yield first
    while row := fields(source.line()):
        yield row


def _fst_record(row: list[str]) -> _Record:
    weighted = len(row) in (2, 5)
    return _record(row, row[:-1] if weighted else row, row[-1:] if weighted else ["0"], [])


def _lattice_record(row: list[str]) -> _Record:
    """Read a line of a compact lattice, or of a plain one, whose transition-id becomes a string of one."""
    ids, weight = (row[:-1], row[-1].split(",")) if "," in row[-1] else (row[:], ["0", "0"])
    if len(weight) > 3:
        raise InputError(f"expected graph-cost,acoustic-cost,transition-ids, found {shown(row[-1])}")
    string = weight[2].split("_") if weight[2:] and weight[2] else []
    if len(ids) == 4:
        transition_id = ids.pop(2)
        if transition_id != "0":
            string.append(transition_id)
    return _record(row, ids, weight[:2], string)


def _record(row: list[str], ids: list[str], costs: list[str], string: list[str]) -> _Record:
    if len(ids) not in (1, 3, 4) or any(each.startswith("-") for each in ids):
        raise InputError(f"neither an arc nor a final state: {shown(' '.join(row))}")
    return _Record([ids[0], str(FINAL), "0", "0"] if len(ids) == 1 else [*ids, ids[-1]][:4], costs, string)


def read_text(source: Source, lattice: bool) -> ArcList:
    records = [_lattice_record(row) if lattice else _fst_record(row) for row in _lines(source)]
    state, target, input_, output = numbers((i for each in records for i in each.ids), np.int32).reshape(-1, 4).T.copy()
    costs = numbers((cost for each in records for cost in each.costs), np.float32).reshape(-1, 1 + lattice)
    strings = numbers((i for each in records for i in each.string), np.int32)
    lengths = np.array([len(each.string) for each in records], np.int32)
    used = np.unique(np.r_[state, target[target != FINAL]])
    if len(used) and used[-1] > 4 * len(used):  # sparse numbers must not size any array
        state = np.searchsorted(used, state).astype(np.int32)
        target = np.where(target == FINAL, FINAL, np.searchsorted(used, target)).astype(np.int32)
    states = int(max(state.max(initial=-1), target.max(initial=-1))) + 1
    if len(np.unique(state[target == FINAL])) != np.count_nonzero(target == FINAL):
        raise InputError("a state has two final weights")
    arcs = ArcList(int(state[0]) if records else -1, states, state, target, input_, output, costs, lengths, strings)
    return arcs.select(np.flatnonzero((target != FINAL) | (costs != np.inf).all(axis=1)))


def write_text(arcs: ArcList, lattice: bool) -> str:
    if not (arcs.source == arcs.start).any():
        return ""  # it accepts nothing, and text could not say which state is the start
    arcs = arcs.select(np.lexsort((arcs.target == FINAL, arcs.source, arcs.source != arcs.start)))
    weights = [",".join(spelled(costs)).replace("inf", "Infinity") for costs in arcs.costs]
    first = offsets_of(arcs.lengths)
    strings = spelled(arcs.strings)
    lines = []
    for i, weight in enumerate(weights):
        labels = [arcs.output[i]] if lattice else [arcs.input[i], arcs.output[i]]
        ids = [arcs.source[i]] if arcs.target[i] == FINAL else [arcs.source[i], arcs.target[i], *labels]
        if lattice:
            weight += "," + "_".join(strings[first[i] : first[i + 1]])
        lines.append("\t".join([*map(str, ids), *([] if weight in ("0", "0,0,") else [weight])]) + "\n")
    return "".join(lines)
