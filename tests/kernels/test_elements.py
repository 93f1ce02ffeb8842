"""Sparse access to matrices."""

import numpy as np
import pytest

from seqtrain.kernels.elements import add_elements, lookup


def test_lookup_and_add_elements_with_repeated_pairs():
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    pairs = np.array([[1, 2], [0, 1], [1, 2]], np.int32)
    out = np.empty(3)
    lookup(matrix, pairs, out)
    assert out.tolist() == [5, 1, 5]
    add_elements(matrix, pairs, out, -2.0)
    assert matrix.tolist() == [[0, -1, 2], [3, 4, -15]]


@pytest.mark.parametrize("pair", [(2, 0), (0, 3), (-1, 0)])
def test_a_pair_outside_the_matrix_changes_nothing(pair):
    matrix = np.zeros((2, 3), np.float32)
    with pytest.raises(IndexError):
        add_elements(matrix, np.array([(0, 0), pair], np.int32), np.ones(2), 1.0)
    assert not matrix.any()
