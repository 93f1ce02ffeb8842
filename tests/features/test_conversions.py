"""The usual commands of wav.scp give what the programs themselves give, with no program on PATH."""

import io
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain.features.converting import open_listed_audio
from tests.helpers.audio import noise, recordings
from tests.helpers.paths import ROOT
from tests.helpers.synthetic import matrices

PATH = os.pathsep.join([os.environ["PATH"], str(ROOT / ".converters" / "bin")])


def shell(command):
    if not all(shutil.which(program, path=PATH) for program in ("sox", "flac", "ffmpeg")):
        pytest.skip("SoX, FLAC or FFmpeg is not installed: run `make oracles`")
    return subprocess.run(command, shell=True, env={"PATH": PATH}, capture_output=True, check=True).stdout


def converted(command):
    with open_listed_audio(f"{command} |", "key") as audio:
        return np.concatenate(list(audio.blocks())), audio.rate


@pytest.fixture
def tones(here, monkeypatch):
    """Two channels of tones that every resampler passes, long enough for several blocks."""
    seconds = np.arange(7 * 44100)[:, None] / 44100
    samples = np.hanning(len(seconds))[:, None] * np.sin(2 * np.pi * seconds * [440, 1234]) * 9000
    for name in "two channels.wav", "a.flac":
        soundfile.write(name, samples.astype(np.int16), 44100)
    monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize(
    "command",
    [
        "flac -c -d -s a.flac",
        "flac -dcs a.flac | sox -t wav - -t wav - speed 0.9",
        "flac --stdout --decode --silent a.flac | sox --vol 1.7 -t wav - -t wav - | sox -t wav - -r 8000 -t wav -",
        "sox 'two channels.wav' -t wav -",
        "sox a.flac -r 16000 -c 1 -b 16 -e signed-integer -t wav - 2>/dev/null",
        "sox -V1 a.flac -t wav -r 16k - remix 2",
        "sox a.flac -t wav - remix - rate -v 22050 vol 0.5",
        "sox a.flac -t wav - trim 5.5 1 channels 1",
        "sox a.flac -t wav - trim 0:01 =2.5",
        "cat a.flac | sox -t flac - -t wav - trim 6",
        "ffmpeg -v error -i a.flac -ar 16000 -ac 1 -f wav -",
        "ffmpeg -nostdin -y -ss 2 -t 1.5 -i a.flac -acodec pcm_s16le -f wav pipe:1",
        "ffmpeg -i a.flac -f wav -ss 00:00:06.25 -ab 16 - < /dev/null",
    ],
)
def test_a_conversion_gives_what_the_program_does(tones, command):
    expected, expected_rate = soundfile.read(io.BytesIO(shell(command)), dtype="int16", always_2d=True)
    found, rate = converted(command)
    assert rate == expected_rate
    assert abs(len(found) - len(expected)) <= 1
    length = min(len(found), len(expected))
    np.testing.assert_allclose(found[:length], expected[:length], atol=4)  # SoX dithers


def test_sph2pipe_counts_channels_from_one(here):
    both = np.column_stack([noise(1, 8000), noise(1, 8000, seed=1)])
    soundfile.write("call.sph", both, 8000, "ULAW", format="NIST")
    decoded = soundfile.read("call.sph", dtype="int16")[0]
    found, _ = converted("/opt/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 -t 0.25:0.5 call.sph")
    np.testing.assert_array_equal(found[:, 0], decoded[2000:4000, 1])
    np.testing.assert_array_equal(converted("$KALDI_ROOT/sph2pipe -f wav call.sph")[0], decoded)


def test_aac_needs_no_program(run, tones):
    shell("ffmpeg -i a.flac 'a;b.m4a'")
    recordings(a="./ffmpeg -i 'a;b.m4a' -ac 1 -ar 16000 -f wav - |")
    Path("ffmpeg").write_text("#!/bin/sh\n: > ran\n")
    Path("ffmpeg").chmod(0o755)
    run("features", "data")
    assert abs(len(matrices("scp:data/feats.scp")["a"]) - 700) < 5
    assert not Path("ran").exists()


def test_shorten_gets_sph2pipe_from_path_and_not_from_the_line(run, fails, tones, monkeypatch):
    Path("a.sph").write_bytes(b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n".ljust(2048))
    recordings(a="./sph2pipe -f wav -c 1 a.sph |")
    Path("bin").mkdir()
    for name, script in ("sph2pipe", ": > ran"), ("bin/sph2pipe", "/bin/cat a.flac"):
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("empty").absolute()))
    fails("features", "data", saying="put sph2pipe on PATH")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    run("features", "data")
    assert len(matrices("scp:data/feats.scp")["a"]) == 698 and not Path("ran").exists()
