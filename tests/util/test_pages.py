"""Letting go of pages must never lose a value."""

import numpy as np
import pytest

from seqtrain.util.pages import MappedFiles


@pytest.mark.parametrize("kind", ["mapped", "changed", "in memory"])
def test_released_values_stay(tmp_path, kind):
    expected = np.arange(100_000.0)
    np.save(tmp_path / "values.npy", expected)
    values = np.load(tmp_path / "values.npy", mmap_mode=None if kind == "in memory" else "c")
    if kind == "changed":
        values[5000] = expected[5000] = -1
    MappedFiles().release(values)
    assert np.array_equal(values, expected)
