"""Hotwords, language models and grammars in each search, against the enumeration of all label sequences."""

import math
import re
from functools import cache
from itertools import groupby, product

import numpy as np
import pytest

from seqtrain.decoding.guided_search import best_guided_path
from seqtrain.decoding.guides import SHORT_WORD, UNKNOWN, UNKNOWN_LETTER, LabelGuide, WordModel, phrases_of
from seqtrain.graphs.commands import Commands
from seqtrain.kernels.softmax import log_softmax
from seqtrain.lm.kneser_ney import estimate
from seqtrain.lm.numbered_text import NumberedText
from seqtrain.search.phrases import AsTyped, Phrase, read_hotwords
from seqtrain.search.protocol import TimedWord
from seqtrain.search.sentence_guide import SentenceGuide
from seqtrain.transducer.decoding import BeamDecoder
from seqtrain.transducer.settings import JointSettings
from tests.helpers.joints import all_paths, random_joint, totals_of

TEXTS = ["", " a", "B", "a", ", "]  # pieces, in both cases and with punctuation
BONUSES = {"a": 0.4, "ab": 1.0, "a ab": 0.7, "ab a ab": 1.5, "ba": 2.0}
SENTENCES = [["a", "ab"], ["ab", "b", "a"], ["aba"], ["a", "a"]]
WEIGHT = 0.6
WORD_GAIN = 1.3


@pytest.fixture(scope="module")
def lm():
    text = NumberedText.of(SENTENCES)
    return estimate(text.in_vocabulary(text.vocabulary, "<unk>"), 3)[0]


def words_of(labels):
    return re.findall("[ab]+", "".join(TEXTS[label] for label in labels).lower())


def defined_gain(labels, bonuses, lm):
    words = words_of(labels)
    gain = 0.0
    for phrase, bonus in bonuses.items():
        own = phrase.split()
        letters = len("".join(own))
        gain += (
            bonus
            * max(letters - SHORT_WORD, letters / 3)
            * sum(words[place : place + len(own)] == own for place in range(len(words)))
        )
    if lm:
        scores = lm.scores_along(np.array([lm.word_ids.get(word, -1) for word in [*words, "</s>"]]))
        unknown = [UNKNOWN + UNKNOWN_LETTER * len(word) for word in [*words, ""]]
        gain += WEIGHT * math.log(10) * np.where(np.isnan(scores), unknown, scores).sum() + WORD_GAIN * len(words)
    return gain


def guide_of(bonuses, lm):
    words = (WordModel(lm).weighted(WEIGHT, WORD_GAIN), lm.start) if lm else ()
    guide = LabelGuide(TEXTS, phrases_of(bonuses), *words)
    guide.reach = math.inf
    return guide


GUIDES = pytest.mark.parametrize(("bonuses", "has_lm"), [(BONUSES, False), ({}, True), (BONUSES, True)])


@GUIDES
def test_every_promise_is_taken_back(lm, bonuses, has_lm):
    guide = guide_of(bonuses, has_lm and lm)
    for labels in np.random.default_rng(0).choice([1, 1, 2, 2, 3, 4], (300, 7)):
        state = guide.start
        total = 0.0
        for label in labels:
            (gain,), (state,) = guide.successors(state, np.array([label]))
            total += gain
        assert total + guide.final_gain(state) == pytest.approx(defined_gain(labels, bonuses, has_lm and lm), abs=1e-4)


@GUIDES
@pytest.mark.parametrize("seed", range(4))
def test_the_ctc_search_finds_the_best_of_all_paths(lm, bonuses, has_lm, seed):
    scores = log_softmax(2 * np.random.default_rng(seed).standard_normal((5, len(TEXTS)), np.float32))
    gain_of = cache(lambda labels: defined_gain(labels, bonuses, has_lm and lm))

    def total(path):
        return scores[range(5), path].sum() + gain_of(tuple(label for label, _ in groupby(path) if label))

    guide = guide_of(bonuses, has_lm and lm)
    found, _ = best_guided_path(scores, 1000, math.inf, guide, guide.start, True)
    assert tuple(found) == max(product(range(len(TEXTS)), repeat=5), key=total)


def test_where_no_hotword_is_near_the_path_is_the_greedy_one():
    scores = log_softmax(np.random.default_rng(0).standard_normal((200, len(TEXTS)), np.float32))
    guide = guide_of({"c": 3.0}, None)
    assert np.array_equal(best_guided_path(scores, 2, 10, guide, guide.start, True)[0], scores.argmax(axis=1))


def transducer_totals(guide, durations):
    rng = np.random.default_rng(0)
    joint = random_joint(JointSettings(len(TEXTS), 4, durations), rng)
    encoded = rng.standard_normal((3, 4), np.float32)
    decoder = BeamDecoder(joint, size=10_000, margin=math.inf, most_labels_in_a_frame=1, guide=guide)
    found = decoder.ranked(decoder.advance(decoder.start(), encoded, 0))
    return {each.labels: each.score for each in found if each.score > -math.inf}, totals_of(
        all_paths(joint, encoded, 1)
    )


@pytest.mark.parametrize("durations", [(), (0, 1, 2)])
def test_a_transducers_beam_scores_every_sequence_with_its_gains(lm, durations):
    found, totals = transducer_totals(guide_of(BONUSES, lm), durations)
    assert found == pytest.approx(
        {labels: total + defined_gain(labels, BONUSES, lm) for labels, total in totals.items()}, abs=1e-3
    )


