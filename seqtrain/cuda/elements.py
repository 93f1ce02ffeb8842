"""Reading and adding to the few elements of a matrix that lattices touch."""

import numpy as np
from torch import Tensor

from seqtrain.cuda.launch import cuda, kernel
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints

_A_BLOCK = 1024  # elements


class Elements:
    """A list of (row, column) pairs, checked once and kept on the device, for matrices like the one given."""

    def __init__(self, pairs: Ints, like: Tensor) -> None:
        if pairs.shape[1:] != (2,) or not ((pairs >= 0) & (pairs < tuple(like.shape))).all():
            raise IndexError("a (row, column) pair lies outside the matrix")
        self._pairs = beside(like, pairs, np.int32)
        self._shape = like.shape
        self._blocks = (-(-len(pairs) // _A_BLOCK),)

    def lookup(self, matrix: Tensor) -> Tensor:
        out = matrix.new_empty(len(self._pairs))
        self._check(matrix, out)
        _lookup.launch(self._blocks, matrix, self._pairs, out)
        return out

    def add(self, matrix: Tensor, values: Tensor, alpha: float) -> None:
        """Add `alpha * values` to the elements. A repeated pair receives all its values."""
        self._check(matrix, values)
        _add_elements.launch(self._blocks, matrix, self._pairs, values, alpha)

    def _check(self, matrix: Tensor, values: Tensor) -> None:
        if matrix.shape != self._shape or len(values) != len(self._pairs):
            raise ValueError("expected a matrix of the same shape, and one value for each pair")


@kernel("float32[2] int32[2] float32[1]", threads=256)
def _lookup(matrix: Floats, pairs: Ints, out: Floats) -> None:
    for i in range(cuda.grid(1), len(pairs), cuda.gridsize(1)):
        out[i] = matrix[pairs[i, 0], pairs[i, 1]]


@kernel("float32[2] int32[2] float32[1] float32", threads=256)
def _add_elements(matrix: Floats, pairs: Ints, values: Floats, alpha: float) -> None:
    for i in range(cuda.grid(1), len(pairs), cuda.gridsize(1)):
        cuda.atomic.add(matrix, (pairs[i, 0], pairs[i, 1]), alpha * values[i])
