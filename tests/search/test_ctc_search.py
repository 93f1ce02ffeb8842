"""Words, times and posteriors with no graph."""

from itertools import groupby, product

import numpy as np
import pytest

from seqtrain.graphs.units import Units
from seqtrain.search.ctc_search import CtcSearch, PrefixSearch
from seqtrain.search.options import SearchOptions
from seqtrain.supervision.outputs import Outputs

CHARS = Units("char", [" ", "a", "b"])


def ctc_outputs(units):
    return Outputs(len(units.symbols) + 1, has_blank=True, units=units)


def greedy_words(units, scores):
    return list(CtcSearch(ctc_outputs(units), SearchOptions()).timed([scores]))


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


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("kind", "size"), [(CtcSearch, None), (PrefixSearch, 4)])
def test_pieces_of_any_size_give_the_words_of_the_whole(kind, size, seed):
    rng = np.random.default_rng(seed)
    scores = np.log(rng.dirichlet([1.0, 0.3, 0.3, 0.3], 2600) + 1e-9).astype(np.float32)
    search = kind(ctc_outputs(CHARS), SearchOptions(beam_size=size))
    timed = list(search.timed(np.split(scores, np.sort(rng.integers(0, len(scores), 7)))))
    assert [each.word for each in timed] == search.best(scores).words
    assert [each[:3] for each in timed] == [each[:3] for each in search.timed([scores])]
    plain = "".join(" ab"[label - 1] for label, _ in groupby(scores.argmax(axis=1)) if label).split()
    assert (search.best(scores).words == plain) == (size is None)