def commands(tmp_path, text):
    (tmp_path / "grammar").write_text(text)
    return Commands.read(tmp_path / "grammar")


def test_a_transducer_in_a_grammar_finds_its_sentences_and_no_others(tmp_path):
    grammar = commands(tmp_path, "a [a | ab]\nba")
    guide = SentenceGuide(grammar.graph, list(grammar.lines), TEXTS)
    guide.reach = math.inf
    found, totals = transducer_totals(guide, ())
    allowed = ["a"], ["a", "a"], ["a", "ab"], ["ba"]
    assert found == pytest.approx(
        {labels: total for labels, total in totals.items() if words_of(labels) in allowed}, abs=1e-3
    )


def sentences_of(grammar, longest):
    graph = grammar.graph
    names = ["", *grammar.lines]
    reached = {(graph.start, "")}
    found = set()
    for _ in range(longest):
        arcs = ((arc, text) for state, text in reached for arc in np.flatnonzero(graph.source == state))
        reached = {(graph.target[arc], text + names[graph.word[arc]]) for arc, text in arcs}
        found |= {text for state, text in reached if graph.final[state] == 0}
    return found


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("a (b | c) [d]\r\n# a comment\n\nc+ d*", "a[bc]d?|c+d*"),
        ("<x> = a | b c\n<x> d <x>, <NULL>", "(a|bc)d(a|bc)"),
        (
            "\ufeff#JSGF V1.0 UTF-8 en;\ngrammar g; /* b\n */ "
            'public <s> = /2/ a {tag}\n | /1/ "b c" <t>; // d\n<t> = d [<t>];',
            "a|bcd+",
        ),
        ("public <s> = (a [b])+ c | <VOID> d; <unused> = d;", "(ab?)+c"),
        ("([a]* | b) c", "(a*|b)c"),
    ],
)
def test_a_grammar_has_the_sentences_of_its_regular_expression(tmp_path, text, pattern):
    every = ("".join(each) for length in range(1, 6) for each in product("abcd", repeat=length))
    assert sentences_of(commands(tmp_path, text), 5) == {each for each in every if re.fullmatch(pattern, each)}


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("a\n(b | c", "line 2: `)` is missing"),
        ("a\nb ]", "line 2: `]` is out of place"),
        ("a\n\nb | | c", "line 3: expected a word"),
        ("a <b>", "line 1: <b> is not defined"),
        ("<b> = <b> a | c\n<b>", "line 1: <b> may refer to itself only at its end"),
        ("a\n[b]", "line 2: a sentence needs a word"),
        ("<b> = a\n<b> = c\n<b>", "line 2: <b> is defined twice"),
        ("#JSGF V1.0;\npublic <a> = b\npublic <c> = d;", "line 3: `=` is out of place; is a `;` missing"),
        ("#JSGF V1.0;\nimport <other.*>;", "line 2: imports"),
        ('a "b', 'line 1: `"`'),
        ("# nothing", "no sentence"),
        ("(" * 99 + "a" + ")" * 99, "nested"),
        ("".join(f"<{n}> = <{n + 1}> <{n + 1}>\n" for n in range(40)) + "<40> = a\n<0>", "too large"),
    ],
)
def test_a_faulty_grammar_is_refused_with_its_line(tmp_path, monkeypatch, text, saying):
    monkeypatch.setattr("seqtrain.graphs.commands._MOST_ARCS", 1000)
    with pytest.raises(ValueError, match=re.escape(saying)):
        commands(tmp_path, text)


def test_a_list_is_read_as_people_save_it(tmp_path):
    text = "# names\r\n\r\n  New\xa0 York : 2,5 \r\nO\u2019Neil\t3\r\nC#\r\n"
    (tmp_path / "list").write_text(text, "utf-8-sig", newline="")
    found = [(each.keys, each.weight) for each in read_hotwords(tmp_path / "list")]
    assert found == [(("new", "york"), 2.5), (("o'neil",), 3), (("c",), 1)]
    for line in "a: b", "a:0", "a:nan", "a:11", "?!", "a" * 201:
        with pytest.raises(ValueError, match="line 2"):
            read_hotwords(["fine", line])


@pytest.mark.parametrize(
    ("heard", "written"),
    [
        ("IN NEW YORK CITY NEW JERSEY", "IN New York City NEW JERSEY"),
        ('"new york," he said. Wi Fi? wi-fi', '"New York," he said. Wi-Fi? Wi-Fi'),
        ("new new-york york", "new New York york"),
        ("in new", "in new"),
    ],
)
def test_phrases_come_out_as_they_were_typed_however_the_words_arrive(heard, written):
    search = AsTyped(None, map(Phrase.of, ["New York", "New York City", "Wi-Fi"]))
    words = [TimedWord(word, 2 * place, 2 * place + 2, 1.0) for place, word in enumerate(heard.split())]
    for cut in range(len(words)):
        early, waiting = search.respelled(words[:cut], is_end=False)
        found = early + search.respelled(waiting + words[cut:], is_end=True)[0]
        assert " ".join(each.word for each in found) == written
        assert [0, *(each.end for each in found)] == [*(each.start for each in found), 2 * len(words)]
