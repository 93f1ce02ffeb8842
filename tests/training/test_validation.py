"""Validation's figures, and the log and events that keep them."""

import json
import re
import struct
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from seqtrain.training.metrics import read_metrics
from tests.helpers.processes import stopped
from tests.helpers.runs import faulty, table, training, weights
from tests.helpers.synthetic import SMALL, SUPERVISION, write_lines

pytestmark = pytest.mark.usefixtures("corpus")

CHOOSY = """
from pathlib import Path
from seqtrain import Skip
from seqtrain.criteria.ce import CrossEntropy

class Ce(CrossEntropy):
    def prepare(self, key, num_frames):
        return key, super().prepare(key, num_frames)

    def compute(self, scores, supervisions):
        results = super().compute(scores, [pdfs for _, pdfs in supervisions])
        unwanted = Path("unwanted").read_text().split()
        return [Skip("unwanted") if key in unwanted else each for (key, _), each in zip(supervisions, results)]

    def occupancies_by_name(self, scores, supervision):
        return {}
"""


@pytest.mark.parametrize("skipped", [1, 4])
def test_validation_skips_are_tallied_and_are_no_divergence(run, skipped):
    held = list(table("data/text"))[:4]
    Path("valid").mkdir()
    for name in "feats.scp", "utt2spk":
        lines = table(f"data/{name}")
        write_lines(f"valid/{name}", {key: lines.pop(key) for key in held})
        write_lines(f"data/{name}", lines)
    Path("choosy.py").write_text(CHOOSY)
    Path("unwanted").write_text(" ".join(held[:skipped]))
    flags = "--criterion", "choosy:Ce", *SUPERVISION["ce"][2:], "--valid", "valid", "--epochs", 2, "--patience", 3
    log = run("train", "data", "exp", "--config", "small.toml", *flags).err

    assert f"validation: {4 - skipped} utterances done, {skipped} skipped (unwanted: {skipped})" in log
    assert f"skipping {held[0]}: unwanted" in log
    assert ("no validation loss" in log) == (skipped == 4)
    assert [each.valid_skipped for each in read_metrics(Path("exp"))] == [skipped] * 2
    np.testing.assert_array_equal(weights("exp"), weights("exp/epoch-2.model"))


def test_the_error_rate_of_ctc_is_that_of_decode_and_score(run):
    flags = "--criterion", "ctc", "--units", "word", "--epochs", 2, "--valid", "data"
    log = run("train", "data", "exp", "--config", "small.toml", *flags).err
    run("decode", "exp", "data", "exp/decode")
    expected = json.loads(run("score", "data", "exp/decode", "--json").out)["wer"]
    last = read_metrics(Path("exp"))[-1]
    assert 0 < expected == pytest.approx(last.valid_error_rate) and last.valid_error_unit == "word"
    assert f"word error rate {expected:.2f}%" in log
    assert f"{expected:.2f}% of words" in run("report", "exp", "-o", "-").out


@pytest.mark.parametrize(("name", "unit"), [("ce", "frame"), ("smoothed", "frame"), ("lfmmi", None)])
def test_the_frame_error_rate_is_that_of_evaluate(run, name, unit):
    run(*training(name), "--epochs", 1, "--valid", "data")
    (metrics,) = read_metrics(Path("exp"))
    assert metrics.valid_error_unit == unit
    if name == "ce":
        expected = json.loads(run("evaluate", "exp", "data", *SUPERVISION["ce"], "--json").out)["mistake_rate"]
        assert 0 < 100 * expected == pytest.approx(metrics.valid_error_rate)


def test_the_log_keeps_every_start_with_its_times(run, fails):
    write_lines("ali.txt", dict(list(table("ali.txt").items())[1:]))
    stopped("SIGTERM 9 9", *faulty())
    Path("fault").write_text("raise 1 1")
    fails(*faulty(), saying="on fire")
    Path("fault").unlink()
    shown = run(*faulty()).err.splitlines()

    lines = [line.split(" ", 2) for line in Path("exp/train.log").read_text().splitlines()]
    moments = [datetime.fromisoformat(f"{day} {time}") for day, time, _ in lines]
    texts = [text for _, _, text in lines]
    assert moments == sorted(moments) and (datetime.now().astimezone() - moments[0]).seconds < 600
    assert texts[0].startswith("seqtrain train data exp") and texts[-len(shown) :] == shown
    assert sum(text.startswith("warning: skipping s0-u00") for text in texts) == 3
    assert any(re.match("error: .*on fire", text) for text in texts)


def read_events(folder):
    """Parse TensorBoard's records: a length, its checksum, the event, and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    for path in sorted(Path(folder).iterdir()):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def test_tensorboard_gets_every_epoch_even_of_a_run_that_began_without_it(run):
    pytest.importorskip("tensorboardX", reason="tensorboardX is not installed")
    stopped("SIGTERM 9 9", *faulty())
    run(*faulty(), "--tensorboard")
    values = {
        (each.tag, event.step): each.simple_value
        for event in read_events("exp/tensorboard")
        for each in event.summary.value
    }
    for metrics in read_metrics(Path("exp")):
        assert values["valid/loss", metrics.epoch] == pytest.approx(metrics.valid["loss"])
        assert values["train/accuracy", metrics.epoch] == pytest.approx(metrics.train["accuracy"])


def test_a_window_that_is_cut_short_says_how_to_allow_more(run):
    def updates(folder, settings):
        Path("small.toml").write_text(f"{SMALL}window_frames = 200\nvalid_share = 0.0\n{settings}")
        log = run(*training("ce", folder), "--epochs", 1).err
        return read_metrics(Path(folder))[0].updates, "raise training.window_scores to 1600" in log

    assert updates("cut", "window_scores = 8") == (24, True)
    assert updates("whole", "window_scores = 1600") == (6, False)
