"""Sums over the paths of graphs."""

import numpy as np
import pytest

from seqtrain.fsa import leaky_sum, stretches
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import add_occupancy, graph_occupancy
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.fsa.leaky_tables import tables_of
from seqtrain.fsa.operations import intersect, remove_epsilons
from seqtrain.fsa.scaled_sum import scaled_occupancy
from seqtrain.graphs.chain import initial_distribution
from seqtrain.util.errors import InputError
from tests.helpers.graphs import all_paths, leaky_reference, random_graph, summed


def test_graph_sums_in_stretches(monkeypatch):
    rng = np.random.default_rng(0)
    graph = random_graph(rng, 9, 5, 40)
    scores = [rng.standard_normal((n, 5), np.float32) for n in (70, 33, 1, 64)]
    initial = initial_distribution(graph)
    whole = graph_occupancy(graph, scores[0])
    monkeypatch.setattr(stretches, "ONE_STRETCH_BYTES", 0)
    assert len(stretches.stretches(70, 8, 8)) > 5
    found = [graph_occupancy(graph, scores[0].astype(float)), *LeakyGraph(graph, initial, 0.1).occupancies(scores)]
    for (total, occupancy), expected in zip(
        found, [whole, *(leaky_reference(graph, initial, 0.1, x) for x in scores)], strict=True
    ):
        assert total == pytest.approx(expected[0], abs=1e-4)
        np.testing.assert_allclose(occupancy, expected[1], atol=1e-5)
    with pytest.raises(InputError, match="cut the utterance"):
        stretches.stretches(1_000_000, 1 << 26, 1 << 26)


def test_the_rescaled_numerator_is_right_or_says_that_it_is_not():
    """On a chain, peaky scores favour states that cannot be on a path."""
    chain = np.arange(60)
    outcomes = set()
    label = np.r_[chain, chain[1:]] % 7 + 1
    final = np.where(chain == 59, 0, -np.inf)
    graph = Graph.of(0, np.r_[chain, chain[:-1]], np.r_[chain, chain[1:]], label, label, 0 * label, final)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        peaks = np.eye(7, dtype=np.float32)[rng.integers(0, 7, rng.integers(6, 30)).repeat(10)]
        x = (2 * peaks - 1) * np.float32(rng.uniform(0, 45))
        total = scaled_occupancy(graph, x, occupancy := np.zeros_like(x))
        outcomes.add(bool(np.isnan(total)))
        expected = graph_occupancy(graph, x.astype(float))
        if not np.isnan(total):
            assert total == pytest.approx(expected[0], abs=1e-4)
            np.testing.assert_allclose(occupancy, expected[1], atol=1e-5)
        add_occupancy(graph, x, rest := np.ones_like(x), -1.0)
        np.testing.assert_allclose(rest, 1 - expected[1], atol=1e-5)
    assert outcomes == {False, True}


@pytest.mark.parametrize("seed", range(10))
def test_numerator_and_denominator_match_the_enumeration_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, 3, 4, 6)
    x = rng.normal(0, 2, (4, 4)).astype(np.float32)
    ended = [(labels, score + graph.final[last]) for labels, score, last in all_paths(graph, graph.start, 4)]
    initial = rng.dirichlet(np.ones(3))
    anywhere = [(labels, score + np.log(initial[s])) for s in range(3) for labels, score, _ in all_paths(graph, s, 4)]
    for found, paths in (
        (graph_occupancy(graph, x), ended),
        (LeakyGraph(graph, initial, 0.0).occupancies([x])[0], anywhere),
    ):
        total, occupancy = summed(paths, x)
        assert found[0] == pytest.approx(total, abs=1e-5)
        np.testing.assert_allclose(found[1], occupancy, atol=1e-5)


@pytest.mark.parametrize(("batch", "columns", "scale"), [(1, 1, 1), (3, 7, 1), (16, 17, 5), (17, 3, 40), (37, 40, 2)])
@pytest.mark.parametrize("leak", [1e-5, 0.1])
def test_denominator_with_any_batch_of_unequal_lengths(batch, columns, scale, leak):
    rng = np.random.default_rng(batch)
    graph = random_graph(rng, 9, columns, 40)
    initial = initial_distribution(graph)
    scores = [rng.normal(0, scale, (rng.integers(1, 80), columns)).astype(np.float32) for _ in range(batch)]
    for x, (total, occupancy) in zip(scores, LeakyGraph(graph, initial, leak).occupancies(scores), strict=True):
        expected = leaky_reference(graph, initial, leak, x)
        assert total == pytest.approx(expected[0], rel=1e-6, abs=1e-4)
        np.testing.assert_allclose(occupancy, expected[1], atol=2e-5)


