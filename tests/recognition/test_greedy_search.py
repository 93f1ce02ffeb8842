"""Words, times and posteriors with no graph."""

from itertools import groupby, product

import numpy as np
import pytest

from seqtrain.graphs.units import Units
from seqtrain.recognition.greedy_search import greedy_words

CHARS = Units("char", [" ", "a", "b"])


def test_spaces_part_the_words_and_belong_to_none():
    best = [1, 0, 2, 2, 0, 2, 3, 1, 0, 1, 0, 3, 0]
    found = greedy_words(CHARS, np.log(np.eye(4, dtype=np.float32)[best] + 1e-9))
    assert [each[:3] for each in found] == [("aab", 2, 7), ("b", 11, 12)]
    assert [each.confidence for each in found] == pytest.approx([1, 1])


@pytest.mark.parametrize("seed", range(5))
def test_the_confidence_of_a_lone_word_is_the_sum_over_its_alignments(seed):
    probabilities = np.random.default_rng(seed).dirichlet([1, 1, 1], 6)
    (found,) = greedy_words(Units("char", ["a", "b"]), np.log(probabilities, dtype=np.float32))
    paths = product(range(3), repeat=6)
    own = [path for path in paths if "".join(["", "a", "b"][label] for label, _ in groupby(path)) == found.word]
    assert found.confidence == pytest.approx(probabilities[range(6), own].prod(axis=1).sum(), rel=1e-5)
