"""Scoring hypotheses."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.error_rate import edit_distance, error_rate
from tests.helpers.synthetic import write_lines


def test_score_counts_missing_hypotheses_and_refuses_other_keys(run, fails, here):
    Path("ref").write_text("a x y z\nb x\nc y y\n")
    Path("hyp").write_text("b x <unk> x\na x q\nd x\n")
    result = run("score", "ref", "ark:hyp", "--ignore", "<unk>")
    assert result.out == "%WER 83.33 [ 5 / 6, 1 ins, 3 del, 1 sub ]\n"
    assert "no hypothesis" in result.err and "no reference" in result.err
    Path("hyp").write_text("d x\n")
    fails("score", "ref", "hyp", saying=["no key matches", "a, b, c", "d"])


def test_score_matches_compute_wer(run, kaldi, here):
    rng = np.random.default_rng(0)
    for name in "ref", "hyp":
        write_lines(name, {f"u{i}": rng.integers(0, 4, rng.integers(0, 12)) for i in range(200)})
    assert run("score", "ref", "hyp").out.strip() == kaldi("compute-wer --text ark:ref ark:hyp").splitlines()[0]


def test_score_details_characters_and_the_paired_test(run, here):
    keys = [f"s{i % 2}-{i}" for i in range(400)]
    write_lines("text", {key: ["ab", "c"] for key in keys})
    write_lines("utt2spk", {key: [key[:2]] for key in keys})
    write_lines("ours", {key: ["ab", "x" if i % 2 else "c"] for i, key in enumerate(keys)})
    write_lines("other", {key: ["ab", "x" if i % 2 else "c"][i < 4 :] for i, key in enumerate(keys)})
    facts = json.loads(run("score", "text", "ours", "--against", "other", "--json").out)
    assert facts["wer"] == 25
    assert facts["interval"] == pytest.approx([25 - 2.45, 25 + 2.45], abs=0.2)  # binomial: 1.96 * 25 / sqrt(400)
    assert {name: each["wer"] for name, each in facts["speakers"].items()} == {"s0": 0, "s1": 50}
    assert facts["confusions"] == [{"reference": "c", "hypothesis": "x", "count": 200}]
    assert facts["against"]["difference"] == -0.5
    assert facts["against"]["p_value"] == pytest.approx(2 / 2**4, abs=0.01)  # four utterances differ, all one way
    assert run("score", "text", "ours", "--cer").out == "%CER 12.50 [ 200 / 1600, 0 ins, 0 del, 200 sub ]\n"
    assert "200 x c -> x" in run("score", "text", "ours", "--details").out


@pytest.mark.parametrize("seed", range(30))
def test_the_edit_distance_is_the_number_of_edits(seed):
    rng = np.random.default_rng(seed)
    reference = rng.integers(0, 3, rng.integers(1, 12))
    hypothesis = rng.integers(0, 3, rng.integers(0, 12))
    aligned = error_rate({"u": list(map(str, reference))}, {"u": list(map(str, hypothesis))})
    assert edit_distance(reference, hypothesis) == edit_distance(hypothesis, reference) == aligned.errors
