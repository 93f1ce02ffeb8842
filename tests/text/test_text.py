"""Word vectors, topics, and their uses in recognition."""

import gzip
import json
import math
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from seqtrain.kaldi.matrices import VECTOR
from seqtrain.kaldi.tables import read_table
from seqtrain.model.model_file import load_model
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team
from seqtrain.text import gibbs, light
from seqtrain.text.cooccurrence import cooccurrences
from seqtrain.text.corpus import Text
from seqtrain.text.glove import Glove, GloveSettings
from seqtrain.text.lda import Lda, LdaSettings, SamplingSettings, infer
from seqtrain.text.topic_model import TopicModel
from seqtrain.text.vectors import WordVectors
from seqtrain.util.errors import InputError
from tests.helpers.paths import ROOT
from tests.helpers.processes import succeed
from tests.helpers.runs import table

THEMES = ["sea ship sail harbour wave anchor", "shop price sale money buy coin", "oven flour bake bread dough salt"]


SAMPLERS = "gibbs", "light"


@pytest.fixture
def themed(here):
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(["the", *THEMES[i % 3].split()], rng.integers(1, 30))) for i in range(300)]
    Path("corpus.txt").write_text("\n".join([*lines, "a rare word"]) + "\n")
    return lines


def theme_of(word):
    return next((i for i, theme in enumerate(THEMES) if word in theme.split()), None)


@pytest.mark.parametrize("budget", [1, 2000, 1 << 20])
def test_cooccurrences_match_a_plain_count_in_any_memory(themed, budget):
    text = Text.read("corpus.txt", None, 5, drop_commonest=1)
    expected = Counter()
    for words in ([word for word in line.split() if word != "the"] for line in themed):
        for (i, a), (j, b) in product(enumerate(words), repeat=2):
            expected[a, b] += 1 / abs(i - j) if 0 < abs(i - j) <= 3 else 0
    found = [
        ((text.words[a], text.words[b]), n) for pairs in cooccurrences(text, 3, budget) for a, b, n in pairs.tolist()
    ]
    assert len(found) == len(+expected) and dict(found) == pytest.approx(+expected)


def test_a_file_as_people_save_it_reads_like_a_clean_one(themed):
    Path("saved.gz").write_bytes(gzip.compress(("\ufeff" + " \r\n\r\n\t".join(themed)).encode()))
    Path("data").mkdir()
    Path("data/text").write_text("".join(f"key {line}\n" for line in themed))
    clean = Text.read("corpus.txt", None, 5)
    for name in "saved.gz", "data", "cat corpus.txt |":
        text = Text.read(name, None, 5)
        assert text.words == clean.words
        np.testing.assert_array_equal(text.tokens, clean.tokens[: len(text.tokens)])


def test_glove_takes_adagrads_steps(here):
    Path("corpus").write_text("a b\n" * 3)
    glove = Glove(Text.read("corpus", None, 1), GloveSettings(dim=19, learning_rate=0.3), Team(1), Ranks())
    vectors = glove._table[:, 0, :19].astype(float)
    biases = np.zeros(4)
    # Rows a, b, and their contexts.
    squares = np.ones_like(vectors)
    bias_squares = np.ones(4)
    partner = [3, 2, 1, 0]
    for _ in range(20):
        error = (vectors * vectors[partner]).sum(1) + biases + biases[partner] - math.log(3)
        assert glove.epoch() == pytest.approx(0.3**0.75 * (error**2).mean() / 2, abs=1e-6)
        steps = 0.3 * 0.3**0.75 * error[:, None] * vectors[partner]
        bias_steps = 0.3**0.75 * error
        vectors = vectors - steps / squares**0.5
        biases = biases - bias_steps / bias_squares**0.5
        squares = squares + steps**2
        bias_squares = bias_squares + bias_steps**2
    np.testing.assert_allclose(glove.vectors(), vectors[:2] + vectors[2:], atol=1e-6)


