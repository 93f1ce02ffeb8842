"""Estimating n-gram models."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from seqtrain.lm.arpa import arpa_text, read_arpa
from seqtrain.lm.ngram import estimate


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_an_estimated_model_sums_to_one_after_any_history(run, here, order):
    rng = np.random.default_rng(order)
    Path("text").write_text("".join(f"u{i} {' '.join(rng.choice(list('abc'), rng.integers(5)))}\n" for i in range(30)))
    Path("lexicon").write_text("z Z\n")
    run("lm", "text", "lm.gz", "--order", order, "--lexicon", "lexicon")
    model = read_arpa("lm.gz")
    for words in itertools.product("abz", repeat=3):
        history = model.start
        for word in words:
            assert sum(np.exp(model.step(history, each)[0]) for each in [*"abcz", "</s>"]) == pytest.approx(1, abs=1e-5)
            history = model.step(history, word)[1]


def test_kneser_ney_on_a_worked_example():
    """Of the five kinds of bigram, three occur once and two twice, and two end in b."""
    model = estimate([["a", "b"], ["b"], ["a"]], 2)
    discount = 3 / (3 + 2 * 2)
    unigram = (2 - 0.2) / 5 + 3 * 0.2 / 5 / 3
    assert np.exp(model.step(("a",), "b")[0]) == pytest.approx((1 - discount) / 2 + discount * unigram)


def test_an_arpa_file_is_read_as_a_stream(here, monkeypatch):
    model = estimate([[f"w{i}", f"w{i % 7}"] for i in range(100)], 2)
    Path("lm.arpa").write_bytes(arpa_text(model).replace("\n", "\r\n").encode())
    monkeypatch.setattr("seqtrain.kaldi.source.MAX_OBJECT_BYTES", 200)
    monkeypatch.setattr("seqtrain.kaldi.source._TEXT_BLOCK", 37)
    assert read_arpa("lm.arpa").probabilities == pytest.approx(model.probabilities, abs=1e-5)
