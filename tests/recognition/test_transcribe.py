"""`transcribe` and `Recogniser`, on speech whose words and times are known because it is made here."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from seqtrain import Recogniser
from tests.helpers.audio import encoded
from tests.helpers.paths import ROOT
from tests.helpers.processes import peak_megabytes
from tests.helpers.tones import RATE, sentence, spoken

pytestmark = pytest.mark.usefixtures("here")


def speech(length, seed=1, rate=RATE):
    rng = np.random.default_rng(seed)
    words = sentence(rng, length)
    samples, times = spoken(words, rng)
    return words, soxr.resample(samples, RATE, rate), times


@pytest.fixture
def ctc(trained):
    return Recogniser.load(trained / "ctc")


def test_every_kind_of_model_finds_the_words_and_times_of_a_long_recording(run, system):
    """Two minutes are scored in several pieces, and searched in several stretches."""
    model, graph = system
    words, samples, times = speech(200)
    soundfile.write("long.wav", samples, RATE)
    printed = json.loads(
        run("transcribe", model, "long.wav", "--format", "json", *(["--graph", graph] if graph else [])).out
    )
    assert printed["text"].split() == [each["word"] for each in printed["words"]] == words
    found = np.array([(each["start"], each["end"]) for each in printed["words"]])
    assert np.abs(found - times).max() < 0.2
    assert (np.diff(found.ravel()) >= 0).all()
    confidences = [each["confidence"] for each in printed["words"]]
    assert 0.9 < np.median(confidences) <= max(confidences) <= 1
    from_python = Recogniser.load(model, graph).transcribe("long.wav")
    assert [(each.start, each.end) for each in from_python.words] == list(map(tuple, found))


def test_a_word_that_could_be_another_has_less_confidence(system):
    recogniser = Recogniser.load(*system)
    bad, bed = (spoken(["face", word, "cab"], np.random.default_rng(0))[0] for word in ("bad", "bed"))

    def confidences(share):
        return [each.confidence for each in recogniser.transcribe(share * bad + (1 - share) * bed).words]

    mixed = min((confidences(share) for share in 1 / (1 + np.logspace(-2, 2, 41))), key=lambda each: each[1])
    assert mixed[1] + 0.05 < min(mixed[0], mixed[2], *confidences(1.0))


def test_any_rate_channels_and_type_give_the_same_words(run, trained, ctc):
    words, samples, _ = speech(8, rate=44100)
    stereo = np.column_stack([np.zeros_like(samples), 2 * samples])
    Path("folder").mkdir()
    soundfile.write("folder/a b.flac", stereo, 44100)
    soundfile.write("folder/c|.wav", samples, 44100, "FLOAT")
    assert run("transcribe", trained / "ctc", "folder").out == 2 * (" ".join(words) + "\n")
    for array in samples, stereo, np.int16(samples * 32767), np.float64(samples).tolist():
        assert ctc.transcribe(array, 44100).text.split() == words


def test_silence_and_no_audio_have_no_words(system):
    recogniser = Recogniser.load(*system, blank_penalty=0)
    for length in 0, 100:
        assert recogniser.transcribe(np.zeros(length)).words == ()
    words, samples, _ = speech(4)
    padded = np.r_[np.zeros(70 * RATE), samples]
    assert [each.word for each in recogniser.transcribe(padded).words if each.start > 69.9] == words


@pytest.mark.parametrize("rate", [RATE, 22050])
def test_a_stream_ends_with_the_whole_files_words_for_any_size_of_piece(system, rate):
    recogniser = Recogniser.load(*system)
    words, samples, _ = speech(20, rate=rate)
    whole = recogniser.transcribe(samples, rate)
    for size in 37, 4001, len(samples):
        stream = recogniser.stream(rate)
        partials = [stream.accept(samples[first : first + size]) for first in range(0, len(samples), size)]
        assert stream.finish() == whole
        assert partials[-1].text.split()[2:19] == words[2:19]
        assert size == len(samples) or 5 < len(partials[len(partials) // 2].words) < 15
    with pytest.raises(ValueError, match="finished"):
        stream.accept(samples)


def test_a_pipe_holds_raw_samples_or_a_file(run, trained, monkeypatch):
    def feed(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))

    words, samples, _ = speech(6, rate=24000)
    feed(np.int16(samples * 32767).tobytes())
    assert run("transcribe", trained / "ctc", "-", "--sample-rate", 24000).out.split() == words
    words, samples, _ = speech(6)
    feed(encoded(samples))
    assert run("transcribe", trained / "ctc", "-").out.split() == words


def test_one_bad_file_does_not_stop_the_others(fails, trained):
    words, samples, _ = speech(3)
    soundfile.write("good.wav", samples, RATE)
    Path("bad.wav").write_text("no audio")
    result = fails("transcribe", trained / "ctc", "bad.wav", "absent.wav", "good.wav", saying="2 of 3 files")
    assert result.out.split() == words and "bad.wav" in result.err and "absent.wav" in result.err


def test_a_wrong_set_up_is_refused(fails, trained, ctc):
    soundfile.write("a.wav", speech(2)[1], RATE)
    fails("transcribe", trained / "lfmmi", "a.wav", saying="needs --graph")
    fails("transcribe", trained / "lfmmi", "a.wav", "--graph", trained / "graph_ctc", saying="graph_ctc")
    fails("transcribe", trained / "ctc", "a.wav", "--beam", 10, saying="--beam needs --graph")
    fails("transcribe", trained / "ctc", "a.wav", "a.wav", "--format", "srt", saying="--out")
    fails("transcribe", ROOT / "tests/stored/v1-tdnn.model", "a.wav", saying="another program")
    fails("decode", trained / "ctc", "a.wav", "out", saying="seqtrain transcribe")
    for array in np.full(RATE, np.nan), np.full(RATE, 3000.0), np.zeros((2, RATE)), np.zeros(RATE, np.int64):
        with pytest.raises(ValueError, match=r"audio|floats"):
            ctc.transcribe(array)


def test_memory_does_not_follow_the_length_of_a_recording(trained):
    samples = speech(50)[1]
    peaks = []
    for minutes in 1, 20, 60:  # the first run may compile
        soundfile.write("long.wav", np.resize(samples, 60 * RATE * minutes), RATE)
        peaks.append(peak_megabytes("transcribe", trained / "lfmmi", "long.wav", "--graph", trained / "graph")[0])
    assert peaks[2] < min(500, peaks[1] + 20)
