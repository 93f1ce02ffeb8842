from pathlib import Path

import numpy as np
import pytest
from synthetic import assert_same, floats, matrices, write_matrices

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.fsa.operations import intersect, remove_epsilons
from seqtrain.graphs.chain import initial_distribution
from seqtrain.kaldi.fsts import read_graph


def random_graph(rng, states, columns, extra):
    """A ring, so that every state has a way on, and some more arcs."""
    source = np.r_[np.arange(states), rng.integers(0, states, extra)]
    target = np.r_[np.roll(np.arange(states), -1), rng.integers(0, states, extra)]
    label, final = rng.integers(1, columns + 1, len(source)), np.where(rng.random(states) < 0.7, -0.5, -np.inf)
    return Graph.of(rng.integers(states), source, target, label, label, rng.normal(-1, 1, len(source)), final)


def all_paths(graph, state, frames):
    """Their labels, scores and last states."""
    if frames == 0:
        return [([], 0.0, state)]
    return [
        ([graph.label[a], *labels], graph.score[a] + score, last)
        for a in np.flatnonzero(graph.source == state)
        for labels, score, last in all_paths(graph, graph.target[a], frames - 1)
    ]


def summed(paths, x):
    visits = np.eye(x.shape[1])[np.array([labels for labels, _ in paths]) - 1]
    scores = (visits * x).sum((1, 2)) + [score for _, score in paths]
    total = np.logaddexp.reduce(scores)
    return total, np.tensordot(np.exp(scores - total), visits, 1)


def leaky_reference(graph, initial, leak, x):
    """Dense matrices in float64."""
    steps = np.zeros((x.shape[1], graph.num_states, graph.num_states))
    np.add.at(steps, (graph.label - 1, graph.source, graph.target), np.exp(graph.score))
    leaking = np.eye(graph.num_states) + leak * initial
    emissions, alphas, total = np.exp(np.clip(x.astype(float), -30, 30)), [initial @ leaking], 0.0
    for emission in emissions:
        total += np.log(alphas[-1].sum())
        alphas.append(alphas[-1] / alphas[-1].sum() @ np.tensordot(emission, steps, 1) @ leaking)
    beta, occupancy = np.ones(graph.num_states), np.zeros(x.shape)
    for t in reversed(range(len(x))):
        beta = leaking @ beta / beta.sum()
        occupancy[t] = emissions[t] * (alphas[t] @ steps @ beta)
        beta = np.tensordot(emissions[t], steps, 1) @ beta
    return total + np.log(alphas[-1].sum()), occupancy / occupancy.sum(1, keepdims=True)


@pytest.mark.parametrize("seed", range(10))
def test_numerator_and_denominator_match_the_enumeration_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    graph, x = random_graph(rng, 3, 4, 6), rng.normal(0, 2, (4, 4)).astype(np.float32)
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


