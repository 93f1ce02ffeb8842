"""A model knows its phones by name, and can spell words that the lexicon lacks."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_model import phone_model
from seqtrain.graphs.spelling import Speller
from tests.graphs.test_graphs import flat_start
from tests.helpers.runs import table


def decoded(run, lexicon, *lang_options):
    Path("new.txt").write_text(lexicon)
    name = f"new{len(list(Path().iterdir()))}"
    run("lang", "new.txt", name, *lang_options)
    run("graph", name, name, "--lm", "lm.arpa")
    return name, ("decode", "exp", "data", "out", "--graph", name, "--acoustic-scale", 2)


@pytest.mark.parametrize("kind", [("chain", "monophone"), ("chain", "biphone"), ("hmm", "monophone")])
def test_phones_are_matched_by_name(run, fails, corpus, kind):
    flat_start(run, kind)
    shape = "--topology", kind[0], "--context", kind[1]
    expected = {key: words for key, words in table("data/text").items() if "a" not in words}
    for options in shape, ("--model", "exp"):
        _, command = decoded(run, "b B\nc C\nd D\n", *options, "--silence-probability", 0.1)
        run(*command)
        assert {key: table("out/text")[key] for key in expected} == expected

    renamed, command = decoded(run, "a ZA\nb B\nc C\nd D\n", *shape)
    fails(*command, saying="phones that the model lacks: ZA")
    transitions = "--transition-model", f"{renamed}/trans.mdl"
    fails(*command, *transitions, saying="phones that the model lacks: ZA")
    graphs = "--den-graph", "graph/den.fst", "--num-graphs", "ark:graph/num.fsts", *transitions
    fails("train", "data", "more", "--init", "exp", "--criterion", "lfmmi", *graphs, saying="model lacks: ZA")
    assert "1 words cannot be spelled" in run("lang", "new.txt", "kept", "--model", "exp").err
    fails("lang", "new.txt", "other", "--model", "exp", "--topology", "ctc", saying=f"the model has {kind[0]}")


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_the_phone_model_allows_every_sequence_and_sums_to_one(order):
    lexicon = {"ab": [("A", "B")], "b": [("B",)], "unseen": [("C",)]}
    lang = Lang(1, "chain", "monophone", ("SIL", "A", "B", "C"), "SIL", 0.5, None, lexicon)
    graph = phone_model(lang, [["ab", "b"], ["ab"], ["b", "ab"]], order, 5)
    leaving = np.bincount(graph.source, np.exp(graph.score), graph.num_states) + np.exp(graph.final)
    np.testing.assert_allclose(leaving, 1)

    def probability(phones):
        here = np.arange(graph.num_states) == graph.start
        for phone in phones:
            flow = here[graph.source] * np.exp(graph.score) * (graph.label == phone)
            here = np.bincount(graph.target, flow, graph.num_states)
        return here @ np.exp(graph.final)

    assert all(probability(phones) > 0 for phones in itertools.product(range(1, 5), repeat=4))
    assert probability([2, 3]) > (5 if order > 1 else 1) * probability([4, 2])


@pytest.mark.parametrize("order", [2, 4])
def test_any_transcript_has_a_numerator(run, corpus, order):
    Path("few").mkdir()
    Path("few/text").write_text("other a a\n")
    run("lang", "lexicon.txt", "lang")
    run("graph", "lang", "graph", "--data", "few", "--data", "data", "--phone-lm-order", order)
    graphs = "--den-graph", "graph/den.fst", "--num-graphs", "ark:graph/num.fsts"
    report = run("validate", "data", *graphs, "--transition-model", "graph/trans.mdl", "--json")
    assert json.loads(report.out)["usable"] == 24


@pytest.mark.parametrize(
    ("lexicon", "expected"),
    [
        ({"ab": "a b", "bab": "ba b"}, "a ba b"),
        ({"ab": "\u2581a b", "bab": "\u2581 ba b"}, "\u2581a ba b"),
        ({"ab": "a@@ b", "bab": "ba@@ b"}, "a@@ ba@@ b"),
        ({"ab": "a ##b", "bba": "b ##ba"}, "a ##ba ##b"),
        ({"ab": "AE B", "bab": "B AE B"}, None),
    ],
)
def test_a_word_is_spelled_as_the_lexicon_spells_others(lexicon, expected):
    entries = {word: [tuple(pieces.split())] for word, pieces in lexicon.items()}
    speller = Speller.like(entries, " ".join(lexicon.values()).split())
    assert (speller and " ".join(speller.spell("abab"))) == expected
    assert speller is None or speller.spell("abc") is None


def test_a_character_model_aligns_words_that_the_lexicon_lacks(run, corpus):
    run("train", "data", "exp", "--criterion", "ctc", "--subsampling", 1, "--epochs", 1)
    run("lang", "lexicon.txt", "lang", "--model", "exp")
    Path("data/text").write_text(
        Path("data/text").read_text().replace("s0-u03 ", "s0-u03 cab ").replace("u06 ", "u06 x ")
    )
    assert "23 utterances done, 1 skipped" in run("align", "exp", "data", "lang", "out").err
    assert " cab\n" in Path("out/ctm").read_text()
