"""Audio as people have it: cut short, written to a pipe, joined, or with a header that is out of date."""

import struct
from pathlib import Path

import numpy as np
import pytest

from seqtrain.features.containers import ByteRange
from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.processes import peak_megabytes
from tests.helpers.synthetic import assert_same, matrices

pytestmark = pytest.mark.usefixtures("here")

# Loud first and faint later, so that a variable bit rate makes the first frame a bad guide to the length.
SPEECH = (noise(4) * np.repeat([1, 0.01, 0.001, 0.001], 16000)).astype(np.int16)
FRAMES = 398


@pytest.fixture
def extract(run):
    def features_and_log(contents, place="odd", rate=16000):
        Path("odd").write_bytes(contents)
        Path("whole.wav").write_bytes(encoded(SPEECH, rate=rate))
        recordings(odd=place, whole="whole.wav")
        log = run("features", "data", "--allow-commands").err
        return matrices("scp:data/feats.scp"), log

    return features_and_log


def with_lengths(wav, riff, data):
    return wav[:4] + struct.pack("<I", riff) + wav[8:40] + struct.pack("<I", data) + wav[44:]


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *((kind, None) for kind in ("WAV", "WAVEX", "RF64", "W64", "NIST", "AIFF", "AU", "FLAC", "MP3", "OGG")),
        ("WAV", "ULAW"),
        ("WAV", "PCM_24"),
        ("NIST", "ULAW"),
        ("OGG", "OPUS"),
    ],
)
def test_a_cut_file_is_skipped_and_a_whole_one_is_not(extract, kind, subtype):
    whole = encoded(noise(4), kind, subtype=subtype)
    found, log = extract(whole)
    assert len(found["odd"]) == FRAMES and "warning" not in log
    found, log = extract(whole[: len(whole) * 2 // 3])
    assert list(found) == ["whole"]
    assert "skipping odd" in log and "cut short" in log


def test_a_cut_file_still_gives_the_segments_that_it_holds(run):
    whole = encoded(SPEECH)
    Path("cut.wav").write_bytes(whole[: len(whole) // 2])
    recordings(r="cut.wav")
    Path("data/segments").write_text("early r 0 1\nlate r 1.5 2.2\n")
    assert "skipping late: audio cut short" in run("features", "data").err
    assert list(matrices("scp:data/feats.scp")) == ["early"]


def test_a_pipe_that_gives_less_than_its_header_says_is_used_with_a_warning(extract):
    found, log = extract(with_lengths(encoded(SPEECH), 300_036, 300_000), "cat odd |")
    assert np.array_equal(found["odd"], found["whole"])
    assert "odd: the audio from `cat odd |` may be cut short" in log


@pytest.mark.parametrize("place", ["odd", "cat odd |"])
@pytest.mark.parametrize("length", [0, 0xFFFFFFFF, 0x7FFFF000, 0x7FFFFFFF, 0x80000000])
def test_a_streamed_wav_is_read_to_its_end(extract, place, length):
    found, log = extract(with_lengths(encoded(SPEECH), length, length), place)
    assert np.array_equal(found["odd"], found["whole"]) and "warning" not in log


def test_a_streamed_flac_is_read_to_its_end_and_cut_into_segments(extract, run):
    flac = bytearray(encoded(SPEECH, "FLAC"))
    flac[21] &= 0xF0
    flac[22:42] = bytes(20)
    found, _ = extract(flac, "cat odd |")
    assert np.array_equal(found["odd"], found["whole"])
    Path("data/segments").write_text("a odd 1 2\nb odd 1.5 3\n")
    run("features", "data")
    assert_same(matrices("scp:data/feats.scp"), {"a": found["whole"][100:198], "b": found["whole"][150:298]}, 1e-4)


def test_samples_past_an_old_header_are_read_and_tags_are_not(extract):
    wav = encoded(SPEECH)
    found, log = extract(with_lengths(wav, 32036, 32000))
    assert np.array_equal(found["odd"], found["whole"]) and "counts only 32,000 of 128,000" in log
    for tags in (
        b"LIST" + struct.pack("<I", 2000) + bytes(2000),
        b"cue " + struct.pack("<I", 999) + bytes(1000),
        b"ID3" * 900,
    ):
        found, log = extract(wav + tags)
        assert np.array_equal(found["odd"], found["whole"]) and "warning" not in log


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_an_mp3_is_read_to_its_end_with_no_xing_frame_and_when_joined(extract, rate):
    mp3 = encoded(SPEECH, "MP3", rate)
    second_frame = mp3.index(mp3[:2], mp3.index(b"Xing") + 150)
    tag = b"ID3\3\0\0\0\0\1\0" + bytes(128)
    for contents, copies in (mp3[second_frame:], 1), (tag + mp3[second_frame:], 1), (mp3 + tag + mp3, 2):
        found, _ = extract(contents, rate=rate)
        padding = 4000 * copies / (rate // 100)  # frames, which the encoder adds
        assert 0 <= len(found["odd"]) - copies * len(found["whole"]) <= padding


@pytest.mark.parametrize("kind", ["WAV", "OGG"])
def test_joined_files_are_not_taken_for_the_first(extract, kind):
    _, log = extract(encoded(SPEECH, kind) + encoded(SPEECH, kind))
    assert "skipping odd" in log and "joined end to end" in log


@pytest.mark.parametrize("kind", ["WAV", "NIST", "FLAC"])
def test_an_entry_of_an_archive_is_read_alone(run, monkeypatch, kind):
    archive = b""
    places = {}
    for i in range(40):
        archive += f"u{i:02} ".encode()
        places[f"u{i:02}"] = f"wav.ark:{len(archive)}"
        archive += encoded(noise(1, seed=i), kind)
    Path("wav.ark").write_bytes(archive)
    Path("one.wav").write_bytes(encoded(noise(1, seed=7)))
    recordings(**places, one="one.wav")
    sizes = []
    read = ByteRange.at
    monkeypatch.setattr(ByteRange, "at", lambda *arguments: sizes.append(len(data := read(*arguments))) or data)
    run("features", "data")
    found = matrices("scp:data/feats.scp")
    assert np.array_equal(found["u07"], found["one"]) and len(found) == 41
    assert len(archive) < sum(sizes) < 2 * len(archive)


def test_each_segment_may_name_its_channel(run, fails):
    sides = noise(1), noise(1, seed=1)
    Path("call.wav").write_bytes(encoded(np.column_stack(sides)))
    for i, side in enumerate(sides):
        Path(f"{i}.wav").write_bytes(encoded(side))
    recordings(call="call.wav", zero="0.wav", one="1.wav")
    Path("data/segments").write_text("a call 0 1 0\nb call 0 1 1\nc call 0 1 B\nd call 0 1 2\nx zero 0 1\ny one 0 1\n")
    assert "skipping d: no such channel" in run("features", "data").err
    found = matrices("scp:data/feats.scp")
    assert_same({key: found[key] for key in "abc"}, {"a": found["x"], "b": found["y"], "c": found["y"]})
    Path("data/segments").write_text("")
    fails("features", "data", saying="segments is empty")


def test_segments_of_lossy_audio_have_the_samples_of_the_whole(run):
    Path("r.opus").write_bytes(encoded(noise(6), "OGG", subtype="OPUS"))
    recordings(r="r.opus")
    run("features", "data")
    whole = matrices("scp:data/feats.scp")["r"]
    Path("data/segments").write_text("a r 3 4\nb r 1 2\nc r 3.5 5\n")
    run("features", "data")
    found = matrices("scp:data/feats.scp")
    assert_same({key: found[key] for key in "ab"}, {"a": whole[300:398], "b": whole[100:198]}, 1e-4)
    np.testing.assert_allclose(found["c"], whole[350:498], atol=0.05)


def sparse_wav(name, size, rate, channels):
    """Silence that takes no room on disk."""
    header = encoded(np.zeros((1, channels), np.int16), rate=rate)[:44]
    with Path(name).open("wb") as file:
        file.write(with_lengths(header, min(size + 36, 2**32 - 1), min(size, 2**32 - 1)))
        file.truncate(44 + size)


def test_memory_does_not_grow_with_a_recording():
    sparse_wav("studio.wav", 3 * 3600 * 48000 * 4, 48000, 2)
    sparse_wav("long.wav", 3 * 3600 * 2000 * 2, 2000, 1)
    sparse_wav("huge.wav", 5 << 30, 48000, 2)
    recordings(studio="studio.wav", long="long.wav", huge="huge.wav")
    Path("data/segments").write_text("a studio 9000 9005 1\nb long 0 -1\nc huge 0 1\n")
    megabytes, log = peak_megabytes("features", "data", "--sample-rate", 2000, "--num-mel-bins", 20)
    assert Path("data/utt2num_frames").read_text() == "a 498\nb 1079998\n"
    assert "skipping c" in log and "limit" in log
    assert megabytes < 250
