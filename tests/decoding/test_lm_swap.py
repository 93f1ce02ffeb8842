"""A larger language model in the place of the graph's."""

from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.lattice_paths import best_words
from seqtrain.decoding.lm_swap import LmSwap
from seqtrain.lm.arpa import read_arpa
from tests.decoding.test_lattices import lattice_paths, random_search
from tests.graphs.test_graphs import flat_start
from tests.helpers.ngrams import PlainModel, random_sentences, write_sentences

NAMES = {1: "a", 2: "b"}


@pytest.mark.parametrize("seed", range(12))
def test_each_path_gains_the_difference_of_the_two_models(run, here, seed):
    Path("listed").write_text("a\nb\n")
    for name, order in ("old", 1 + seed % 3), ("new", 4):
        write_sentences("text", random_sentences(seed + order, ["a", "b", "c"], 80))
        run("lm", "text", name, "--order", order, "--prune", 1e-3, "--lexicon", "listed")
    graph, x, _ = random_search(seed)
    search = BeamSearch(graph, np.arange(-1, 3), SearchSettings(0.5, 1e3, 100, 0.0, 1e3))
    lattice = search.decode(x, lattice=True).lattice
    old, new = PlainModel("old"), PlainModel("new")

    def totals(lattice):
        return {(words, labels): score + 0.5 * acoustic for words, labels, score, acoustic in lattice_paths(lattice)}

    def gain(words):
        sentence = [NAMES[word] for word in words]
        return (new.sentence(sentence) - old.sentence(sentence)) * np.log(10)

    expected = {path: score + gain(path[0]) for path, score in totals(lattice).items()}
    swap = LmSwap(NAMES, read_arpa("old"), read_arpa("new"))
    assert totals(swap.apply(lattice)) == pytest.approx(expected, abs=1e-4)
    top = max(expected.values())
    narrow = swap.apply(lattice, lattice.scores(0.5), 2.0)
    assert {path for path, score in expected.items() if score > top - 2} <= totals(narrow).keys()
    assert min(totals(swap.apply(lattice, lattice.scores(0.5), 0.0)).values()) == pytest.approx(top, abs=1e-4)
    best = tuple(best_words(narrow, narrow.scores(0.5)))
    assert max(score for (words, _), score in expected.items() if words == best) == pytest.approx(top, abs=1e-4)

    def after_b_a(words):
        sentence = ["b", "a", *(NAMES[word] for word in words)]
        return (new.sentence(sentence) - old.sentence(sentence)) * np.log(10)

    continued = {path: score + after_b_a(path[0]) for path, score in totals(lattice).items()}
    chosen = tuple(word for word in lattice.word[swap.best_arcs(lattice, lattice.scores(0.5), [2, 1])] if word)
    assert max(score for (words, _), score in continued.items() if words == chosen) == pytest.approx(
        max(continued.values())
    )


def test_a_word_that_the_new_model_lacks_keeps_its_old_score(run, here):
    for name, words in ("old", ["a", "b"]), ("new", ["a"]):
        write_sentences("text", random_sentences(0, words, 80))
        run("lm", "text", name, "--order", 1, "--no-keys")
    graph, x, _ = random_search(1)
    lattice = (
        BeamSearch(graph, np.arange(-1, 3), SearchSettings(0.5, 1e3, 100, 0.0, 1e3)).decode(x, lattice=True).lattice
    )
    old, new = PlainModel("old"), PlainModel("new")
    expected = {}
    for words, _, score, _ in lattice_paths(lattice):
        known = ["a"] * words.count(1)
        expected[words] = score + (new.sentence(known) - old.sentence(known)) * np.log(10)
    swapped = LmSwap(NAMES, read_arpa("old"), read_arpa("new")).apply(lattice)
    assert any(2 in words for words in expected)
    assert {words: score for words, _, score, _ in lattice_paths(swapped)} == pytest.approx(expected, abs=1e-4)


def test_decode_with_another_model_is_decode_and_rescore(run, fails, corpus):
    flat_start(run, ("chain", "monophone"))
    words = sorted(PlainModel("lm.arpa").words)[1:]
    write_sentences("biased", [[words[0]] * 3] * 500 + [words])
    run("lm", "biased", "large.arpa")
    decode = "decode", "exp", "data", "--graph", "graph", "--acoustic-scale", 0.1, "--lattice-beam", 6
    run(*decode, "small", "--lattices")
    lms = "--old-lm", "lm.arpa", "--lm", "large.arpa"
    run("rescore", "ark:small/lat.gz", "expected", "--words", "graph/words.txt", "--acoustic-scale", 0.1, *lms)
    expected = Path("expected/text").read_text()
    assert expected != Path("small/text").read_text()

    run(*decode, "large", "--lm", "large.arpa", "--lattices")
    run("rescore", "ark:large/lat.gz", "again", "--words", "graph/words.txt", "--acoustic-scale", 0.1)
    Path("graph/lm.ngrams").unlink()
    fails(*decode, "older", "--lm", "large.arpa", saying="--old-lm")
    run(*decode, "older", *lms)
    assert [Path(name, "text").read_text() for name in ("large", "again", "older")] == [expected] * 3
    assert not Path("older/lat.gz").exists()
    fails("decode", "exp", "data", "out", "--lm", "large.arpa", saying="does not spell words, so it needs --graph")
    fails(*decode[:5], "out", "--blank-margin", 5, saying="needs a CTC model")
