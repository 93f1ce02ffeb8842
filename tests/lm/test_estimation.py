"""Estimating, pruning and testing n-gram models."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.ngrams import PlainModel, random_sentences, textbook_kneser_ney, write_sentences

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    "flags",
    [
        ["--order", 1],
        ["--order", 2],
        ["--order", 3],
        ["--order", 5],
        ["--order", 4, "--min-count", 2],
        ["--order", 4, "--prune", 1e-3],
        ["--order", 4, "--max-ngrams", 25],
    ],
)
def test_a_model_sums_to_one_after_any_history(run, flags):
    rng = np.random.default_rng(len(flags))
    write_sentences("text", [rng.choice(list("abc"), rng.integers(5)) for _ in range(30)])
    Path("lexicon").write_text("z Z\n")
    run("lm", "text", "lm.gz", "--lexicon", "lexicon", *flags)
    model = PlainModel("lm.gz")
    assert sorted(model.words) == ["</s>", *"abcz"]
    assert all(ngram[:-1] in model.probability for ngram in model.probability if len(ngram) > 1)
    for words, length in itertools.product(itertools.product("abz", repeat=3), range(4)):
        history = "<s>", *words[:length]
        assert sum(10 ** model.log10(history, word) for word in model.words) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_modified_kneser_ney_matches_the_textbook(run, order):
    rng = np.random.default_rng(0)
    sentences = [[f"w{i}" for i in rng.zipf(1.4, rng.integers(1, 9)) % 300] for _ in range(1500)]
    write_sentences("text", sentences)
    run("lm", "text", "lm", "--order", order)
    found = PlainModel("lm").probability
    assert found.pop(("<s>",)) == -99
    expected = textbook_kneser_ney(sentences, order)
    assert found == pytest.approx({ngram: np.log10(p) for ngram, p in expected.items()}, abs=2e-6)


def test_a_text_too_small_for_three_discounts_has_one(run):
    """Of the five kinds of bigram, three occur once and two twice, and two end in b."""
    write_sentences("text", [["a", "b"], ["b"], ["a"]])
    run("lm", "text", "lm", "--order", 2)
    discount = 3 / (3 + 2 * 2)
    unigram = (2 - 0.2) / 5 + 3 * 0.2 / 5 / 3
    assert 10 ** PlainModel("lm").log10(["a"], "b") == pytest.approx((1 - discount) / 2 + discount * unigram, abs=1e-5)


def test_an_order_that_no_sentence_reaches(run):
    write_sentences("text", [["a"], ["b"]])
    run("lm", "text", "lm", "--order", 9)
    assert PlainModel("lm").order == 3


def test_count_pruning_keeps_what_is_common_enough(run):
    sentences = random_sentences(0, list("abcdef"), 100)
    write_sentences("text", sentences)
    run("lm", "text", "whole")
    run("lm", "text", "pruned", "--min-count", 3)
    marked = [("<s>", *words, "</s>") for words in sentences]
    counts = Counter(each[i : i + n] for each in marked for n in (2, 3) for i in range(len(each) - n + 1))
    whole = PlainModel("whole").probability
    assert PlainModel("pruned").probability == {g: p for g, p in whole.items() if len(g) == 1 or counts[g] >= 3}


@pytest.mark.parametrize("source", ["text", "whole"])
def test_entropy_pruning_drops_what_changes_the_distribution_least(run, source):
    sentences = random_sentences(1, list("abcdef"), 200)
    write_sentences("text", sentences)
    run("lm", "text", "whole", "--order", 2)
    whole = PlainModel("whole")
    tokens = Counter(word for words in sentences for word in ("<s>", *words, "</s>"))
    from_model = {word: 10 ** whole.log10([], word.replace("<s>", "</s>")) for word in tokens}
    frequency = from_model if source == "whole" else {word: n / tokens.total() for word, n in tokens.items()}

    def divergence(history, dropped):
        before = np.array([10 ** whole.log10([history], word) for word in whole.words])
        unigram = np.array([10 ** whole.log10([], word) for word in whole.words])
        backs_off = np.array([word == dropped or (history, word) not in whole.probability for word in whole.words])
        after = np.where(backs_off, unigram * before[backs_off].sum() / unigram[backs_off].sum(), before)
        return frequency[history] * before @ np.log(before / after)

    worth = {ngram: divergence(*ngram) for ngram in whole.probability if len(ngram) == 2}
    ranked = sorted(worth, key=worth.get, reverse=True)
    order = ["--order", 2] if source == "text" else []
    threshold = np.expm1((worth[ranked[9]] + worth[ranked[10]]) / 2)
    for flags in ["--prune", threshold], ["--max-ngrams", len(tokens) + 10]:
        run("lm", source, "pruned", *order, *flags)
        assert {ngram for ngram in PlainModel("pruned").probability if len(ngram) == 2} == set(ranked[:10])


def test_a_vocabulary_limit_is_the_text_with_its_rare_words_replaced(run):
    write_sentences("text", [list("aab"), list("cab"), list("da")])
    write_sentences("replaced", [list("aab"), ["<oov>", *"ab"], ["<oov>", "a"]])
    run("lm", "text", "limited", "--max-words", 2, "--unknown", "<oov>")
    run("lm", "replaced", "expected")
    assert Path("limited").read_text() == Path("expected").read_text()
    run("lm", "text", "limited", "--max-words", 2)
    assert sorted(PlainModel("limited").words) == ["</s>", "<unk>", "a", "b"]


def test_perplexity_of_a_new_model_and_of_a_stored_one(run):
    write_sentences("text", random_sentences(2, list("abcdef"), 100))
    held_out = random_sentences(3, list("abcdef"), 20)
    write_sentences("dev", [*held_out, ["zebra"]])
    printed = run("lm", "text", "lm", "--perplexity", "dev").out
    model = PlainModel("lm")
    words = sum(map(len, held_out))
    total = sum(map(model.sentence, held_out)) + model.log10([], "</s>")
    assert float(printed.split()[1]) == pytest.approx(10 ** (-total / (words + len(held_out) + 1)), abs=0.006)
    assert f"{len(held_out) + 1} sentences and {words + 1} words, leaving out 1 " in printed
    assert run("lm", "lm", "--perplexity", "dev").out == printed


def test_options_that_do_not_fit(run, fails):
    write_sentences("text", [list("ab"), list("ba")])
    write_sentences("upper", [list("AB"), list("BA")])
    write_sentences("empty", [[], []])
    run("lm", "text", "lm")
    fails("lm", "lm", "out", "--order", 2, saying="--order is for a text")
    fails("lm", "lm", "out", "--min-count", 2, saying="--min-count is for a text")
    fails("lm", "text", "out", "--unknown", "x", saying="needs --max-words")
    fails("lm", "text", "out", "--perplexity", "upper", saying="letter case")
    fails("lm", "empty", "out", saying="empty: it holds no words")
    assert not Path("out").exists()
