"""Phonetic trees, and the graphs that they tie."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.graphs.chain import numerator_graph
from seqtrain.graphs.compiler import training_graph
from seqtrain.graphs.lang import Lang, load_lang
from seqtrain.graphs.topology import Topology
from seqtrain.graphs.tree import BiphoneStatistics, TreeSize, grow_tree
from seqtrain.kaldi.transitions import read_transition_model
from tests.graphs.test_graphs import errors, flat_start

SIL, VOWEL, M, N, S, F = range(1, 7)
SOUNDS = {SIL: (-9, 0), VOWEL: (0, 0), M: (5, 5), N: (5, 6), S: (5, -5), F: (5, -6)}


def statistics(pairs_by_count):
    """The vowel is nasal after M and N, and nothing else depends on its neighbour."""
    rng = np.random.default_rng(0)
    gathered = BiphoneStatistics(Topology("chain", "monophone", 6), 3)
    for (left, phone), count in pairs_by_count.items():
        ids = np.array([2 * each - is_loop for each in (left, phone) for is_loop in (0, 1, 1)])
        means = [(*SOUNDS[left], 0), (*SOUNDS[phone], 4 * (phone == VOWEL and left in (M, N)))]
        for _ in range(count):
            gathered.add(ids, np.repeat(means, 3, axis=0) + rng.normal(size=(6, 3)))
    return gathered


SEEN = {(M, VOWEL): 40, (S, VOWEL): 40, (F, VOWEL): 40, (SIL, VOWEL): 40, (SIL, N): 40, (VOWEL, N): 40}


def test_the_first_split_is_the_true_one_and_takes_unseen_biphones_along():
    tree = grow_tree(statistics(SEEN), SIL, TreeSize(7, 10))
    vowel = tree[VOWEL - 1]
    assert {left for left in range(7) if vowel[left] == vowel[M]} == {M, N}
    assert [max(row) for row in tree] == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("min_count", [1, 41, 81, 1000])
def test_no_leaf_is_rarer_than_asked(min_count):
    gathered = statistics(SEEN)
    tree = grow_tree(gathered, SIL, TreeSize(100, min_count))
    for row, occurrences in zip(tree, gathered.occurrences, strict=True):
        assert max(row) == 0 or np.bincount(row, occurrences).min() >= min_count
    assert (max(tree[VOWEL - 1]) > 0) == (min_count <= 80)


@pytest.mark.parametrize("topology", ["chain", "hmm"])
@pytest.mark.parametrize("seed", range(3))
def test_a_tied_graph_is_the_full_one_with_shared_scores(here, topology, seed):
    rng = np.random.default_rng(seed)
    lexicon = {"ab": [("A", "B"), ("B",)], "ba": [("B", "A", "A")]}
    full = Lang(1, topology, "biphone", ("SIL", "A", "B"), "SIL", 0.5, None, lexicon)
    tree = tuple(tuple(np.unique(rng.integers(3, size=4), return_inverse=True)[1].tolist()) for _ in range(3))
    tied = full.with_tree(tree)

    shared = []
    first = 0
    for row in tree:
        leaves = max(row) + 1
        if topology == "chain":
            shared += [first + 2 * leaf + is_loop for leaf in row for is_loop in (0, 1)]
        else:
            shared += [first + state * leaves + leaf for state in range(3) for leaf in row]
        first += leaves * (2 if topology == "chain" else 3)
    scores = rng.normal(size=(25, first)).astype(np.float32)

    def total(lang, x):
        lang.save(here)
        graph = numerator_graph(training_graph(lang, ["ab", "ba", "ab"]), read_transition_model("trans.mdl"), None)
        return graph_occupancy(graph, np.ascontiguousarray(x))[0]

    assert total(tied, scores) == pytest.approx(total(full, scores[:, shared]), abs=1e-4)


def test_a_model_keeps_its_tree_and_refuses_another(run, fails, corpus):
    flat_start(run, ("chain", "tree"))
    assert load_lang(Path("graph")).topology.leaf_counts.sum() == 8
    assert errors(run, "exp") <= 3
    run("lang", "lexicon.txt", "again", "--model", "exp")
    assert load_lang(Path("again")).tree == load_lang(Path("graph")).tree

    fails("align", "exp", "data", "monophones", "out", saying="it has monophones")
    run("tree", "exp", "data", "graph", "smaller", "--leaves", 6, "--min-count", 1)
    fails("align", "exp", "data", "smaller", "out", saying="it has another tree")


def test_what_cannot_have_a_tree_is_refused(run, fails, corpus):
    run("train", "data", "exp", "--criterion", "ctc", "--units", "word", "--subsampling", 1, "--epochs", 1)
    run("lang", "lexicon.txt", "lang", "--model", "exp")
    fails("tree", "exp", "data", "lang", "tied", saying="the ctc topology has no biphones")
    fails("tree", "exp", "data", "lang", "lang/", saying="choose another folder")
    assert not Path("tied/lang.json").exists()


@pytest.mark.parametrize("tree", [[[0, 0, 0]], [[0, 0], [0, 0]], [[0, 2, 0], [0, 0, 0]], [[0, -1, 0], [0, 0, 0]]])
def test_a_damaged_tree_is_refused(run, fails, here, tree):
    Path("lexicon").write_text("a A\n")
    run("lang", "lexicon", "lang", "--context", "biphone")
    record = json.loads(Path("lang/lang.json").read_text())
    Path("lang/lang.json").write_text(json.dumps(record | {"format_version": 2, "tree": tree}))
    fails("graph", "lang", "graph", "--lm", "absent", saying=["lang.json", "tree"])
