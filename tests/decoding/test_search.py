from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.fsa.graph import Graph
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_keyed_lines
from tests.helpers.synthetic import assert_same, matrices


def test_greedy_merges_repeats_and_drops_blanks():
    assert greedy_labels(np.eye(3)[[1, 1, 0, 1, 2, 2, 0]]).tolist() == [1, 1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_a_wide_beam_finds_the_best_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    source = np.r_[0, rng.integers(0, 4, (2, 11))[0]]
    target = np.r_[0, rng.integers(0, 4, 11)]
    label = np.where(source < target, rng.integers(0, 2, 12), rng.integers(1, 4, 12))  # epsilons only go forward
    graph = Graph.of(0, source, target, label, rng.integers(0, 5, 12), rng.normal(size=12), [-1, -np.inf, 0, 1])
    x = rng.normal(size=(4, 3))

    def paths(state, t):
        if t == len(x):
            yield graph.final[state], []
        for a in np.flatnonzero((graph.source == state) & ((graph.label == 0) | (t < len(x)))):
            word = [graph.word[a]] * bool(graph.word[a])
            emits = bool(graph.label[a])
            gain = graph.score[a] - 0.3 * len(word) + (0.5 * x[t, graph.label[a] - 1] if emits else 0)
            yield from ((gain + score, word + words) for score, words in paths(graph.target[a], t + emits))

    found = BeamSearch(graph, np.arange(-1, 3), SearchSettings(0.5, 1e3, 100, 0.3)).decode(x)
    best = max(score for score, _ in paths(0, 0))
    assert found.score == pytest.approx(best, abs=1e-5)
    assert found.words in [words for score, words in paths(0, 0) if score > best - 1e-5]


def test_beam_and_max_active_prune():
    """Word w starts w behind the leader, and the last word wins if it survives."""
    words = np.arange(1, 41)
    graph = Graph.of(
        0,
        np.r_[0 * words, words],
        np.r_[words, words],
        [1] * 80,
        np.r_[words, 0 * words],
        np.r_[-words, 2 * words],
        [0] * 41,
    )

    def best(**settings):
        return BeamSearch(graph, np.array([0, 0]), SearchSettings(**settings)).decode(np.zeros((2, 1))).words

    assert [best(beam=99.0), best(beam=29.5), best(beam=1.0), best(beam=99.0, max_active=5)] == [[40], [30], [20], [5]]


def test_graphs_that_cannot_end_well():
    def search(*arcs):
        return BeamSearch(
            Graph.of(0, *zip(*arcs, strict=True), [0, -np.inf]), np.array([0, 0]), SearchSettings()
        ).decode

    assert not search((0, 1, 1, 7, 0))(np.zeros((1, 1))).is_final
    assert search((0, 1, 1, 7, 0))(np.zeros((2, 1))).reason == "no path"
    with pytest.raises(InputError, match="epsilon cycle"):
        search((0, 1, 0, 0, 1), (1, 0, 0, 0, 1))(np.zeros((1, 1)))


def test_kaldis_model_reproduces_its_scores(run, imported, tmp_path):
    run("forward", imported, "data/train", f"ark:{tmp_path}/out")
    found = matrices(tmp_path / "out")
    expected = matrices("golden/dnn/loglikes.ark")
    assert_same({key: found[key] for key in expected}, expected, 1e-3)


def test_kaldis_model_makes_about_kaldis_errors(run, fails, imported, tmp_path):
    decode = (
        "decode",
        imported,
        "data/test",
        tmp_path,
        "--graph",
        "exp/tri1/graph/HCLG.fst",
        "--words",
        "lang/words.txt",
    )
    fails(*decode, saying=["reach 464", "208 outputs", "--transition-model"])
    run(*decode, "--transition-model", "exp/dnn/final.mdl")
    # The graph has homophones at equal cost, and only there may the two decoders differ.
    ours, kaldis = (
        Path(each).read_text().replace(" OH", " O").split()
        for each in (tmp_path / "text", "exp/dnn/decode_test/hyp_lmwt10.txt")
    )
    assert ours == kaldis


@pytest.mark.parametrize("beam", [8, 16])
def test_kaldis_decoder_takes_our_scores_and_finds_our_paths(run, imported, kaldi, tmp_path, beam):
    model = "exp/dnn/final.mdl"
    graph = "exp/tri1/graph/HCLG.fst"
    run("forward", imported, "data/test", f"ark:{tmp_path}/scores")
    run("decode", imported, "data/test", tmp_path, "--graph", graph, "--transition-model", model, "--beam", beam)
    kaldis = kaldi(
        f"decode-faster-mapped --acoustic-scale=0.1 --beam={beam} {model} {graph} ark:{tmp_path}/scores ark,t:-"
    )
    ids = read_keyed_lines("lang/words.txt")
    ours, kaldis = (
        [ids["O"] if word == ids["OH"] else word for word in text.split()]
        for text in ((tmp_path / "text").read_text(), kaldis)
    )
    assert ours == kaldis