@pytest.mark.parametrize("threads", [1, 5])
def test_neighbours_are_of_one_theme(run, themed, threads):
    """GloVe learns nothing from pairs that never occur, so some lines mix the themes."""
    mixed = np.random.default_rng(0).choice(" ".join(THEMES).split(), (30, 20))
    Path("corpus.txt").write_text("\n".join([*themed, *map(" ".join, mixed)]))
    assert "19 words" in run("embed", "corpus.txt", "vectors", "--dim", 8, "--epochs", 200, "--threads", threads).err
    assert Path("vectors").read_text().startswith("19 8\nthe ")
    lines = [
        line.split() for line in run("neighbours", "vectors", "SHIP", "coin", "bread", "--top", 4).out.splitlines()
    ]
    assert len(lines) == 12 and all(theme_of(word.lower()) == theme_of(near) for word, near, _ in lines)


def test_two_ranks_give_the_vectors_of_two_threads(run, themed, mpiexec):
    run("embed", "corpus.txt", "threads", "--threads", 2)
    assert succeed("embed", "corpus.txt", "ranks", "--threads", 1, **mpiexec(2)).count("epoch 15/15") == 1
    np.testing.assert_allclose(WordVectors.read("ranks").values, WordVectors.read("threads").values, atol=1e-4)


@pytest.mark.parametrize("command", [["embed"], ["topics", "train"]])
@pytest.mark.parametrize(
    ("text", "saying"),
    [(b" \n", "no words"), (b"a b c\n", "--min-count"), (b"a a a a a\n\xff\n", "UTF-8 text at line 2")],
)
def test_a_useless_corpus_writes_nothing(fails, here, command, text, saying):
    Path("corpus").write_bytes(text)
    fails(*command, "corpus", "out", saying=["corpus", saying])
    assert not Path("out").exists()


def test_other_refusals(run, fails, themed):
    Path("single").write_text("a\n" * 9)
    fails("embed", "single", "out", saying="no two words")
    fails("embed", "corpus.txt", "out", "--dim", 0, saying="dim")
    fails("embed", "corpus.txt", "out", "--learning-rate", 1e25, saying="diverged")
    fails("topics", "train", "corpus.txt", "out", "--min-length", 99, saying="at least 99")
    fails("topics", "train", "corpus.txt", "out", "--drop-commonest", 50, saying="the 50 commonest")
    fails("topics", "show", "corpus.txt", saying="not a seqtrain topics")
    fails("topics", "infer", ROOT / "tests/stored/v1.topics", "single", "ark:out", saying="knows none")
    for text, saying in (
        ("2 2\na 1 2\n", "says 2"),
        ("a 1 2\nb 1\n", "line 2"),
        ("a 1 nan\n", "NaN"),
        ("b 1\n", "for a"),
    ):
        Path("vectors").write_text(text)
        fails("neighbours", "vectors", "a", saying=["vectors", saying])
    assert not Path("out").exists()


def test_the_output_layer_starts_from_vectors(run, fails, corpus):
    vectors = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    WordVectors(["c", "unused", "a"], vectors).write("vectors")
    words = "--config", "small.toml", "--criterion", "ctc", "--units", "word", "--epochs", 1
    log = run("train", "data", "exp", *words, "--learning-rate", 1e-9, "--init-output", "vectors").err
    assert "2 of 4 words start from their vectors; 2 have none, and start at random: b, d" in log
    weights = load_model(Path("exp")).scorer.arrays["2.weights"]
    ratio = weights[:, [3, 1]] / vectors[[0, 2]].T
    assert ratio.min() == pytest.approx(ratio.max(), rel=1e-3) and weights[:, 1].std() == pytest.approx(
        weights.std(), 0.4
    )
    WordVectors(["a"], vectors[:1]).write("other")
    fails("train", "data", "exp", *words, "--learning-rate", 1e-9, "--init-output", "other", saying="init-output was #")
    fails("train", "data", "new", *words, "--units", "char", "--init-output", "vectors", saying="--units word")
    for names, dim, saying in (
        (["a"], 5, "have 5 values, but the scorer's last hidden layer has 32"),
        (["x"], 32, "any of"),
    ):
        WordVectors(names, vectors[:1, :dim]).write("vectors")
        fails("train", "data", "new", *words, "--init-output", "vectors", saying=saying)
    assert not Path("new").exists()


