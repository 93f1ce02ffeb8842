"""Every criterion against the answers that tests/stored/ask_kaldi.py got from Kaldi. It needs no Kaldi itself."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.paths import STORED
from tests.helpers.runs import table
from tests.helpers.synthetic import assert_same, floats, matrices, pdf_of

ALIGNED = "--alignments ark:alignments.ark --transition-model trans.mdl"
ON_LATTICES = f"{ALIGNED} --lattices ark:lattices.ark"


@pytest.fixture
def derivs(run, tmp_path, monkeypatch):
    """Gives the losses, and the gradients on Kaldi's scale."""
    monkeypatch.chdir(STORED / "kaldi")

    def compute(flags, acoustic_scale=1.0):
        outputs = f"ark:{tmp_path}/grad", "--losses", f"ark:{tmp_path}/loss"
        assert "4 utterances done" in run("derivs", "ark:scores.ark", *outputs, "--criterion", *flags.split()).err
        grads = {key: grad / -acoustic_scale for key, grad in matrices(tmp_path / "grad").items()}
        return floats(tmp_path / "loss"), grads

    return compute


def per_frame(losses):
    return sum(losses.values()) / sum(map(len, matrices("scores.ark").values()))


def test_cross_entropy(derivs):
    losses, grads = derivs(f"ce {ALIGNED}")
    assert_same(grads, matrices("ce.grad"), 1e-5)
    assert per_frame(losses) == pytest.approx(float(Path("ce.loss").read_text()), abs=1e-5)


def test_ctc(derivs):
    losses, grads = derivs("ctc --labels ark:labels.ark")
    assert_same(grads, matrices("ctc.grad"), 1e-5)
    assert_same({key: -loss for key, loss in losses.items()}, floats("ctc.total"), 1e-4)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("mmi", "--no-drop-frames"),
        ("mmi-dropped", ""),
        ("boosted", "--no-drop-frames --boost 0.3 --silence-phones 1 --max-silence 0.5"),
    ],
)
def test_mmi(derivs, name, flags):
    losses, grads = derivs(f"mmi {ON_LATTICES} {flags}", 0.1)
    assert_same(grads, matrices(f"{name}.grad"), 1e-5)
    for key, x in matrices("scores.ark").items():
        pdfs = pdf_of(np.array(table("alignments.ark")[key], int))
        reference_score = 0.1 * x[np.arange(len(x)), pdfs].sum()
        assert losses[key] + reference_score == pytest.approx(floats(f"{name}.total")[key], abs=1e-4)


@pytest.mark.parametrize("criterion", ["smbr", "mpfe"])
@pytest.mark.parametrize(("suffix", "flag"), [("", "--no-one-silence-class"), ("-one-silence", "")])
def test_minimum_risk(derivs, criterion, suffix, flag):
    losses, grads = derivs(f"{criterion} {ON_LATTICES} --lm-scale 0.8 --silence-phones 1:2 {flag}", 0.1)
    assert_same(grads, matrices(f"{criterion}{suffix}.grad"), 1e-5)
    assert 1 - per_frame(losses) == pytest.approx(float(Path(f"{criterion}{suffix}.accuracy").read_text()), abs=1e-5)


@pytest.mark.parametrize("numerators", ["ark:numerators.fsts", "ark:training.fsts --transition-model chain.mdl"])
def test_lattice_free_mmi(derivs, numerators):
    losses, grads = derivs(f"lfmmi --den-graph den.fst --num-graphs {numerators}")
    assert_same(grads, matrices("lfmmi.grad"), 1e-4)
    assert_same({key: -loss for key, loss in losses.items()}, floats("lfmmi.total"), 1e-3)


def test_the_stored_answers_tell_the_criteria_apart(monkeypatch):
    monkeypatch.chdir(STORED / "kaldi")
    answers = [np.concatenate(list(matrices(path).values())) for path in sorted(Path().glob("*.grad"))]
    assert len(answers) == 10
    assert all(np.abs(one - other).max() > 0.01 for i, one in enumerate(answers) for other in answers[:i])
