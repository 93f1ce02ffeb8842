"""Every row of ../shared/inputs/README.md, in its order, through the command line."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.graphs import ctc_occupancies
from tests.helpers.runs import table
from tests.helpers.synthetic import assert_same, dense_posteriors, floats, matrices, stored_posteriors

pytestmark = pytest.mark.usefixtures("inputs")


KEYS = ["spk1-u01", "spk1-u02", "spk2-u03", "spk2-u12"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def without(values, key):
    return {name: value for name, value in values.items() if name != key}


def assert_skipped(result, key, *reasons):
    (warning,) = [line for line in result.err.splitlines() if line.startswith(f"warning: skipping {key}: ")]
    assert all(reason in warning for reason in reasons)
    assert "3 utterances done, 1 skipped" in result.err


@pytest.mark.parametrize(
    ("rspecifier", "expected", "tolerance"),
    [
        ("scp:feats/clean.scp", "clean", 0),
        ("ark:feats/clean.txt", "clean", 1e-5),
        ("ark,t:feats/crlf.txt", "clean", 1e-5),
        ("ark:gunzip -c feats/clean.ark.gz|", "clean", 0),
        ("ark,s,cs,o:feats/clean.ark.gz", "clean", 0),
        ("scp:feats/space-in-path.scp", "clean", 0),
        ("ark:feats/compressed.ark", "compressed-decoded", 1e-5),
        ("scp:feats/ranges.scp", "ranges-decoded", 0),
    ],
)
def test_matrices(run, out, rspecifier, expected, tolerance):
    result = run("copy", "matrix", rspecifier, f"ark:{out}")
    assert_same(matrices(out), matrices(f"feats/{expected}.ark"), tolerance)
    assert ("clipped" in result.err) == ("ranges" in rspecifier)
    assert tolerance or out.read_bytes() == Path(f"feats/{expected}.ark").read_bytes()


def test_cmvn_statistics(run, out):
    stats = matrices("feats/cmvn-speaker.ark")
    assert {key: (each.shape, each.dtype) for key, each in stats.items()} == dict.fromkeys(
        ["spk1", "spk2"], ((2, 6), float)
    )
    rows = run("copy", "matrix", "feats/cmvn-global.ark", "-", "--text").out.strip(" []\n").splitlines()
    assert np.loadtxt(rows).shape == (2, 6)
    assert np.loadtxt(rows)[0, 5] == 171


@pytest.mark.parametrize(
    ("rspecifier", "saying"),
    [
        ("scp:feats/range-too-far.scp", ["range-too-far.scp", "spk1-u02", "30:99"]),
        ("ark:feats/cmvn-global.ark", ["cmvn-global.ark", "no keys"]),
        ("ark:feats/truncated.ark", ["truncated.ark", "spk2-u03", "cut short"]),
        ("ark:gunzip -c feats/no-trailer.ark.gz 2>/dev/null|", ["gunzip -c feats/no-trailer.ark.gz", "status 1"]),
        ("ark:feats/no-trailer.ark.gz", ["no-trailer.ark.gz"]),
        ("scp:feats/missing-ark.scp", ["missing-ark.scp", "spk1-u02"]),
        ("scp:feats/duplicate-key.scp", ["duplicate-key.scp", "duplicate key spk1-u02"]),
        ("ark:feats/pickled.ark", ["pickled.ark", "not a Kaldi matrix"]),
    ],
)
def test_bad_matrices(fails, out, rspecifier, saying):
    fails("copy", "matrix", rspecifier, f"ark:{out}", saying=saying)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize(
    ("rspecifier", "kept"),
    [("ark,p:feats/truncated.ark", KEYS[:2]), ("scp,p:feats/missing-ark.scp", KEYS[:1] + KEYS[2:])],
)
def test_permissive_tables(run, out, rspecifier, kept):
    assert "warning" in run("copy", "matrix", rspecifier, f"ark:{out}").err
    assert_same(matrices(out), {key: matrices("feats/clean.ark")[key] for key in kept})


@pytest.fixture
def ctc(run, out):
    def derivs(labels, logits="ctc/logits.ark"):
        flags = "--criterion", "ctc", "--labels", f"ark:ctc/{labels}.txt", "--losses", f"ark,t:{out}.loss"
        return run("derivs", f"ark:{logits}", f"ark:{out}", *flags), floats(f"{out}.loss"), matrices(out)

    return derivs


@pytest.mark.parametrize(("name", "reason"), [("nan", "frame 7"), ("zero-frames", "no frames")])
def test_unusable_matrices(run, ctc, out, tmp_path, name, reason):
    _, _, expected = ctc("labels", "feats/clean.ark")
    result, _, grads = ctc("labels", f"feats/{name}.ark")
    assert_skipped(result, "spk1-u02", reason)
    assert_same(grads, without(expected, "spk1-u02"))

    run("copy", "matrix", f"ark:feats/{name}.ark", f"ark,scp:{tmp_path}/feats.ark,{tmp_path}/feats.scp")
    flags = "--criterion", "ctc", "--labels", "ark:ctc/labels.txt", "--epochs", 1
    assert_skipped(run("train", tmp_path, tmp_path / "exp", *flags), "spk1-u02", reason)
    assert_skipped(run("forward", tmp_path / "exp", tmp_path, f"ark:{out}"), "spk1-u02", reason)
    assert all(np.isfinite(scores).all() for scores in matrices(out).values())


@pytest.mark.parametrize(
    ("labels", "changed"),
    [
        ("labels", {}),
        ("empty-target", {"spk1-u02": 87.6550}),
        ("one-label-last", {"spk2-u12": 73.1903}),
        ("trailing-blank-line", {}),
    ],
)
def test_ctc_labels(ctc, labels, changed):
    _, losses, grads = ctc(labels)
    assert_same(losses, floats("ctc/loss.txt") | changed, 1e-4)
    expected = matrices("ctc/grad.ark")
    for key in changed:
        log_probs = matrices("ctc/logits.ark")[key].astype(float)
        log_probs -= np.logaddexp.reduce(log_probs, axis=1, keepdims=True)
        own_labels = [int(label) for label in table(f"ctc/{labels}.txt")[key]]
        expected[key] = np.exp(log_probs) - ctc_occupancies(log_probs, own_labels)
    assert_same(grads, expected, 1e-5)


def test_ctc_with_too_many_labels(ctc):
    result, losses, _ = ctc("too-many-labels")
    assert_skipped(result, "spk2-u12", "32 labels", "30")
    assert_same(losses, without(floats("ctc/loss.txt"), "spk2-u12"), 1e-4)


def test_ctc_label_out_of_range(fails, out):
    flags = "--criterion", "ctc", "--labels", "ark:ctc/label-out-of-range.txt"
    fails(
        "derivs", "ark:ctc/logits.ark", f"ark:{out}", *flags, saying=["out-of-range.txt", "spk2-u03", "label 5", "1..4"]
    )
    assert not out.exists()


def test_long_ctc(ctc):
    _, losses, grads = ctc("long-labels", "ctc/long-logits.ark")
    assert list(losses.values()) == pytest.approx([4086.025], abs=2e-3)
    assert all(np.isfinite(grad).all() for grad in grads.values())


def mmi_command(out, alignments="clean.ark", lattices="clean.ark"):
    files = "--alignments", f"ark:ali/{alignments}", "--lattices", f"ark:lat/{lattices}"
    return (
        "derivs",
        "ark:model/loglikes.ark",
        f"ark:{out}",
        "--criterion",
        "mmi",
        *files,
        "--transition-model",
        "model/final.mdl",
    )


@pytest.mark.parametrize("name", ["clean.txt", "clean.gz"])
def test_alignments(run, out, name):
    run("copy", "int-vector", f"ark:ali/{name}", f"ark:{out}")
    assert out.read_bytes() == Path("ali/clean.ark").read_bytes()


@pytest.mark.parametrize(
    ("files", "key", "reasons"),
    [
        ({"alignments": "one-missing.ark"}, "spk1-u02", ["no alignment"]),
        ({"alignments": "two-frames-short.ark"}, "spk2-u03", ["56", "58"]),
        ({"lattices": "one-empty.ark"}, "spk1-u02", ["empty lattice"]),
    ],
)
def test_one_unusable_supervision(run, out, files, key, reasons):
    run(*mmi_command(out))
    expected = without(matrices(out), key)
    assert_skipped(run(*mmi_command(out, **files)), key, *reasons)
    assert_same(matrices(out), expected, 1e-5 if "lattices" in files else 0)  # that file's costs were rounded as text


def test_subsampled_alignments(run, fails, out):
    flags = "--criterion", "ce", "--alignments", "ark:ali/subsampled.ark", "--transition-model", "model/chain.trans_mdl"
    fails("train", "data/clean", out, *flags, saying=["subsampling factor of 3", "--subsampling"])
    assert (
        "4 utterances done, 0 skipped" in run("train", "data/clean", out, *flags, "--subsampling", 3, "--epochs", 1).err
    )


def test_alignments_of_another_model(fails, out):
    fails(*mmi_command(out, "other-model.ark"), saying=["other-model.ark", "spk1-u01", "transition-id 2", "1..16"])


def test_posteriors_as_alignments(fails, out):
    fails(*mmi_command(out, "posteriors.ark"), saying=["posteriors.ark", "spk1-u01", "not an integer vector"])


@pytest.mark.parametrize("name", ["clean.ark", "clean.txt", "clean.gz", "non-compact.ark"])
def test_lattices(name):
    assert_same(stored_posteriors(f"lat/{name}", 17)[1], dense_posteriors("lat/post.txt", 17), 1e-4)


def test_lattices_without_the_reference(run, out):
    log = run(*mmi_command(out, lattices="reference-pruned.ark"), "--drop-frames").err
    lines = map(str.split, Path("lat/reference-pruned-frames.txt").read_text().splitlines())
    dropped = {key: [int(frame) for frame in frames] for key, *frames in lines}
    assert f"dropped frames {sum(map(len, dropped.values()))} " in log
    assert not any(grad[dropped[key]].any() for key, grad in matrices(out).items())
    run(*mmi_command(out, lattices="reference-pruned.ark"), "--no-drop-frames")
    assert {key: np.flatnonzero(grad.any(axis=1)).tolist() for key, grad in matrices(out).items()} == dropped


def test_const_and_text_graphs(run):
    vector, const, text = (
        run("copy", "fst", f"fst/{name}", "-", "--text").out for name in ("den.fst", "den-const.fst", "den.txt")
    )
    assert vector == const == text
    assert len(vector.splitlines()) == len(Path("fst/den.txt").read_text().splitlines())


def test_a_decoding_graph_is_no_denominator(run, fails, out):
    facts = json.loads(run("info", "fst/HCLG.fst", "--json").out)
    assert (facts["states"], facts["arcs"]) == (17, 35)
    flags = "--criterion", "lfmmi", "--den-graph", "fst/HCLG.fst", "--num-graphs", "ark:/dev/null"
    fails("derivs", "ark:model/loglikes.ark", f"ark:{out}", *flags, saying=["HCLG.fst", "reach 16", "8 pdfs"])


def trained(run, name, folder):
    result = run("train", f"data/{name}", folder, "--criterion", "ctc", "--units", "word", "--epochs", 1)
    assert "4 utterances done, 0 skipped" in result.err
    run("validate", f"data/{name}")
    return (folder / "final.model").read_bytes()


@pytest.mark.parametrize("name", ["tabs", "crlf", "unsorted"])
def test_data_directories(run, tmp_path, name):
    assert trained(run, name, tmp_path / name) == trained(run, "clean", tmp_path / "clean")


def test_non_ascii_keys(run, out):
    trained(run, "non-ascii", out)
    run("decode", out, "data/non-ascii", out)
    written, given = (
        sorted(line.split()[0] for line in path.read_bytes().splitlines())
        for path in (out / "text", Path("data/non-ascii/text"))
    )
    assert written == given
    assert any("zoë".encode() in key for key in written)


def test_an_empty_transcript(run, out):
    assert trained(run, "empty-transcript", out / "empty") != trained(run, "clean", out / "clean")
    assert json.loads(run("info", "data/empty-transcript", "--json").out)["words"] == 6