@pytest.mark.parametrize("seed", range(8))
def test_denominator_with_states_of_every_shape(seed):
    """A state has no self-loop or up to two, and is entered by no column or by up to three."""
    rng = np.random.default_rng(seed)
    states = np.arange(12)
    looping = states.repeat(rng.permutation(states % 3))
    entered = states.repeat(rng.permutation(states % 4))
    source = np.r_[looping, rng.integers(0, 12, 2 * len(entered))]
    target = np.r_[looping, entered, entered]
    label = np.r_[rng.integers(1, 6, len(looping)), np.tile(rng.integers(1, 6, len(entered)), 2)]
    graph = Graph.of(0, source, target, label, label, rng.normal(-1, 1, len(label)), np.zeros(12))
    initial = rng.dirichlet(np.ones(12))
    scores = [rng.normal(0, 8, (frames, 5)).astype(np.float32) for frames in (300, 41, 1)]
    for x, (total, occupancy) in zip(scores, LeakyGraph(graph, initial, 0.1).occupancies(scores), strict=True):
        expected = leaky_reference(graph, initial, 0.1, x)
        assert total == pytest.approx(expected[0], rel=1e-6, abs=1e-4)
        np.testing.assert_allclose(occupancy, expected[1], atol=2e-5)
        assert occupancy.min() >= 0


def test_a_denominator_of_self_loops_alone():
    graph = Graph.of(0, [0, 1], [0, 1], [1, 2], [1, 2], [-1.0, -0.5], [0, 0])
    initial = np.array([0.25, 0.75])
    x = np.random.default_rng(0).normal(0, 2, (9, 2)).astype(np.float32)
    ((total, occupancy),) = LeakyGraph(graph, initial, 0.1).occupancies([x])
    expected = leaky_reference(graph, initial, 0.1, x)
    assert total == pytest.approx(expected[0], abs=1e-5)
    np.testing.assert_allclose(occupancy, expected[1], atol=1e-5)


@pytest.mark.parametrize("scale", [1, 8, 40])
def test_denominator_whose_states_share_their_columns(scale):
    """As in an n-gram of three phones: each has a first column and one for its self-loop. Some arcs read another."""
    rng = np.random.default_rng(scale)
    states = np.arange(60)
    entered = states.repeat(rng.permutation(states % 11))
    source = np.r_[states, rng.integers(0, 60, len(entered))]
    first_labels = np.where(rng.random(len(entered)) < 0.1, rng.integers(1, 7, len(entered)), 1 + entered % 3)
    label = np.r_[4 + states % 3, first_labels]
    score = np.r_[np.log(rng.choice([0.5, 0.25], 60)), rng.normal(-2, 1, len(entered))]
    graph = Graph.of(0, source, np.r_[states, entered], label, label, score, np.zeros(60))
    initial = rng.dirichlet(np.ones(60))
    assert len(tables_of(graph, initial, 0.1).runs.loop_weight) < 20
    scores = [rng.normal(0, scale, (frames, 6)).astype(np.float32) for frames in (120, 41, 1)]
    for x, (total, occupancy) in zip(scores, LeakyGraph(graph, initial, 0.1).occupancies(scores), strict=True):
        expected = leaky_reference(graph, initial, 0.1, x)
        assert total == pytest.approx(expected[0], rel=1e-6, abs=1e-4)
        np.testing.assert_allclose(occupancy, expected[1], atol=2e-5)


def test_numerator_does_not_underflow_on_long_peaky_input():
    """The early frames favour the end of the chain by far, so rescaling by frame would lose the true path."""
    states = 40
    frames = 4000
    chain = np.arange(states)
    final = np.where(chain == states - 1, 0, -np.inf)
    label = np.r_[chain, chain[1:]] + 1
    graph = Graph.of(0, np.r_[chain, chain[:-1]], label - 1, label, label, 0 * label, final)
    x = np.zeros((frames, states), np.float32)
    x[:200, -1] = 50
    x[200:3900, 0] = 100
    total, occupancy = graph_occupancy(graph, x)
    assert 370_000 < total < 370_100
    np.testing.assert_allclose(occupancy.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(occupancy[:3900, 0], 1, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_intersection_weighs_each_label_sequence_by_both_graphs(seed):
    rng = np.random.default_rng(seed)
    left = random_graph(rng, 4, 2, 24)
    right = remove_epsilons(random_graph(rng, 4, 2, 24))

    def weights(graph):
        found = np.zeros((2, 2, 2))
        for labels, score, last in all_paths(graph, graph.start, 3):
            found[tuple(np.array(labels) - 1)] += np.exp(score + graph.final[last])
        return found

    assert (weights(left) * weights(right)).any()
    np.testing.assert_allclose(weights(intersect(left, right)), weights(left) * weights(right))


def test_a_few_sequences_take_a_narrow_tile_with_the_same_result(monkeypatch):
    rng = np.random.default_rng(0)
    graph = random_graph(rng, 9, 11, 40)
    denominator = LeakyGraph(graph, initial_distribution(graph), 0.1)
    scores = [rng.standard_normal((frames, 11), np.float32) for frames in range(3, 15)]
    widths = []
    forward = leaky_sum._forward
    monkeypatch.setattr(leaky_sum, "_forward", lambda *given: widths.append(len(given[1].lanes)) or forward(*given))
    whole = denominator.occupancies(scores)
    halves = denominator.occupancies(scores[:6]) + denominator.occupancies(scores[6:])
    assert widths == [16, 8, 8]
    for (total, occupancy), expected in zip(halves, whole, strict=True):
        assert total == pytest.approx(expected[0], abs=1e-6)
        np.testing.assert_allclose(occupancy, expected[1], atol=1e-7)
