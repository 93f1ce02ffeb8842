"""The text form of FSTs and lattices: a line for each arc or final state, with the start state first."""

import logging
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import numbers, shown, spelled
from seqtrain.kaldi.source import Source
from seqtrain.util.arrays import Ints, offsets_of
from seqtrain.util.errors import InputError, examples
from seqtrain.util.files import fields

log = logging.getLogger(__name__)


class _Record(NamedTuple):
    ids: list[str]  # source, target, input, output
    costs: list[str]
    string: list[str]


def _rows_of_entry(source: Source) -> tuple[list[list[str]], bool]:
    """Read an archive's entry, and say whether a blank line ended it. Its first line is the rest of the key's."""
    first = fields(source.line())
    rows = [first] if first else []
    while source.peek(1):
        if not (row := fields(source.line())):
            return rows, True
        rows.append(row)
    return rows, False


def _fst_record(row: list[str]) -> _Record:
    weighted = len(row) in (2, 5)
    return _record(row, row[:-1] if weighted else row, row[-1:] if weighted else ["0"], [])


def _lattice_record(row: list[str]) -> _Record:
    """Read a line of a compact lattice, or of a plain one, whose transition-id becomes a string of one."""
    if row[1:] == ["Infinity"]:
        return _record(row, row[:1], ["inf", "inf"], [])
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


def read_text(source: Source, lattice: bool, is_bare: bool = False) -> ArcList:
    """Read an archive's entry, or with `is_bare` a whole file, in which blank lines mean nothing."""
    if is_bare:
        rows = [row for _, line in source.lines() if (row := fields(line))]
        has_end_mark = False
    else:
        rows, has_end_mark = _rows_of_entry(source)
    records = list(map(_lattice_record if lattice else _fst_record, rows))
    state, target, input_, output = numbers((i for each in records for i in each.ids), np.int32).reshape(-1, 4).T.copy()
    costs = numbers((cost for each in records for cost in each.costs), np.float32).reshape(-1, 1 + lattice)
    strings = numbers((i for each in records for i in each.string), np.int32)
    lengths = np.array([len(each.string) for each in records], np.int32)
    if not has_end_mark:
        _check_whole(state, target, is_bare)
    used = np.unique(np.r_[state, target[target != FINAL]])
    if len(used) and used[-1] > 4 * len(used):  # sparse numbers must not size any array
        state = np.searchsorted(used, state).astype(np.int32)
        target = np.where(target == FINAL, FINAL, np.searchsorted(used, target)).astype(np.int32)
    states = int(max(state.max(initial=-1), target.max(initial=-1))) + 1
    if len(np.unique(state[target == FINAL])) != np.count_nonzero(target == FINAL):
        raise InputError("a state has two final weights")
    arcs = ArcList(int(state[0]) if records else -1, states, state, target, input_, output, costs, lengths, strings)
    return arcs.select(np.flatnonzero((target != FINAL) | (costs != np.inf).all(axis=1)))


def _check_whole(source: Ints, target: Ints, is_bare: bool) -> None:
    """Refuse text that has lost its end.

    Programs print a line for every state, in order, so the last ones go missing.
    """
    if len(source) == 0 or ((target == FINAL).all() and not is_bare):
        raise InputError("cut short: it has no arcs")
    has_final = (target == FINAL).any()
    if not (has_final or is_bare):  # a denominator graph needs none
        raise InputError("cut short: it has no final state")
    later = source[source != source[0]]  # the start state comes first, whatever its number is
    is_in_order = (np.diff(later[:-1]) >= 0).all()  # the last line may have lost some digits
    if has_final and not is_in_order:
        return
    missing = np.setdiff1d(target[target > later.max(initial=-1)], source)
    if len(missing) == 0:
        return
    finding = f"arcs lead to states that have no line ({examples(missing)})"
    if is_bare and has_final and len(missing) == 1:
        log.warning("%s: the FST is cut short, or has a dead end", finding)
    else:
        raise InputError(
            f"cut short: {finding}. If they are dead ends, give each a line such as `{missing[0]} Infinity`"
        )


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
    never = "Infinity,Infinity," if lattice else "Infinity"
    dead_ends = np.setdiff1d(arcs.target[arcs.target != FINAL], arcs.source)  # named, or the text would look cut short
    return "".join(lines) + "".join(f"{state}\t{never}\n" for state in dead_ends.tolist())
