"""Videos, voice memos and channels that cancel. FFmpeg's own program is the oracle."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from benchmarks.untidy import write_media
from seqtrain.features.audio_file import UnusableAudio, open_audio
from seqtrain.features.mixing import mixed
from tests.features.test_conversions import shell
from tests.helpers.audio import noise

pytestmark = pytest.mark.usefixtures("here")

RATE = 16000
SWEEP = 0.3 * np.sin(2 * np.pi * 150 * (np.arange(6 * RATE) / RATE) ** 2)
PICTURE = "-f lavfi -i color=size=32x32:rate=5:duration=8"


def samples_of(name, *span):
    with open_audio(Path(name)) as audio:
        return np.concatenate(list(audio.blocks(*span))) / 32768


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("a.m4a", "-i a.wav"),
        ("a.mp3", "-i a.wav"),
        ("a.aac", "-i a.wav"),
        ("a.wma", "-i a.wav"),
        ("a.mp4", f"{PICTURE} -i a.wav -c:v mpeg4 -ac 2 -ar 44100"),
        ("a.mkv", f"{PICTURE} -i a.wav -c:v mpeg4 -c:a ac3 -ac 6 -ar 48000"),
        ("a.avi", f"{PICTURE} -i a.wav -c:v mpeg4 -c:a pcm_s16le"),
    ],
)
def test_the_samples_are_ffmpegs_wherever_reading_starts(name, flags):
    soundfile.write("a.wav", SWEEP, RATE)
    shell(f"ffmpeg {flags} {name}")
    shell(f"ffmpeg -i {name} -c:a pcm_f32le decoded.wav")
    expected, rate = soundfile.read("decoded.wav", always_2d=True)
    found = samples_of(name)
    assert abs(len(found) - len(expected)) < 1024  # only some versions of FFmpeg drop the padding of AAC's last frame
    np.testing.assert_allclose(found[: len(expected)], expected[: len(found)], atol=1e-4)
    with open_audio(Path(name)) as audio:
        for start in 4 * rate, 2 * rate, 0:
            audio.jump_towards(start)
            part = np.concatenate(list(audio.blocks(start, start + rate))) / 32768
            lags = [np.abs(np.roll(part, lag, 0) - expected[start : start + rate]).mean() for lag in range(-50, 51)]
            assert min(lags) < 0.01  # Matroska's times are in milliseconds


def test_a_tag_need_not_be_in_utf8():
    soundfile.write("a.wav", SWEEP, RATE)
    shell("ffmpeg -i a.wav -metadata title=cafe -c:a flac a.mka")
    Path("a.mka").write_bytes(Path("a.mka").read_bytes().replace(b"cafe", b"caf\xe9", 1))
    np.testing.assert_allclose(samples_of("a.mka")[:, 0], SWEEP, atol=1e-4)


def test_sound_that_starts_late_keeps_the_times_of_its_picture():
    soundfile.write("a.wav", SWEEP, RATE)
    shell(f"ffmpeg {PICTURE} -itsoffset 1.5 -i a.wav -c:v mpeg4 -c:a flac late.mkv")
    np.testing.assert_allclose(samples_of("late.mkv")[:, 0], np.r_[np.zeros(3 * RATE // 2), SWEEP], atol=1e-4)


@pytest.mark.parametrize(("name", "flags"), [("a.m4a", "-movflags faststart"), ("a.m4a", ""), ("a.mka", "-c:a aac")])
def test_a_cut_file_is_unusable(name, flags):
    soundfile.write("a.wav", noise(6), RATE)
    shell(f"ffmpeg -i a.wav {flags} {name}")
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    with pytest.raises(UnusableAudio, match=name):
        samples_of(name)


def test_a_video_with_no_sound_and_a_list_of_other_files_are_unusable():
    shell(f"ffmpeg {PICTURE} -c:v mpeg4 mute.mp4")
    write_media(Path("private.m4a"), [SWEEP])
    Path("list.mp4").write_text("ffconcat version 1.0\nfile private.m4a\n")
    assert shell("ffmpeg -i list.mp4 -f wav -")
    for name, saying in ("mute.mp4", "holds no sound"), ("list.mp4", "not recognised"):
        with pytest.raises(UnusableAudio, match=saying):
            samples_of(name)


def test_only_channels_that_cancel_are_not_mixed():
    one, other = np.float32([noise(1), noise(1, seed=1)])
    for second in one, other, 0 * one:
        np.testing.assert_allclose(mixed(np.c_[one, second]), (one + second) / 2)
    np.testing.assert_array_equal(mixed(np.c_[one, -0.9 * one + 0.05 * other]), one)
