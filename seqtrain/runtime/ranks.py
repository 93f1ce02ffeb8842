"""The processes of an MPI job, or one process alone. Only raw arrays and JSON cross the wire, never a pickle."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from seqtrain.runtime.launcher import launched_ranks
from seqtrain.util.arrays import checksum, offsets_of
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

T = TypeVar("T")

_LARGEST_MESSAGE = 1 << 27  # elements; MPI counts in 32 bits


class Ranks:
    """Every rank must make the same calls of `gather`, `sum` and `copy_first`, in the same order."""

    def __init__(self, world: Any = None) -> None:
        self._world = world
        self.index: int = world.rank if world else 0
        self.count: int = world.size if world else 1

    @classmethod
    def of_this_job(cls) -> "Ranks":
        if (expected := launched_ranks()) == 1:
            return cls()
        ranks = cls(from_extra("mpi", "mpi4py.MPI").COMM_WORLD)
        if ranks.count != expected:
            raise InputError(
                f"{expected} processes were launched, but MPI sees {ranks.count}: mpi4py's MPI library does not match "
                "the launcher. With srun, try --mpi=pmi2 or --mpi=pmix. For separate runs, set SEQTRAIN_NO_MPI=1"
            )
        return ranks

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.index :: self.count]

    def gather(self, value: T, kind: Any) -> list[T]:
        """Each rank's value, on every rank. `kind` is their type."""
        if self._world is None:
            return [value]
        return [msgspec.json.decode(each.tobytes(), type=kind) for each in self.gather_arrays(_as_json(value))]

    def check_same(self, what: str, value: object) -> None:
        if len(set(self.gather(checksum(value), int))) > 1:
            raise InputError(f"the ranks differ in {what}")

    def gather_arrays(self, array: np.ndarray) -> list[np.ndarray]:
        """They may differ in their first dimension."""
        if self._world is None:
            return [array]
        lengths = np.empty(self.count, np.int64)
        self._world.Allgather(np.array([len(array)]), lengths)
        whole = np.empty((lengths.sum(), *array.shape[1:]), array.dtype)
        self._world.Allgatherv(np.ascontiguousarray(array), (whole, lengths * np.prod(array.shape[1:], dtype=int)))
        return np.split(whole, offsets_of(lengths)[1:-1])

    def sum(self, array: np.ndarray) -> None:
        """In place."""
        for piece in self._pieces(array):
            self._world.Allreduce(from_extra("mpi", "mpi4py.MPI").IN_PLACE, piece)

    def copy_first(self, array: np.ndarray) -> None:
        """In place, from the first rank to the others."""
        for piece in self._pieces(array):
            self._world.Bcast(piece)

    def _pieces(self, array: np.ndarray) -> list[np.ndarray]:
        flat = array.reshape(-1, copy=False)
        return [flat[i : i + _LARGEST_MESSAGE] for i in range(0, flat.size, _LARGEST_MESSAGE) if self._world]


def _as_json(value: object) -> np.ndarray:
    return np.frombuffer(msgspec.json.encode(value), np.uint8)
