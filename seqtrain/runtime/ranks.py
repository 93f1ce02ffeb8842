"""The processes of an MPI job, or one process alone. Only raw arrays and JSON cross the wire, never a pickle."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import msgspec
import numpy as np

from seqtrain.util.arrays import offsets_of
from seqtrain.util.checksums import checksum
from seqtrain.util.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")

_LARGEST_MESSAGE = 1 << 27  # elements; MPI counts in 32 bits


class Ranks:
    """Every rank must make the same calls of `gather`, `sum` and `copy_first`, in the same order."""

    def __init__(self, world: "Intracomm | None" = None) -> None:
        self._world = world
        self.index: int = world.rank if world else 0
        self.count: int = world.size if world else 1

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Deal the items out in turn, and keep this rank's."""
        return items[self.index :: self.count]

    def gather(self, value: T, kind: type[T] | object) -> list[T]:
        """Give each rank's value to every rank. `kind` is their type."""
        if self.count == 1:
            return [value]
        encoded = np.frombuffer(msgspec.json.encode(value), np.uint8)
        return [msgspec.json.decode(each.tobytes(), type=kind) for each in self.gather_arrays(encoded)]

    def wait_for_all(self) -> None:
        if self._world is not None:
            self._world.Barrier()

    def check_same(self, what: str, value: object) -> None:
        if len(set(self.gather(checksum(value), int))) > 1:
            raise InputError(f"the ranks differ in {what}")

    def gather_arrays(self, array: np.ndarray) -> list[np.ndarray]:
        """Give each rank's array to every rank. They may differ in their first dimension."""
        if self._world is None:
            return [array]
        lengths = np.empty(self.count, np.int64)
        self._world.Allgather(np.array([len(array)]), lengths)
        whole = np.empty((lengths.sum(), *array.shape[1:]), array.dtype)
        sizes = lengths * math.prod(array.shape[1:])
        self._world.Allgatherv(np.ascontiguousarray(array), (whole, sizes.tolist()))
        return np.split(whole, offsets_of(lengths)[1:-1])

    def sum(self, array: np.ndarray) -> None:
        """Replace each rank's array by the sum of all."""
        if self._world is not None:
            from mpi4py.MPI import IN_PLACE

            for piece in _pieces(array):
                self._world.Allreduce(IN_PLACE, piece)

    def copy_first(self, array: np.ndarray) -> None:
        """Replace each rank's array by the first rank's."""
        if self._world is not None:
            for piece in _pieces(array):
                self._world.Bcast(piece)


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    flat = array.reshape(-1, copy=False)
    return [flat[start : start + _LARGEST_MESSAGE] for start in range(0, flat.size, _LARGEST_MESSAGE)]
