"""`train`, and the commands that use its models."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from seqtrain.model.model_file import load_model
from seqtrain.training.corpus import held_out_keys
from tests.helpers.runs import EXACT, GRAPH, errors, table, training
from tests.helpers.synthetic import (
    SMALL,
    SUPERVISION,
    assert_same,
    matrices,
    transition_model,
    write_matrices,
)

pytestmark = pytest.mark.usefixtures("corpus")


@pytest.mark.parametrize("scorer", ["dnn", "tdnn", "lstm", "blstm"])
def test_every_scorer_learns(run, scorer):
    log = run(*training("ce"), "--scorer", scorer, "--epochs", 12, "--chunk-frames", 16).err
    assert len(re.findall(r"^epoch \d+/12: train loss .*; valid loss .* frames/s", log, re.MULTILINE)) == 12
    assert "24 utterances done, 0 skipped" in log
    assert errors(run, *GRAPH, "--acoustic-scale", 1) <= 2


@pytest.mark.parametrize("units", [["--units", "word"], ["--units", "char"], [], ["--lexicon", "lexicon.txt"]])
def test_ctc_learns_from_text(run, units):
    run("train", "data", "exp", "--config", "small.toml", "--criterion", "ctc", *units)
    run("decode", "exp", "data", "exp/decode")
    lexicon = units if "--lexicon" in units else []
    assert json.loads(run("score", "data", "exp/decode", *lexicon, "--json").out)["errors"] <= 3
    assert json.loads(run("evaluate", "exp", "data", *lexicon, "--json").out)["loss"] < 0.1


def test_ctc_learns_from_labels(run):
    run(*training("ctc"))
    assert errors(run, "--words", "words.txt") <= 3


def test_lfmmi_learns_from_a_flat_start(run):
    run(*training("lfmmi"), "--subsampling", 2, "--epochs", 15)
    assert errors(run, *GRAPH) <= 3


def test_sgd_with_chunk_updates_learns(run):
    Path("small.toml").write_text(SMALL.replace("learning_rate = 0.01", 'name = "sgd"\nlearning_rate = 0.05'))
    run(*training("ce"), "--update", "chunk", "--chunk-frames", 10, "--epochs", 8)
    assert errors(run, *GRAPH, "--acoustic-scale", 1) <= 2


@pytest.mark.parametrize("name", ["mmi", "boosted", "smoothed", "smbr", "mpfe"])
def test_lattice_training_improves_its_objective_and_keeps_the_priors(run, name):
    run(*training("ce", "ce"), "--epochs", 1)
    run(*training(name), "--init", "ce", "--epochs", 3)
    before, after = (
        json.loads(run("evaluate", each, "data", *SUPERVISION[name], "--json").out) for each in ("ce", "exp")
    )
    assert after["loss"] < before["loss"] - 1e-3
    np.testing.assert_array_equal(load_model(Path("exp")).outputs.log_priors, load_model(Path("ce")).outputs.log_priors)


@pytest.mark.parametrize("name", SUPERVISION)
def test_every_criterion_passes_gradcheck(run, name):
    assert run("gradcheck", "ark:scores.ark", *SUPERVISION[name], "--tolerance", 1e-3).out.count(" ok\n") == 5


def test_a_weighted_sum_with_priors(run):
    counts = np.arange(1, 9)
    Path("counts").write_text(f"[ {' '.join(map(str, counts))} ]")
    logits = matrices("scores.ark")
    write_matrices("shifted.ark", {key: x - np.log(counts / counts.sum()) for key, x in logits.items()})
    run("derivs", "ark:shifted.ark", "ark:mmi", *SUPERVISION["mmi"])
    run("derivs", "ark:scores.ark", "ark:ce", *SUPERVISION["ce"])
    run("derivs", "ark:scores.ark", "ark:both", *SUPERVISION["smoothed"], "--class-frame-counts", "counts")
    assert_same(
        matrices("both"), {key: grad + 0.1 * matrices("ce")[key] for key, grad in matrices("mmi").items()}, 1e-6
    )


@pytest.mark.parametrize("scorer", ["tdnn", "lstm"])
def test_the_model_depends_on_the_seed_and_not_on_streams_chunks_or_threads(run, scorer):
    Path("small.toml").write_text(SMALL.replace("time_share = 0.0\nbands = 0", ""))  # with masks, as well as dropout

    def weights(folder, *flags):
        run(*training("ctc", folder), *EXACT, "--scorer", scorer, "--epochs", 1, "--threads", 1, *flags)
        return load_model(Path(folder)).scorer.weights

    usual = weights("usual")
    np.testing.assert_array_equal(weights("again"), usual)
    np.testing.assert_allclose(weights("narrow", "--streams", 2, "--chunk-frames", 3), usual, atol=2e-4)
    np.testing.assert_allclose(weights("threads", "--threads", 2), usual, atol=2e-4)
    assert np.abs(weights("seed", "--seed", 1) - usual).max() > 0.1


def test_forward_and_evaluate_agree_with_the_counted_priors(run):
    Path("small.toml").write_text(SMALL + "valid_share = 0.0\n")
    run(*training("ce"), "--epochs", 1)
    run("forward", "exp", "data", "ark:out")
    pdfs = np.concatenate(list(table("pdfs.txt").values())).astype(int)
    counts = np.bincount(pdfs) + 0.5
    log_probs = np.concatenate(list(matrices("out").values())) + np.log(counts / counts.sum())
    np.testing.assert_allclose(np.exp(log_probs).sum(1), 1, atol=1e-5)

    figures = json.loads(run("evaluate", "exp", "data", "--alignments", "ark:pdfs.txt", "--top", 2, "--json").out)
    best = np.argsort(-log_probs)[:, :2]
    assert figures["mistakes"] == (best != pdfs[:, None]).all(1).sum() > 0
    assert [figures["loss"], figures["frame_nll"]] == pytest.approx(
        [-log_probs[range(len(pdfs)), pdfs].mean()] * 2, 1e-5
    )

    key, _, first, p, second, q, closing, *_ = run("evaluate", "exp", "data", "--top", 2).out.split()
    assert (key, [int(first), int(second)], closing) == ("s0-u00", best[0].tolist(), "]")
    assert [float(p), float(q)] == pytest.approx(np.exp(log_probs[0, best[0]]), 1e-4)


@pytest.mark.parametrize("scope", ["speaker", "utterance", "global"])
def test_the_model_records_its_front_end(run, scope):
    """A shift and scale of all features is undone by CMVN, unless the statistics are the training data's."""
    Path("small.toml").write_text(SMALL + f'[features]\ncmvn_scope = "{scope}"\ndeltas = 1\nsplice = [-2, 0]\n')
    run(*training("ctc"), "--epochs", 1, "--subsampling", 2)
    run("forward", "exp", "data", "ark:before")
    features = matrices("scp:data/feats.scp")
    for key, x in features.items():
        write_matrices(f"data/feats/{key}", {"": 3 * x + 7})
    run("forward", "exp", "data", "ark:after")
    assert [len(x) for x in matrices("after").values()] == [(len(x) + 1) // 2 for x in features.values()]
    assert np.allclose(matrices("before")["s0-u00"], matrices("after")["s0-u00"], atol=1e-4) == (scope != "global")


def test_what_does_not_fit_the_model(run, fails):
    run(*training("ce", "ce"), "--epochs", 1)
    fails(*training("ce", "ce"), "--epochs", 2, saying=["already holds a trained model", "epochs was 1, and is now 2"])
    fails(
        *training("mmi"),
        "--init",
        "ce",
        "--scorer",
        "lstm",
        saying="scorer.name is lstm, but the given model has tdnn",
    )
    fails("decode", "ce", "data", "out", saying="--graph")
    fails("decode", "ce", "data", "data", *GRAPH, saying="would overwrite")
    Path("trans.mdl").write_text(transition_model(phones=5))
    fails(*training("mmi"), "--init", "ce", saying=["trans.mdl has 10 pdfs", "ce has 8"])
    Path("words.txt").write_text("a 1\n")
    fails("decode", "ce", "data", "out", *GRAPH, saying="words.txt has no symbol for 4")
    Path("HCLG.txt").write_text("0 0 17 0\n0\n")
    fails("decode", "ce", "data", "out", *GRAPH, saying=["reach 17", "16 transition-ids"])
    write_matrices("data/feats/s1-u01", {"": np.ones((9, 4))})
    fails("forward", "ce", "data", "ark:out", saying=["s1-u01: 4 columns", "the model takes 5"])


@pytest.mark.parametrize("epochs", [1, 5])
def test_divergence_leaves_no_model(fails, epochs):
    Path("small.toml").write_text(SMALL.replace("0.01", "1e25"))
    fails(*training("ce"), "--epochs", epochs, saying="diverged")
    assert not Path("exp/final.model").exists()


def test_averaging_takes_the_mean_of_the_last_epochs(run):
    """With a constant rate, a shorter run is the start of a longer one."""
    constant = SMALL.replace("[training]", 'warmup = 0.0\ndecay = "none"\n[training]')
    for folder, epochs, averaged in ("two", 2, 1), ("three", 3, 1), ("mean", 3, 2):
        Path("small.toml").write_text(f"{constant}average_epochs = {averaged}\n")
        run(*training("ce", folder), "--epochs", epochs)
    two, three, mean = (load_model(Path(folder)).scorer.weights for folder in ("two", "three", "mean"))
    np.testing.assert_allclose(mean, (two + three) / 2, atol=1e-6)


@pytest.mark.parametrize(("speakers", "held_out"), [(20, 2 * 3 * 3), (4, 3 * 3)])
def test_the_hold_out_keeps_speakers_and_speed_copies_together(speakers, held_out):
    originals = {f"s{s}-{u}": f"s{s}" for s in range(speakers) for u in range(60 // speakers)}
    utt2spk = {speed + key: speed + name for key, name in originals.items() for speed in ("", "sp0.9-", "sp1.1-")}
    held = held_out_keys(utt2spk, utt2spk, 0.1 if speakers == 20 else 0.05)
    assert len(held) == held_out
    groups = [
        {(utt2spk[key] if speakers == 20 else key).rpartition("-s")[2].lstrip("s") for key in part}
        for part in (utt2spk.keys() - held, held)
    ]
    assert groups[0].isdisjoint(groups[1])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_is_named(fails):
    fails("derivs", "ark:scores.ark", "ark:/dev/full", *SUPERVISION["ce"], saying="/dev/full: No space")
