"""Word times follow the features' own frame shift, and a model keeps to the one that it was trained on."""

import json
from pathlib import Path

import pytest

from seqtrain.features.frame_shift import frame_shift_of
from seqtrain.kaldi.data_dir import DataDir
from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.synthetic import matrices, write_lines


def test_a_frame_at_22050_hz_is_220_samples(run, here):
    Path("a.wav").write_bytes(encoded(noise(2, 22050), rate=22050))
    recordings(a="a.wav")
    run("features", "data")
    assert frame_shift_of(DataDir(Path("data"))) == 220 / 22050
    Path("data/features.json").unlink()
    assert frame_shift_of(DataDir(Path("data"))) == 220 / 22050


def last_time():
    return float(Path("out/ctm").read_text().split()[-3])


@pytest.mark.parametrize("name", ["frame_shift", "utt2dur", "segments"])
def test_a_model_records_the_shift_and_align_uses_it(run, fails, corpus, name):
    seconds = {key: 0.025 + 0.02 * (len(x) - 0.6) for key, x in matrices("scp:data/feats.scp").items()}
    if name == "frame_shift":
        Path("data/frame_shift").write_text("0.02\n")
    else:
        write_lines(f"data/{name}", {key: [t] if name == "utt2dur" else ["r", 1, 1 + t] for key, t in seconds.items()})
    run("train", "data", "exp", "--criterion", "ctc", "--units", "word", "--subsampling", 1, "--epochs", 1)
    assert json.loads(run("info", "exp", "--json").out)["frame_shift"] == 0.02
    Path("data", name).unlink()
    run("lang", "lexicon.txt", "lang", "--model", "exp")
    run("align", "exp", "data", "lang", "out", "--frame-shift", 0.01)
    at_10_ms = last_time()
    run("align", "exp", "data", "lang", "out")
    assert last_time() == pytest.approx(2 * at_10_ms) and at_10_ms > 0

    Path("data/frame_shift").write_text("0.01")
    fails("decode", "exp", "data", "out", saying="a frame every 10 ms, but the model takes one every 20")


def test_an_unknown_shift_is_not_assumed_in_silence(run, corpus):
    run("train", "data", "exp", "--criterion", "ctc", "--units", "word", "--subsampling", 1, "--epochs", 1)
    run("lang", "lexicon.txt", "lang", "--model", "exp")
    assert "times assume 10 ms" in run("align", "exp", "data", "lang", "out").err