def joint(documents, assignment, words, topics, alpha, beta):
    """log p(words, topics), token by token, as the Chinese restaurant seats them."""
    total = 0.0
    counts = Counter()
    z = iter(assignment)
    for d, document in enumerate(documents):
        for n, (w, k) in enumerate(zip(document, z, strict=False)):
            total += math.log((counts["d", d, k] + alpha) / (n + topics * alpha))
            total += math.log((counts["w", w, k] + beta) / (counts[k] + words * beta))
            counts.update([("d", d, k), ("w", w, k), k])
    return total


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_frequencies_match_the_enumerated_posterior(monkeypatch, sampler, sliced):
    if sliced:
        monkeypatch.setattr(
            {"gibbs": gibbs, "light": light}[sampler], "bytes_by_word", lambda f, _: np.full(len(f), 1 << 30)
        )
    documents = [np.array(each, np.int32) for each in ([0, 0, 1], [0, 2])]
    topics = 2
    lda = Lda("abc", documents, LdaSettings(topics=topics, alpha=0.4, beta=0.3, sampler=sampler), Team(1), Ranks())
    states = list(product(range(topics), repeat=5))
    seen = Counter()
    exact = np.exp([joint(documents, state, 3, topics, 0.4, 0.3) for state in states])
    for _ in range(draws := 40_000):
        lda.sweep()
        seen[tuple(lda.documents.topic.tolist())] += 1
    assert np.abs(np.array([seen[state] for state in states]) / draws - exact / exact.sum()).sum() / 2 < 0.02


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("topics", "threads", "words_a_slice"), [(1, 1, 99), (5, 3, 7), (37, 40, 1), (300, 2, 20)])
def test_counts_stay_consistent(monkeypatch, sampler, topics, threads, words_a_slice):
    for method in gibbs, light:
        monkeypatch.setattr(method, "bytes_by_word", lambda f, _: np.full(len(f), (1 << 20) // words_a_slice))
    rng = np.random.default_rng(topics)
    documents = [np.sort(rng.zipf(1.3, n) % 50).astype(np.int32) for n in rng.integers(0, 40, 25)]
    with Team(threads) as team:
        lda = Lda(list(map(str, range(51))), documents, LdaSettings(5, sampler, 1, topics=topics), team, Ranks())
        for _ in range(5):
            before = lda.documents.topic.copy()
            lda.sweep()
            model = lda.model()
            expected = Counter(zip(lda.documents.word, lda.documents.topic, strict=True))
            entries = zip(np.repeat(range(51), np.diff(model.counts.first)), model.counts.topic, strict=True)
            assert dict(zip(entries, model.counts.tokens, strict=True)) == expected
            assert (lda.documents.cursor == lda.documents.first[1:]).all() and (
                topics == 1 or (before != lda.documents.topic).any()
            )
    assert lda.log_likelihood() * lda.num_tokens == pytest.approx(
        joint(documents, lda.documents.topic, 51, topics, 10 / topics, 0.01)
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_inference_matches_the_enumerated_posterior(sampler):
    """With more topics than lanes, and more than a rare word's hash table has slots."""
    documents = [np.array(each, np.int32) for each in ([0] * 30 + [1], [1, 2])]
    model = Lda("abc", documents, LdaSettings(topics=37, alpha=0.05, beta=0.2), Team(1), Ranks()).model()
    by_topic = np.array([model.probabilities(each, np.array([0, 2])) for each in np.eye(37)])
    exact = np.outer(*by_topic.T) * (np.eye(37) + 0.05)
    expected = ((exact.sum(0) + exact.sum(1)) / exact.sum() + 0.05) / (2 + 37 * 0.05)
    found = list(infer(model, [np.array([2, 0])] * 500, SamplingSettings(400, sampler), Team(1)))
    np.testing.assert_allclose(np.mean(found, axis=0), expected, atol=2e-3)


@pytest.mark.parametrize(("sampler", "ranks"), [("gibbs", 1), ("light", 1), ("light", 2)])
def test_topics_find_the_themes(run, themed, request, sampler, ranks):
    flags = "--topics", 3, "--alpha", 0.1, "--drop-commonest", 1, "--sampler", sampler, "--threads", 2
    succeed(
        "topics",
        "train",
        "corpus.txt",
        "model",
        *flags,
        **request.getfixturevalue("mpiexec")(ranks) if ranks > 1 else {},
    )
    shown = json.loads(run("topics", "show", "model", "--top", 6, "--json").out)
    assert sorted(sorted(each["words"]) for each in shown) == sorted(sorted(theme.split()) for theme in THEMES)
    model = TopicModel.load(Path("model"))
    assert dict(zip(model.words, model.frequency, strict=True)) == Counter(" ".join(themed).replace("the", "").split())

    before = Path("model").read_bytes()
    Path("new").write_text("bake the bread dough\n\nunknown\n")
    assert "2 of 5 tokens" in run("topics", "infer", "model", "new", "ark:out", "--sampler", sampler).err
    mixtures = dict(read_table("ark:out", VECTOR))
    assert "bread" in shown[mixtures["1"].argmax()]["words"] and mixtures["1"].max() > 0.9
    assert mixtures["3"] == pytest.approx([1 / 3] * 3) and Path("model").read_bytes() == before


def test_a_stored_topic_model_opens_and_a_damaged_one_is_refused(run, here):
    stored = ROOT / "tests/stored/v1.topics"
    rng = np.random.default_rng(0)
    assert run("topics", "show", stored).out == stored.with_suffix(".topics.txt").read_text()
    data = stored.read_bytes()
    for place in rng.integers(0, len(data), 200):
        Path("model").write_bytes(data[:place] + rng.bytes(1) + data[place + 1 :])
        try:
            TopicModel.load(Path("model")).save(Path("saved"))
        except InputError:
            continue
        assert Path("saved").read_bytes() == data


def test_rescoring_chooses_the_word_that_is_on_topic(run, fails, here):
    names = ["<eps>", "SAIL", "SALE", "SHIP", "HARBOUR", "PRICE", "MONEY", "UM"]
    Path("words").write_text("".join(f"{name} {i}\n" for i, name in enumerate(names)))
    doubt = "0 1 7 0,0,1\n1 2 1 {},0,1\n1 2 2 {},0,1\n2\n\n"
    sure = "0 1 {0} 0,0,1\n1 2 {1} 0,0,1\n2 3 {0} 0,0,1\n3\n\n"
    lattices = {
        "a1": sure.format(3, 4),
        "a2": doubt.format(1.3, 1),
        "b1": sure.format(5, 6),
        "b2": doubt.format(1, 1.3),
    }
    Path("lat").write_text("".join(f"{key}\n{text}" for key, text in lattices.items()))
    Path("segments").write_text("".join(f"{key} {key[0]} 0 1\n" for key in lattices))
    options = ("--words", "words", "--acoustic-scale", 1)
    topics = ("--topics", ROOT / "tests/stored/v1.topics")

    def doubtful(source, *flags):
        run("rescore", source, "out", *options, *flags)
        return [table("out/text")[key][1] for key in ("a2", "b2")]

    assert (
        doubtful("lat") == doubtful("lat", *topics, "--segments", "segments", "--topic-weight", 0) == ["SALE", "SAIL"]
    )
    assert doubtful("ark:cat lat |", *topics, "--segments", "segments") == doubtful("out/lat.gz") == ["SAIL", "SALE"]
    Path("segments").write_text("a1 a\n")
    fails("rescore", "lat", "out", *options, *topics, "--segments", "segments", saying="no recording for a2")
    Path("words").write_text("".join(f"x{name} {i}\n" for i, name in enumerate(names)))
    fails("rescore", "lat", "out", *options, *topics, saying="knows none of the lattices' words")
