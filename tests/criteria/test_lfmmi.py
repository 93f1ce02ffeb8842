from pathlib import Path

import numpy as np
import pytest

from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.graphs.chain import initial_distribution
from seqtrain.kaldi.fsts import read_graph
from tests.helpers.synthetic import assert_same, floats, matrices, write_matrices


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

    graph = read_graph("den.fst")
    scores = matrices("output.ark")
    losses = floats(tmp_path / "loss")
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
    rng = np.random.default_rng(0)
    columns = read_graph(f"{setup}/den.fst").max_label
    lengths = list(map(str.split, Path("data/train/utt2num_frames").read_text().splitlines()))[::12]
    write_matrices(tmp_path / "x", {key: rng.integers(-3, 3, (int(n) // 3, columns)) for key, n in lengths})
    common = "derivs", f"ark:{tmp_path}/x", "ark:/dev/null", "--criterion", "lfmmi", "--den-graph", f"{setup}/den.fst"
    run(*common, "--num-graphs", f"ark:{tmp_path}/num", "--losses", f"ark:{tmp_path}/kaldi")
    ours = "--num-graphs", f"ark:{setup}/fsts.1.gz", "--transition-model", f"{setup}/0.trans_mdl"
    run(*common, *ours, "--losses", f"ark:{tmp_path}/ours")
    assert_same(floats(tmp_path / "ours"), floats(tmp_path / "kaldi"), 5e-4)
