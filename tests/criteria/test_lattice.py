from pathlib import Path

import numpy as np
import pytest

from tests.helpers.synthetic import (
    PDFS,
    assert_same,
    dense_posteriors,
    floats,
    matrices,
    pdf_of,
    phone_of,
    random_lattice,
    transition_model,
    write_lines,
    write_matrices,
)

K = 0.7
LM = 0.6
SILENCE = [1, 3]


def enumerated(criterion, x, reference, paths, *, boost=0.0, one_class=True, drop=False):
    ids = np.array([path for path, _ in paths])
    frames = np.arange(len(x))
    visits = np.eye(PDFS)[pdf_of(ids)]
    silent = np.isin(phone_of(ids), SILENCE)
    score = K * (visits * x).sum((1, 2)) - LM * np.array([cost for _, cost in paths])
    score += boost * ((phone_of(ids) != phone_of(reference)) & ~silent).sum(1)
    total = np.logaddexp.reduce(score)
    posterior = np.exp(score - total)
    if criterion == "mmi":
        grad = K * (np.tensordot(posterior, visits, 1) - np.eye(PDFS)[pdf_of(reference)])
        grad[drop & ~(pdf_of(ids) == pdf_of(reference)).any(0)] = 0
        return total - K * x[frames, pdf_of(reference)].sum(), grad
    unit = pdf_of if criterion == "smbr" else phone_of
    same = unit(ids) == unit(reference)
    both_silent = silent & np.isin(phone_of(reference), SILENCE)
    errors = len(x) - (same | both_silent if one_class else same & ~silent).sum(1)
    risk = posterior @ errors
    return risk, K * np.tensordot(posterior * (errors - risk), visits, 1)


@pytest.mark.parametrize(
    ("criterion", "flags", "options"),
    [
        ("mmi", ["--no-drop-frames"], {}),
        ("mmi", ["--drop-frames"], {"drop": True}),
        ("mmi", ["--no-drop-frames", "--boost", 0.4], {"boost": 0.4}),
        ("smbr", ["--one-silence-class"], {}),
        ("smbr", ["--no-one-silence-class"], {"one_class": False}),
        ("mpfe", [], {}),
        ("mpfe", ["--no-one-silence-class"], {"one_class": False}),
    ],
)
def test_matches_the_enumeration_of_all_paths(run, here, criterion, flags, options):
    rng = np.random.default_rng(0)
    texts = []
    scores = {}
    references = {}
    losses = {}
    grads = {}
    for key in (f"u{i}" for i in range(25)):
        frames = rng.integers(1, 10)
        text, paths = random_lattice(rng, frames)
        texts.append(f"{key}\n{text}\n")
        scores[key] = rng.normal(0, 2, (frames, PDFS))
        references[key] = rng.integers(1, 17, frames)
        losses[key], grads[key] = enumerated(criterion, scores[key], references[key], paths, **options)
    Path("lat").write_text("".join(reversed(texts)))
    Path("mdl").write_text(transition_model())
    write_matrices("x", scores)
    write_lines("ali", references)
    files = "--lattices", "ark:lat", "--alignments", "ark:ali", "--transition-model", "mdl", "--losses", "ark:loss"
    scales = "--acoustic-scale", K, "--lm-scale", LM, "--silence-phones", "3:1", "--max-dropped", 1
    run("derivs", "ark:x", "ark:grad", "--criterion", criterion, *files, *scales, *flags)
    assert_same(matrices("grad"), grads, 1e-5)
    assert_same(floats("loss"), losses, 1e-5)


GOLDEN = (
    "--lattices",
    "ark:golden/lat.ark",
    "--alignments",
    "ark:golden/ali.ark",
    "--transition-model",
    "golden/trans.mdl",
)


def golden_derivs(run, tmp_path, flags):
    """On Kaldi's scale."""
    outputs = f"ark:{tmp_path}/grad", "--losses", f"ark,t:{tmp_path}/loss"
    log = run("derivs", "ark:golden/loglikes.ark", *outputs, *GOLDEN, "--criterion", *flags.split()).err
    return {key: grad / -0.1 for key, grad in matrices(tmp_path / "grad").items()}, tmp_path / "loss", log


def columns(path):
    return {key: [float(value) for value in rest] for key, *rest in map(str.split, Path(path).read_text().splitlines())}


