"""Making lattices, and reading things from them."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.error_rate import error_rate
from seqtrain.decoding.lattice_paths import best_sequences, oracle_errors
from seqtrain.fsa.graph import Graph
from seqtrain.kaldi.lattices import LATTICE, from_lattice, to_lattice
from seqtrain.kaldi.tables import read_table
from tests.helpers.synthetic import stored_posteriors


def lattice_paths(lattice, state=0):
    """Words, labels, graph score and acoustic score."""
    if state == lattice.num_states - 1:
        yield (), (), 0.0, 0.0
    for a in np.flatnonzero(lattice.source == state):
        word = (lattice.word[a],) * bool(lattice.word[a])
        labels = lattice.label[slice(*lattice.first_label[a : a + 2])]
        for words, rest, graph, acoustic in lattice_paths(lattice, lattice.target[a]):
            yield word + words, (*labels, *rest), graph + lattice.graph_score[a], acoustic + lattice.acoustic_score[a]


def random_search(seed):
    """A graph with epsilons, scores, and the best score of each word sequence by enumeration."""
    rng = np.random.default_rng(seed)
    source = np.r_[0, rng.integers(0, 4, 9)]
    target = np.r_[0, rng.integers(0, 4, 9)]
    label = rng.integers(1, 4, 10) * ((source >= target) | (rng.random(10) < 0.5))
    words = rng.integers(0, 3, 10) * (rng.random(10) < 0.7)
    graph = Graph.of(0, source, target, label, words, rng.normal(size=10), [-1, -np.inf, 0, 1])
    x = rng.normal(size=(5, 3))
    best = {}

    def walk(state, t, words, score):
        if t == len(x) and graph.final[state] > -np.inf:
            best[words] = max(best.get(words, -np.inf), score + graph.final[state])
        for a in np.flatnonzero((graph.source == state) & ((graph.label == 0) | (t < len(x)))):
            gain = graph.score[a] + (0.5 * x[t, graph.label[a] - 1] if graph.label[a] else 0)
            walk(
                graph.target[a], t + bool(graph.label[a]), words + (graph.word[a],) * bool(graph.word[a]), score + gain
            )

    walk(0, 0, (), 0.0)
    return graph, x, best


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("beam", [1.5, 1000.0])
def test_a_lattice_holds_the_best_path_of_each_word_sequence_within_the_beam(seed, beam):
    graph, x, best = random_search(seed)
    found = BeamSearch(graph, np.arange(-1, 3), SearchSettings(0.5, 1e3, 100, 0.0, beam)).decode(x, lattice=True)
    paths = list(lattice_paths(to_lattice(from_lattice(found.lattice))))
    scores = {words: graph_score + 0.5 * acoustic for words, _, graph_score, acoustic in paths}
    assert len(scores) == len(paths)
    for words, labels, _, acoustic in paths:
        assert acoustic == pytest.approx(x[range(5), np.array(labels) - 1].sum(), abs=1e-5)
        assert scores[words] <= best[words] + 1e-5
    wanted = {words: score for words, score in best.items() if score > max(best.values()) - beam}
    assert {words: scores[words] for words in wanted} == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_n_best_and_oracle_match_enumeration(seed):
    graph, x, best = random_search(seed)
    lattice = (
        BeamSearch(graph, np.arange(-1, 3), SearchSettings(0.5, 1e3, 100, 0.0, 1e3)).decode(x, lattice=True).lattice
    )
    listed = list(islice(best_sequences(lattice, lattice.graph_score + 0.5 * lattice.acoustic_score), 6))
    assert [score for _, score in listed] == pytest.approx(sorted(best.values(), reverse=True)[:6], abs=1e-5)
    assert dict(listed) == pytest.approx({words: best[words] for words, _ in listed}, abs=1e-5)
    for reference in [2], [1, 9, 2, 2, 1], [2, 1] * 5:
        assert oracle_errors(lattice, reference) == min(
            error_rate({"": reference}, {"": words}).errors for words in best
        )


def arpa(unigrams, bigrams=()):
    counts = f"ngram 1={len(unigrams) + 2}\n" + f"ngram 2={len(bigrams)}\n" * bool(bigrams)
    sections = ["\\1-grams:", "-99 <s>", "-1 </s>", *unigrams, *["\\2-grams:"] * bool(bigrams), *bigrams]
    return f"\\data\\\n{counts}\n" + "\n".join(sections) + "\n\\end\\\n"


def test_rescoring_with_other_scales_and_another_lm(run, fails, here):
    Path("words").write_text("<eps> 0\nice 1\nI 2\ncream 3\nscream 4\n")
    Path("lat").write_text("u\n0 1 1 2,10,1\n0 1 2 3,5,1\n1 2 3 2,10,2\n1 2 4 2,9,2\n2 1,0,\n\n")
    Path("old").write_text(arpa([f"-1 {word}" for word in ("ice", "I", "cream", "scream")]))
    Path("new").write_text(arpa(["-1 ice", "-2 I -1", "-1 cream", "-3 <unk>"], ["-0.1 ice cream"]))

    def best(*flags, lattices="lat"):
        run("rescore", f"ark:{lattices}", "out", "--words", "words", "--acoustic-scale", *flags)
        return Path("out/text").read_text()

    assert [best(1), best(0.1), best(1, "--lm-scale", 9)] == ["u I scream\n", "u ice scream\n", "u ice scream\n"]
    assert best(1, "--old-lm", "old", "--lm", "new", "--nbest", 9) == "u ice cream\n"
    lines = [line.split() for line in Path("out/nbest").read_text().splitlines()]
    expected = {"ice cream": (-25, 0.9), "I cream": (-21, -2), "I scream": (-20, -4), "ice scream": (-24, -2)}
    assert {" ".join(line[2:]): float(line[1]) for line in lines} == pytest.approx(
        {words: score + change * np.log(10) for words, (score, change) in expected.items()}, abs=1e-3
    )
    assert best(1, lattices="out/lat.gz") == "u ice cream\n"
    fails(
        "rescore",
        "lat",
        "out",
        "--words",
        "words",
        "--acoustic-scale",
        1,
        "--old-lm",
        "new",
        "--lm",
        "old",
        saying="no scream",
    )


def test_best_paths_and_oracle_errors_match_kaldis_files(run, an4, tmp_path):
    lattices = "ark:exp/dnn/decode_test/lat.1.gz", tmp_path, "--words", "lang/words.txt", "--acoustic-scale", 0.1
    run("rescore", *lattices)
    ours, kaldis = (
        Path(each).read_text().replace(" OH", " O").split()
        for each in (tmp_path / "text", "exp/dnn/decode_test/hyp_lmwt10.txt")
    )
    assert ours == kaldis
    assert "[ 8 / 5442 ]" in run("rescore", "ark:exp/dnn_denlats/lat.1.gz", *lattices[1:], "--oracle", "data/train").out


def test_our_lattices_beside_kaldis(run, imported, kaldi, tmp_path):
    """At the same beams: an oracle no worse, at most three times the arcs, and Kaldi reads them as we do."""
    graph = "exp/tri1/graph/HCLG.fst"
    beams = "--beam=13 --lattice-beam=8 --acoustic-scale=0.1"
    files = "--graph", graph, "--words", "lang/words.txt", "--transition-model", "exp/dnn/final.mdl"
    run("decode", imported, "data/test", tmp_path, *files, *beams.split(), "--lattices")
    ours = f"{tmp_path}/lat.gz"
    kaldis = "exp/dnn/decode_test/lat.1.gz"

    def measures(name):
        flags = "--words", "lang/words.txt", "--acoustic-scale", 0.1, "--oracle", "data/test"
        errors = int(run("rescore", name, tmp_path / "oracle", *flags).out.split()[3])
        return errors, sum(arcs.num_arcs for _, arcs in read_table(name, LATTICE))

    our_errors, our_arcs = measures(ours)
    kaldis_errors, kaldis_arcs = measures(kaldis)
    assert our_errors <= kaldis_errors
    assert our_arcs <= 3 * kaldis_arcs
    totals = kaldi(f"lattice-to-post --acoustic-scale=0.1 'ark:gunzip -c {ours} |' ark:/dev/null ark,t:-").split()[1::2]
    assert list(map(float, totals)) == pytest.approx(list(stored_posteriors(ours, 465)[0].values()), abs=1e-3)
