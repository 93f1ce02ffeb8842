"""Pronunciations that are made, and phones with word positions."""

from pathlib import Path

import numpy as np
import pytest

from seqtrain.fsa.graph_sum import has_path
from seqtrain.graphs.chain import initial_distribution, normalization_graph, numerator_graph
from seqtrain.graphs.compiler import denominator_graph, training_graph
from seqtrain.graphs.lang import load_lang, read_words
from seqtrain.graphs.pronunciations import completed
from seqtrain.kaldi.transitions import read_transition_model
from tests.helpers.paths import SHARED

pytestmark = pytest.mark.usefixtures("here")


def lexicon_of(run, text, *flags):
    Path("words").write_text(text)
    run("lang", "words", "lang", *flags)
    return {word: [" ".join(each) for each in variants] for word, variants in load_lang(Path("lang")).lexicon.items()}


def test_espeak_gives_weak_forms_numbers_and_no_marks(run):
    lexicon = lexicon_of(run, "TO\nUS\n42\n", "--language", "en-us")
    assert lexicon["TO"][0] == "t u\u02d0" and "t \u0259" in lexicon["TO"]
    assert lexicon["US"] == ["\u028c s"]
    assert lexicon["42"][0].startswith("f ") and lexicon["42"][0].endswith(" t u\u02d0")


def test_a_switch_of_language_is_no_phone(run):
    assert lexicon_of(run, "weekend\n", "--language", "fr")["weekend"][0].startswith("w i")


def test_an_unknown_language_is_refused(fails):
    Path("words").write_text("a\n")
    for language in "xx", "../en", "English":
        fails("lang", "words", "lang", "--language", language, saying="no such language")
    fails("lang", "words", "lang", saying="a has no phones")
    assert not Path("lang").exists()


def test_letters_stand_for_sounds_and_a_given_pronunciation_comes_first(run):
    lexicon = lexicon_of(run, "Ab's\nba b a b\n\u00e1\n", "--language", "letters")
    assert lexicon == {"Ab's": ["a b s"], "ba": ["b a b"], "\u00e1": ["a \u0301"]}


def test_missing_words_are_made_in_the_phones_of_the_lexicon():
    """In this spelling x is two phones, h is silent, and c depends on the next letter."""

    def phones(word):
        sounds = word.replace("x", "ks").replace("ce", "se").replace("c", "k").replace("h", "")
        return tuple(sounds.upper())

    rng = np.random.default_rng(0)
    syllables = [first + second for first in "bcxhst" for second in "aeo"]
    words = list(dict.fromkeys("".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(500)))
    lexicon = {word: [phones(word) if number % 5 else ()] for number, word in enumerate(words)}
    assert completed(lexicon, "letters") == {word: [phones(word)] for word in words}


def test_espeak_fills_the_gaps_of_cmudict():
    path = SHARED / "mini-librispeech/lexicon.txt"
    if not path.exists():
        pytest.skip("../shared/mini-librispeech is absent")
    whole = dict(list(read_words(path).items())[::60])
    missing = list(whole)[::10]
    made = completed(whole | {word: [()] for word in missing}, "en-us")
    assert sum(made[word][0] in whole[word] for word in missing) > 0.45 * len(missing)


def test_word_positions_thin_the_denominator_and_lose_no_sentence(run):
    lexicon = lexicon_of(run, "a A\nabc A B C\nca C A\n!SIL SIL\n", "--word-positions")
    assert lexicon == {"!SIL": ["SIL"], "a": ["A_S"], "abc": ["A_B B_I C_E"], "ca": ["C_B A_E"]}
    lang = load_lang(Path("lang"))
    denominator = denominator_graph(lang, [["abc", "a"]], 2)
    assert denominator.num_arcs < len(lang.phones) ** 2
    allowed = normalization_graph(denominator, initial_distribution(denominator))
    transitions = read_transition_model("lang/trans.mdl")
    for first in lexicon:
        for second in lexicon:
            assert has_path(numerator_graph(training_graph(lang, [first, second]), transitions, allowed), 6)


def test_a_phone_in_a_position_that_the_model_lacks_takes_another(run):
    lexicon_of(run, "abc A B C\nca C A\n", "--word-positions")
    phones = load_lang(Path("lang")).phone_set
    assert phones.own(("C", "B", "A")) == ("C_B", "B_I", "A_E")
    assert phones.own(("B",)) == ("B_I",)
    assert phones.own(("D",)) is None
