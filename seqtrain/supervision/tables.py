"""Tables of supervision by key, on disk or in memory."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.lattice import Lattice
from seqtrain.kaldi.arc_list import ArcList
from seqtrain.kaldi.fsts import from_graph
from seqtrain.kaldi.lattices import from_lattice
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError, located

T = TypeVar("T", covariant=True)


class KeyedTable(Protocol[T]):
    """What `kaldi.tables.Table` and `MemoryTable` have in common."""

    @property
    def name(self) -> str: ...

    def keys(self) -> Collection[str]: ...

    def get(self, key: str) -> T | None: ...


@dataclass(frozen=True)
class MemoryTable(Generic[T]):
    """A view of a mapping, whose values are checked and converted as they are read."""

    name: str
    values: Mapping[str, object]
    convert: Callable[[object], T]

    def keys(self) -> Collection[str]:
        return self.values.keys()

    def get(self, key: str) -> T | None:
        if key not in self.values:
            return None
        with located(self.name, key):
            return self.convert(self.values[key])


def as_ids(value: object) -> Ints:
    ids = np.asarray(value)
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise InputError(f"expected a sequence of integers, got {ids.dtype} {ids.shape}")
    return ids.astype(np.int64)


def as_arcs(value: object) -> ArcList:
    if isinstance(value, Graph):
        return from_graph(value)
    if isinstance(value, Lattice):
        return from_lattice(value)
    raise InputError(f"expected a graph or a lattice, got {type(value).__name__}")