def test_numerator_does_not_underflow_on_long_peaky_input():
    """The early frames favour the end of the chain by far, so rescaling by frame would lose the true path."""
    states, frames = 40, 4000
    chain = np.arange(states)
    final = np.where(chain == states - 1, 0, -np.inf)
    label = np.r_[chain, chain[1:]] + 1
    graph = Graph.of(0, np.r_[chain, chain[:-1]], label - 1, label, label, 0 * label, final)
    x = np.zeros((frames, states), np.float32)
    x[:200, -1], x[200:3900, 0] = 50, 100
    total, occupancy = graph_occupancy(graph, x)
    assert 370_000 < total < 370_100
    np.testing.assert_allclose(occupancy.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(occupancy[:3900, 0], 1, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_intersection_weighs_each_label_sequence_by_both_graphs(seed):
    rng = np.random.default_rng(seed)
    left, right = random_graph(rng, 4, 2, 24), remove_epsilons(random_graph(rng, 4, 2, 24))

    def weights(graph):
        found = np.zeros((2, 2, 2))
        for labels, score, last in all_paths(graph, graph.start, 3):
            found[tuple(np.array(labels) - 1)] += np.exp(score + graph.final[last])
        return found

    assert (weights(left) * weights(right)).any()
    np.testing.assert_allclose(weights(intersect(left, right)), weights(left) * weights(right))


def test_epsilons_in_a_numerator_and_output_l2(run, here):
    x = np.random.default_rng(0).normal(size=(5, 2))
    write_matrices("x", {"plain": x, "epsilons": x})
    Path("den").write_text("0 0 1 1 0.5\n0 0 2 2 1\n0\n")
    Path("num").write_text(
        "plain\n0 0 1 1\n0 1 2 2 3\n1 0.5\n\nepsilons\n0 0 1 1\n0 2 0 0 1\n2 1 2 2 2\n1 3 0 0 0.5\n3\n\n"
    )
    flags = "--den-graph", "den", "--num-graphs", "ark:num", "--leaky-hmm", 0, "--output-l2", 0.2
    run("derivs", "ark:x", "ark:grad", "--criterion", "lfmmi", *flags, "--losses", "ark:loss")
    weighted = np.exp(x - [0.5, 1])
    loss = np.log(weighted.sum(1)).sum() - (x[:4, 0].sum() + x[4, 1] - 3.5) + 0.1 * (x**2).sum()
    grad = weighted / weighted.sum(1, keepdims=True) - np.eye(2)[[0, 0, 0, 0, 1]] + 0.2 * x
    assert_same(floats("loss"), {"plain": loss, "epsilons": loss}, 1e-5)
    assert_same(matrices("grad"), {"plain": grad, "epsilons": grad}, 1e-5)


@pytest.mark.parametrize("leak", ["0.1", "1e-05"])
@pytest.mark.parametrize(
    "numerators",
    [
        "ark:num_pdf.fsts",
        "ark:num_tid.fsts --transition-model 0.trans_mdl --normalization-graph normalization.fst",
        "ark:num_tid.fsts --transition-model 0.trans_mdl",
    ],
)
def test_matches_kaldis_files(run, an4, monkeypatch, tmp_path, leak, numerators):
    monkeypatch.chdir("golden/chain")
    flags = "--criterion", "lfmmi", "--den-graph", "den.fst", "--leaky-hmm", leak, "--num-graphs", *numerators.split()
    run("derivs", "ark:output.ark", f"ark:{tmp_path}/grad", *flags, "--losses", f"ark:{tmp_path}/loss")
    assert_same(
        {key: -grad for key, grad in matrices(tmp_path / "grad").items()}, matrices(f"grad_leaky{leak}.ark"), 1e-4
    )

    graph, scores, losses = read_graph("den.fst"), matrices("output.ark"), floats(tmp_path / "loss")
    sums = LeakyGraph(graph, initial_distribution(graph), float(leak)).occupancies(list(scores.values()))
    denominators = dict(zip(scores, sums, strict=True))
    assert_same({key: each[1] for key, each in denominators.items()}, matrices(f"den_post_leaky{leak}.ark"), 1e-4)
    for key, frames, objective, _, denominator in map(
        str.split, Path(f"objf_leaky{leak}.txt").read_text().splitlines()
    ):
        assert -losses[key] / int(frames) == pytest.approx(float(objective), abs=1e-4)
        assert denominators[key][0] / int(frames) == pytest.approx(float(denominator), abs=1e-4)


@pytest.mark.parametrize("setup", ["exp/chain", "exp/chain_biphone"])
def test_our_numerators_score_like_kaldis_on_the_whole_corpus(run, an4, kaldi, tmp_path, setup):
    graphs = f"'ark:gunzip -c {setup}/fsts.1.gz |'"
    kaldi(f"chain-make-num-fst-e2e {setup}/0.trans_mdl {setup}/normalization.fst {graphs} ark:{tmp_path}/num")
    rng, columns = np.random.default_rng(0), read_graph(f"{setup}/den.fst").max_label
    lengths = list(map(str.split, Path("data/train/utt2num_frames").read_text().splitlines()))[::12]
    write_matrices(tmp_path / "x", {key: rng.integers(-3, 3, (int(n) // 3, columns)) for key, n in lengths})
    common = "derivs", f"ark:{tmp_path}/x", "ark:/dev/null", "--criterion", "lfmmi", "--den-graph", f"{setup}/den.fst"
    run(*common, "--num-graphs", f"ark:{tmp_path}/num", "--losses", f"ark:{tmp_path}/kaldi")
    ours = "--num-graphs", f"ark:{setup}/fsts.1.gz", "--transition-model", f"{setup}/0.trans_mdl"
    run(*common, *ours, "--losses", f"ark:{tmp_path}/ours")
    assert_same(floats(tmp_path / "ours"), floats(tmp_path / "kaldi"), 5e-4)
