"""`features`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain.util.files import read_keyed_lines
from tests.helpers.audio import noise, recordings
from tests.helpers.paths import ROOT, SHARED
from tests.helpers.synthetic import assert_same, matrices, write_lines


def test_every_container_gives_the_same_features(run, here):
    for name, kind in ("a b.wav", "WAV"), ("a.flac", "FLAC"), ("a.sph", "NIST"):
        soundfile.write(name, noise(0.5), 16000, format=kind)
    soundfile.write("float.wav", noise(0.5) / 32768, 16000, "FLOAT")
    soundfile.write("stereo.wav", np.column_stack([noise(0.5, seed=1), noise(0.5)]), 16000)
    wav = Path("a b.wav").read_bytes()
    Path("streamed").write_bytes(wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:])
    recordings(wav="a b.wav", flac="a.flac", sph="a.sph", float="float.wav", pipe="cat streamed |", stereo="stereo.wav")
    run("features", "data", "--channel", 1)
    found = matrices("scp:data/feats.scp")
    assert found["wav"].shape == (48, 40)
    assert_same(found, dict.fromkeys(["flac", "float", "pipe", "sph", "stereo", "wav"], found["wav"]))
    run("validate", "data")


@pytest.mark.parametrize(
    ("rate", "flags", "program"),
    [
        (16000, "", "compute-fbank-feats --num-mel-bins=40"),
        (8000, "--num-mel-bins 23 --use-energy", "compute-fbank-feats --use-energy=true"),
        (22050, "--kind mfcc", "compute-mfcc-feats --use-energy=false"),
        (
            44100,
            "--kind mfcc --use-energy --num-ceps 20 --num-mel-bins 30",
            "compute-mfcc-feats --num-ceps=20 --num-mel-bins=30",
        ),
    ],
)
def test_segments_and_statistics_match_kaldi(run, kaldi, here, rate, flags, program):
    soundfile.write("r.wav", noise(2, rate), rate)
    recordings(r="r.wav")
    Path("data/segments").write_text("u1 r 0 0.5\nu2 r 0.333 1.27\nu3 r 1.5 2.2\nu4 r 1 -1\n")
    Path("data/utt2spk").write_text("u1 a\nu2 b\nu3 a\nu4 b\n")
    run("features", "data", *flags.split())
    options = f"--dither=0 --sample-frequency={rate}"
    kaldi(f"extract-segments scp:data/wav.scp data/segments ark:- | {program} {options} ark:- ark:out")
    assert_same(matrices("scp:data/feats.scp"), matrices("out"), 1e-3)
    kaldi("compute-cmvn-stats --spk2utt='ark:printf \"a u1 u3\\nb u2 u4\\n\" |' scp:data/feats.scp ark:stats")
    assert_same(matrices("scp:data/cmvn.scp"), matrices("stats"), 1e-2)


@pytest.mark.parametrize(
    ("kind", "program"),
    [("fbank", "compute-fbank-feats --num-mel-bins=40"), ("mfcc", "compute-mfcc-feats --use-energy=false")],
)
def test_real_speech_matches_kaldi(run, kaldi, here, kind, program):
    if not (SHARED / "an4").is_dir():
        pytest.skip("../shared/an4 is absent")
    subprocess.run([ROOT / "egs/an4/prepare_data.sh", SHARED / "an4", "."], check=True)
    run("features", "dev", "--kind", kind)
    places = read_keyed_lines("dev/wav.scp")
    for key, place in places.items():
        soundfile.write(f"{key}.wav", *soundfile.read(place, dtype="int16"))
    write_lines("wav.scp", {key: [f"{key}.wav"] for key in places})
    kaldi(f"{program} --dither=0 scp:wav.scp ark:out")
    # The lifter magnifies float32 rounding twelvefold: Kaldi's own MFCCs are up to 1e-3 from a float64 computation.
    assert_same(matrices("scp:dev/feats.scp"), matrices("out"), 1e-3 if kind == "fbank" else 2e-3)


def test_speeds_make_a_new_directory(run, fails, here):
    soundfile.write("tone.wav", np.sin(np.arange(16000) * 2 * np.pi * 2000 / 16000) / 2, 16000)
    recordings(u="tone.wav")
    write_lines("data/text", {"u": ["hello", "there"]})
    fails("features", "data", "--speeds", "0.8,1", saying="needs --out")
    run("features", "data", "--speeds", "0.8,1,1.25", "--out", "fast")
    found = matrices("scp:fast/feats.scp")
    assert {key: len(x) for key, x in found.items()} == {"sp0.8-u": 123, "sp1.25-u": 78, "u": 98}
    assert found["sp0.8-u"][30].argmax() < found["u"][30].argmax() < found["sp1.25-u"][30].argmax()
    assert Path("fast/text").read_text() == "sp0.8-u hello there\nsp1.25-u hello there\nu hello there\n"
    assert Path("fast/spk2utt").read_text() == "sp0.8-u sp0.8-u\nsp1.25-u sp1.25-u\nu u\n"
    run("validate", "fast")


def test_unusable_audio_is_skipped_and_named(run, here):
    soundfile.write("good.wav", noise(0.5), 16000)
    soundfile.write("short.wav", noise(0.01), 16000)
    Path("junk.wav").write_bytes(b"RIFF junk")
    bad = {"a": "junk.wav", "b": "absent.wav", "c": "false |", "d": "short.wav"}
    recordings(**bad, **dict.fromkeys("efgh", "good.wav"))
    log = run("features", "data", "--allow-commands").err
    assert re.findall(r"skipping (\w): ([a-z ]+) ", log) == [
        *((key, "unreadable audio") for key in "abc"),
        ("d", "shorter than a frame"),
    ]
    assert list(matrices("scp:data/feats.scp")) == list("efgh")


def test_a_wrong_set_up_is_an_error_and_spares_the_old_features(run, fails, here, monkeypatch):
    soundfile.write("wide.wav", noise(0.5), 16000)
    soundfile.write("narrow.wav", noise(0.5, 8000), 8000)
    soundfile.write("stereo.wav", np.zeros((900, 2)), 16000)
    recordings(a="wide.wav", b="narrow.wav")
    run("features", "data", "--sample-rate", 8000)
    before = {path.name: path.read_bytes() for path in Path("data").iterdir()}
    fails("features", "data", saying=["wav.scp: b: 8000 Hz, but a has 16000 Hz"])
    fails("features", "data", "--sample-rate", 8000, "--num-mel-bins", 200, saying="too many")
    assert {path.name: path.read_bytes() for path in Path("data").iterdir()} == before

    recordings("two", s="stereo.wav", t="cat wide.wav |")
    fails("features", "two", saying=["s: it has 2 channels", "--channel"])
    fails("features", "two", "--channel", 0, "--no-pipes", saying="--no-pipes")
    Path("two/segments").write_text("u t 2 1\n")
    fails("features", "two", saying="segments: u: expected")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    fails("features", "data", saying='pip install ".[prep]"')


def test_a_model_refuses_features_of_another_kind(run, fails, here):
    soundfile.write("a.wav", noise(0.5), 16000)
    recordings(a="a.wav")
    write_lines("data/text", {"a": ["yes"]})
    run("features", "data")
    run("train", "data", "exp", "--criterion", "ctc", "--epochs", 1)
    run("features", "data", "--sample-rate", 8000)
    fails("decode", "exp", "data", "out", saying=["sample_rate 8000", "sample_rate 16000"])


def record(folder, takes, words, rng):
    """Each letter of a word is a tone, and each speaker has a pitch."""
    Path(folder).mkdir(parents=True)
    lists = {"wav.scp": {}, "text": {}, "utt2spk": {}}
    for take in range(takes):
        key = f"{Path(folder).name}{take % 4}-{take:03}"
        said = rng.choice(["ab", "ba", "cd", "dca"], words())
        pitch = 1 + take % 4 / 50
        hertz = [0, *(tone for word in said for tone in [*(500 * (1 + "abcd".index(letter)) for letter in word), 0])]
        samples = np.concatenate(
            [np.sin(np.arange(rng.integers(700, 1200)) * 2 * np.pi * pitch * f / 8000) for f in hertz]
        )
        soundfile.write(f"{folder}/{key}.wav", samples / 4 + rng.normal(0, 0.01, len(samples)), 8000)
        lists["wav.scp"][key] = [f"{folder}/{key}.wav"]
        lists["text"][key] = said
        lists["utt2spk"][key] = [key[:-4]]
    for name, values in lists.items():
        write_lines(f"{folder}/{name}", values)


def test_the_tutorial(here):
    rng = np.random.default_rng(0)
    for part, takes in ("train", 40), ("dev", 8), ("test", 12):
        record(f"data/{part}", takes, lambda: rng.integers(1, 3), rng)
    Path("lexicon.txt").write_text("ab A B\nba B A\ncd C D\ndca D C A\n")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    path = f"PATH={Path(sys.executable).parent}:$PATH\n"
    done = subprocess.run([shutil.which("bash"), "-ec", path + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rates = [float(rate) for rate in re.findall(r"^%WER (\S+)", done.stdout, re.MULTILINE)]
    assert len(rates) >= 3 and max(rates) <= 10
