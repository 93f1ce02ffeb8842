"""Reading and adding to the few elements of a matrix that a lattice touches."""

from seqtrain.kernels.jit import inline, kernel
from seqtrain.util.arrays import Floats, Ints


@inline
def _check(matrix: Floats, pairs: Ints, values: Floats) -> None:
    if pairs.shape[1] != 2 or len(values) != len(pairs):
        raise ValueError("expected one value for each (row, column) pair")
    for i in range(len(pairs)):
        if not (0 <= pairs[i, 0] < matrix.shape[0] and 0 <= pairs[i, 1] < matrix.shape[1]):
            raise IndexError("a (row, column) pair lies outside the matrix")


@kernel
def lookup(matrix: Floats, pairs: Ints, out: Floats) -> None:
    """Set out[i] = matrix[pairs[i]], for pairs of shape [N, 2]."""
    _check(matrix, pairs, out)
    for i in range(len(pairs)):
        out[i] = matrix[pairs[i, 0], pairs[i, 1]]


@kernel
def add_elements(matrix: Floats, pairs: Ints, values: Floats, alpha: float) -> None:
    """Do matrix[pairs[i]] += alpha * values[i]. A repeated pair receives all its values."""
    _check(matrix, pairs, values)
    for i in range(len(pairs)):
        matrix[pairs[i, 0], pairs[i, 1]] += alpha * values[i]