@pytest.mark.parametrize(
    ("flags", "name", "totals"),
    [
        ("mmi --no-drop-frames", "mmi_grad", "den"),
        ("mmi --no-drop-frames", "mmi_grad_nocancel", "den"),
        ("mmi", "mmi_grad_drop", "den"),
        ("mmi --drop-by transition-id", "mmi_grad_drop_tid", "den"),
        ("mmi --no-drop-frames --boost 0.1 --silence-phones 1", "bmmi_grad", "bmmi"),
        ("mmi --no-drop-frames --boost 0.1 --silence-phones 1 --max-silence 1", "bmmi_maxsil1_grad", "bmmi_maxsil1"),
    ],
)
def test_mmi_matches_kaldis_files(run, an4, tmp_path, flags, name, totals):
    grads, losses, _ = golden_derivs(run, tmp_path, flags)
    assert_same(grads, dense_posteriors(f"golden/{name}.txt.gz", 208), 1e-4)
    pdf = np.r_[0, np.loadtxt("golden/tid_table.txt", int, usecols=1)]
    run("copy", "int-vector", "ark:golden/ali.ark", f"ark,t:{tmp_path}/ali")
    alignments = columns(tmp_path / "ali")
    found = columns(losses)
    for key, x in matrices("golden/loglikes.ark").items():
        numerator = 0.1 * x[range(len(x)), pdf[np.array(alignments[key], int)]].sum(dtype=float)
        assert found[key][0] + numerator == pytest.approx(columns(f"golden/{totals}_loglike.txt")[key][0], abs=5e-4)


@pytest.mark.parametrize(("criterion", "name"), [("smbr", "smbr"), ("mpfe", "mpe")])
@pytest.mark.parametrize(("flag", "suffix"), [("--one-silence-class", "_onesil"), ("--no-one-silence-class", "")])
def test_risk_matches_kaldis_files(run, an4, tmp_path, criterion, name, flag, suffix):
    grads, losses, log = golden_derivs(run, tmp_path, f"{criterion} --silence-phones 1 {flag}")
    assert_same(grads, dense_posteriors(f"golden/{name}{suffix}_grad.txt.gz", 208), 5e-4)
    expected = columns(f"golden/{name}{suffix}_acc.txt")
    risks = floats(losses)
    for key, (accuracy, frames) in expected.items():
        assert 1 - risks[key] / frames == pytest.approx(accuracy, abs=1e-5)
    accuracies, lengths = np.array(list(expected.values())).T
    logged = float(log.split("expected accuracy ")[1].split()[0])
    assert logged == pytest.approx(np.average(accuracies, weights=lengths), abs=1e-5)


RESCORED = "lattice-rescore-mapped golden/trans.mdl ark:golden/lat.ark ark:golden/loglikes.ark ark:-"


TO_PDFS = "post-to-pdf-post golden/trans.mdl ark:- ark:-"


@pytest.mark.parametrize(("criterion", "program"), [("smbr", "smbr"), ("mpfe", "mpe")])
@pytest.mark.parametrize("one_class", [True, False])
def test_risk_with_several_silence_phones_matches_kaldi(run, an4, kaldi, tmp_path, criterion, program, one_class):
    options = f"--acoustic-scale=0.1 --lm-scale=0.8 --silence-phones=1:14:27:28 --one-silence-class={one_class}"
    posteriors = f"lattice-to-{program}-post {options.lower()} golden/trans.mdl ark:golden/ali.ark ark:- ark:-"
    kaldi(f"{RESCORED} | {posteriors} | {TO_PDFS} > {tmp_path}/kaldi")
    flag = "--one-silence-class" if one_class else "--no-one-silence-class"
    grads, _, _ = golden_derivs(run, tmp_path, f"{criterion} --lm-scale 0.8 --silence-phones 28:1:14:27 {flag}")
    assert_same(grads, dense_posteriors(tmp_path / "kaldi", 208), 5e-4)


def test_boosting_with_several_silence_phones_matches_kaldi(run, an4, kaldi, tmp_path):
    options = "--b=0.3 --silence-phones=1:14:27 --max-silence=0.5"
    boosted = f"lattice-boost-ali {options} golden/trans.mdl ark:- ark:golden/ali.ark ark:-"
    kaldi(f"ali-to-post ark:golden/ali.ark ark:- | {TO_PDFS} > {tmp_path}/numerator")
    difference = f"sum-post --scale2=-1 ark:{tmp_path}/numerator ark:- ark:{tmp_path}/kaldi"
    kaldi(f"{RESCORED} | {boosted} | lattice-to-post --acoustic-scale=0.1 ark:- ark:- | {TO_PDFS} | {difference}")
    grads, _, _ = golden_derivs(
        run, tmp_path, "mmi --no-drop-frames --boost 0.3 --silence-phones 1:14:27 --max-silence 0.5"
    )
    assert_same(grads, dense_posteriors(tmp_path / "kaldi", 208), 5e-4)
