"""Outside libraries read what we write."""

import html
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import srt
import webvtt
from praatio import textgrid

from seqtrain.recognition.formats import FORMATS
from seqtrain.recognition.words import Transcription, Word
from tests.helpers.tones import RATE, sentence, spoken

pytestmark = pytest.mark.usefixtures("here")

AWKWARD = ['"quoted"', "<b>", "-->", "a-->b", "&amp;", "R&D", "it's", 'x"', "NOTE", "1", "</i>", "\\n", "\u00e9\u4f60"]


def read_srt(path):
    cues = srt.parse(Path(path).read_text())
    return [(cue.content, cue.start.total_seconds(), cue.end.total_seconds()) for cue in cues]


def read_vtt(path):
    def seconds(time):
        return time.in_seconds() + time.milliseconds / 1000

    return [(cue.raw_text, seconds(cue.start_time), seconds(cue.end_time)) for cue in webvtt.read(path)]


def read_tier(path, name="words"):
    tier = textgrid.openTextgrid(path, includeEmptyIntervals=False, reportingMode="error").getTier(name)
    return [(each.label, each.start, each.end) for each in tier.entries]


def written(name, words):
    Path("out").write_text(FORMATS[name].write(Transcription(tuple(words), 4000.0), Path("my talk.wav")))
    return "out"


@pytest.mark.parametrize("pause", [0.0, 1.0], ids=["in one cue", "each in its own"])
def test_awkward_words_stay_text(pause):
    starts = 3590 + (0.25 + pause) * np.arange(len(AWKWARD))
    words = [Word(word, start, start + 0.25, 0.5) for word, start in zip(AWKWARD, starts.tolist(), strict=True)]
    for name, read in ("srt", read_srt), ("vtt", read_vtt):
        cues = read(written(name, words))
        assert not any(mark in text for text, _, _ in cues for mark in "<>")
        assert [html.unescape(word) for text, _, _ in cues for word in text.split()] == AWKWARD
        assert (cues[0][1], cues[-1][2]) == (words[0].start, max(words[-1].end, round(cues[-1][1] + 0.8, 3)))
    assert read_tier(written("textgrid", words)) == [(each.word, each.start, each.end) for each in words]
    assert [each["word"] for each in json.loads(Path(written("json", words)).read_text())["words"]] == AWKWARD
    rows = [line.split() for line in Path(written("ctm", words)).read_text().splitlines()]
    assert [row[4] for row in rows] == AWKWARD and {len(row) for row in rows} == {6}
    assert Path(written("text", words)).read_text().split() == AWKWARD


def test_subtitles_show_a_stray_word_but_not_a_passage_that_was_not_found():
    words = [Word("one", 0, 1, 1), Word("stray"), Word("two", 1, 2, 1), *[Word("-->x")] * 4, Word("three", 2, 3, 1)]
    expected = [("one stray two", 0, 2), ("three", 2, 3)]
    assert read_srt(written("srt", words)) == read_vtt(written("vtt", words)) == expected
    assert Path("out").read_text().count("--&gt;x") == 4


def test_the_command_writes_each_format(run, trained):
    rng = np.random.default_rng(0)
    words = sentence(rng, 40)
    soundfile.write("talk.wav", spoken(words, rng)[0], RATE)
    for name in FORMATS:
        run("transcribe", trained / "lfmmi", "talk.wav", "--graph", trained / "graph", "--format", name, "--out", "out")
    timed = [
        (each["word"], each["start"], each["end"]) for each in json.loads(Path("out/talk.json").read_text())["words"]
    ]
    assert read_tier("out/talk.TextGrid") == timed
    assert [phone for phone, _, _ in read_tier("out/talk.TextGrid", "phones")] == [*"".join(words).upper()]
    for cues in read_srt("out/talk.srt"), read_vtt("out/talk.vtt"):
        assert [word for text, _, _ in cues for word in text.split()] == words
        assert max(end - start for _, start, end in cues) <= 7
        assert max(len(line) for text, _, _ in cues for line in text.splitlines()) <= 42
