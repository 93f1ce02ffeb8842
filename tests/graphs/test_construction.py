"""Decoding and training graphs, against the enumeration of what they should allow."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.grammar import grammar
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.prefix_trees import spelled
from seqtrain.graphs.sentence import sentence_graph
from seqtrain.graphs.topology import Topology
from seqtrain.lm.arpa import read_arpa
from tests.helpers.ngrams import PlainModel, random_sentences, write_sentences

PHONES = 4  # the longest sequence that is enumerated
PAUSES = [(None, 0.0), ("S", 0.3), ("S", 0.0), ("<space>", 0.5)]


def random_lang(seed, silence, chance):
    """It has homophones, words that start others, and several pronunciations."""
    rng = np.random.default_rng(seed)
    lexicon = {
        word: sorted({tuple(rng.choice(["A", "B"], rng.integers(1, 4)).tolist()) for _ in range(rng.integers(1, 3))})
        for word in "uvwxy"
    }
    return Lang(1, "chain", "monophone", ("A", "B", silence or "C"), silence, chance, None, lexicon)


def spoken_forms(lang, words):
    """Yield the phones and the score of each way to say the words."""
    chances = [lang.silence_probability] * (len(words) + 1)
    pauses = [[(phones, p) for phones, p in (((), 1 - each), ((lang.silence,), each)) if p] for each in chances]
    if lang.silence == "<space>":
        fewest = [0, *[1] * (len(words) - 1), 0][: len(words) + 1]
        pauses = [[(("<space>",) * count, 1) for count in range(least, PHONES + 1)] for least in fewest]
    slots = [pauses[0]]
    for word, pause in zip(words, pauses[1:], strict=True):
        slots += [[(phones, 1) for phones in lang.lexicon[word]], pause]
    for parts in itertools.product(*slots):
        if len(phones := sum((phones for phones, _ in parts), ())) <= PHONES:
            yield phones, sum(np.log(p) for _, p in parts)


def best_by_path(graph, lang):
    names = ["", *lang.lexicon]
    best = {}

    def walk(state, phones, words, score):
        if graph.final[state] > -np.inf:
            best[phones, words] = max(best.get((phones, words), -np.inf), score + graph.final[state])
        for a in range(*graph.first_arc[state : state + 2]):
            more = (lang.phones[graph.label[a] - 1],) * bool(graph.label[a])
            if len(phones + more) <= PHONES:
                walk(graph.target[a], phones + more, words + names[graph.word[a]], score + graph.score[a])

    walk(graph.start, (), "", 0.0)
    return best


@pytest.mark.parametrize(("silence", "chance"), PAUSES)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_spelled_grammar_has_every_sentence_with_its_score(run, here, order, silence, chance):
    lang = random_lang(order, silence, chance)
    write_sentences("text", random_sentences(order, [*"uvwxy", "absent"], 60))
    Path("listed").write_text("u\nv\nw\nx\ny\n")
    run("lm", "text", "lm", "--order", order, "--prune", 1e-3, "--lexicon", "listed")
    plain = PlainModel("lm")
    sentences = (words for length in range(PHONES + 1) for words in itertools.product("uvwxy", repeat=length))
    expected = {
        (phones, "".join(words)): score + plain.best_path(words) * np.log(10)
        for words in sentences
        if sum(min(map(len, lang.lexicon[word])) for word in words) <= PHONES
        for phones, score in spoken_forms(lang, words)
    }
    assert best_by_path(spelled(grammar(read_arpa("lm"), lang), lang), lang) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("silence", "chance"), PAUSES)
@pytest.mark.parametrize("words", ["", "u", "vw", "xx"])
def test_a_sentence_has_every_way_to_say_it(words, silence, chance):
    lang = random_lang(5, silence, chance)
    expected = {(phones, words): score for phones, score in spoken_forms(lang, words)}
    graph = sentence_graph(lang, words)
    assert best_by_path(graph, lang) == pytest.approx(expected) and graph.label.all()


def unit_loop(units):
    labels = np.arange(1, units + 1)
    topology = Topology("ctc", "monophone", units)
    loop = Graph.of(0, 0 * labels, 0 * labels, labels, labels, np.full(units, 0.1), [0])
    return expand(loop, topology, may_add_epsilons=True), topology


@pytest.mark.parametrize("units", [5, 129, 160, 333])
def test_ctc_needs_a_blank_between_repeats_and_nothing_else(units):
    """Each unit earns a little, so a repeat with no blank would be taken if the graph had it."""
    graph, topology = unit_loop(units)
    search = BeamSearch(graph, topology.pdf_of_id, SearchSettings(beam=5.0))
    rng = np.random.default_rng(0)
    edges = np.minimum([0, 1, 2, 32, 33, 64, 65, units - 1, units], units)
    outputs = np.r_[np.array(list(itertools.product(edges, edges))).ravel(), rng.integers(0, units + 1, 200)]
    scores = 20 * np.eye(units + 1)[outputs.repeat(rng.integers(1, 3, len(outputs)))]
    assert search.decode(scores).words == greedy_labels(scores).tolist()


def test_ctc_has_arcs_linear_in_its_units():
    assert unit_loop(5000)[0].num_arcs < 40 * 5000


def test_a_model_too_large_for_a_graph_is_refused_from_its_header(run, fails, here):
    Path("lexicon").write_text("a A\n")
    Path("lm").write_text("\\data\\\nngram 1=200000\nngram 2=50000000\n\n\\1-grams:\nnot read\n")
    run("lang", "lexicon", "lang")
    fails("graph", "lang", "graph", "--lm", "lm", saying=["lm: ", "50,200,000 n-grams", "decode --lm"])
