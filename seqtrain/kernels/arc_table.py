"""Collecting a graph's arcs inside a kernel, where their number is not known beforehand."""

from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import helper, inline
from seqtrain.kernels.scalar import Integer, Real
from seqtrain.util.arrays import Floats, Ints

ArcColumns = tuple[Ints, Ints, Ints, Ints, Floats]


class ArcTable(NamedTuple):
    source: list[np.int32]
    target: list[np.int32]
    label: list[np.int32]
    word: list[np.int32]
    score: list[np.float32]


@inline
def _no_numbers() -> list[np.int32]:
    return [np.int32(0) for _ in range(0)]


@inline
def new_table() -> ArcTable:
    return ArcTable(_no_numbers(), _no_numbers(), _no_numbers(), _no_numbers(), [np.float32(0) for _ in range(0)])


@inline
def add_arc(arcs: ArcTable, source: Integer, target: Integer, label: Integer, word: Integer, score: Real) -> None:
    _append(arcs, np.int32(source), np.int32(target), np.int32(label), np.int32(word), np.float32(score))


@helper
def _append(
    arcs: ArcTable, source: np.int32, target: np.int32, label: np.int32, word: np.int32, score: np.float32
) -> None:
    """It stands apart so that it is compiled once, and not for each caller's types."""
    arcs.source.append(source)
    arcs.target.append(target)
    arcs.label.append(label)
    arcs.word.append(word)
    arcs.score.append(score)


@inline
def columns_of(arcs: ArcTable) -> ArcColumns:
    return np.array(arcs.source), np.array(arcs.target), np.array(arcs.label), np.array(arcs.word), np.array(arcs.score)
