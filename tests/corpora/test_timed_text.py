"""Subtitles and TextGrids as transcripts, as programs really save them."""

from pathlib import Path

import pytest
import soundfile
from praatio import textgrid

from seqtrain.corpora.timed_text import Cue, read_cues
from tests.helpers.audio import noise
from tests.helpers.runs import table

pytestmark = pytest.mark.usefixtures("here")

CUES = [Cue(1.25, 3.5, "Fish & chips,\nplease."), Cue(3661.0, 3662.0, "Déjà vu")]
SRT = """1
00:00:01,250 --> 00:00:03,500
{\\an8}<i>Fish &amp; chips,</i>
<font color="red">please.</font>

2
01:01:01,000 --> 01:01:02,000
Déjà vu
"""
VTT = """WEBVTT - a title
Kind: captions

NOTE made
by a test

first
00:01.250 --> 00:03.500 align:start
<v Anna>Fish &amp; chips,
<b>please.</b>

01:01:01.000 --> 01:01:02.000
Déjà vu
"""
SAVED = {
    "plain": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with spaces at the ends of lines": lambda text: text.replace("\n", " \n"),
    "with blank lines around": lambda text: f"\n\n{text}\n\n",
    "with no last line end": str.rstrip,
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("name", "text"), [("a.SRT", SRT), ("a.vtt", VTT)], ids=["srt", "vtt"])
def test_subtitles_give_their_text_and_times(name, text, saved):
    Path(name).write_bytes(SAVED[saved](text).encode())
    assert read_cues(Path(name)) == CUES


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT)], ids=["srt", "vtt"])
def test_an_entity_is_decoded_once(name, text):
    Path(name).write_text(text.replace("Déjà vu", "&amp;lt; &lt;b&gt;"))
    assert read_cues(Path(name))[-1].text == "&lt; <b>"


@pytest.mark.parametrize("times", ["00:01,250 --> 00:03,500", "00:61.250 --> 00:63.500", "00:01.250 -> 00:03.500"])
def test_a_cue_with_bad_times_is_not_passed_over(times):
    Path("a.vtt").write_text(VTT.replace("00:01.250 --> 00:03.500", times))
    with pytest.raises(ValueError, match=f"a.vtt: .*{times}"):
        read_cues(Path("a.vtt"))


def test_rolling_captions_give_each_line_once():
    Path("a.vtt").write_text(
        "WEBVTT\n\n00:00.000 --> 00:02.000\n \nwe<00:00.500><c> left</c>\n\n00:02.000 --> 00:02.010\nwe left\n \n\n"
        "00:02.010 --> 00:04.000\nwe left\nat<00:02.500><c> dawn</c>\n"
    )
    assert read_cues(Path("a.vtt")) == [Cue(0, 2, "we left"), Cue(2.01, 4, "at dawn")]


def write_grid(name, form="long_textgrid", **tiers):
    grid = textgrid.Textgrid()
    for tier, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(tier, intervals, 0, 60))
    grid.save(name, form, includeBlankSpaces=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_gives_its_speakers_and_not_its_annotations(form, encoding):
    said = {"anna": [(1, 3, 'déjà "vu"')], "ben": [(2.5, 9, "go on")]}
    write_grid("a.TextGrid", form, phones=[(9, 10, "d")], **said, accents=[(1, 2, "H*")])
    Path("a.TextGrid").write_text(Path("a.TextGrid").read_text(), encoding, newline="\r\n")
    assert read_cues(Path("a.TextGrid")) == [Cue(1, 3, 'déjà "vu"', "anna"), Cue(2.5, 9, "go on", "ben")]


def test_import_cuts_long_recordings_at_their_times(run):
    Path("corpus").mkdir()
    for name, seconds in ("talk", 60), ("meeting", 60), ("clip", 5):
        soundfile.write(f"corpus/{name}.wav", noise(seconds, 1000), 1000)
    times = "00:01.000 --> 00:03.000", "00:03.200 --> 00:05.000", "00:20.000 --> 00:21.000", "00:58.000 --> 01:02.000"
    texts = "ANNA: Good", "morning (laughs)", "[music]", "Bye"
    subtitles = "WEBVTT\n\n" + "".join(f"{time}\n{text}\n\n" for time, text in zip(times, texts, strict=True))
    for name in "talk.en.vtt", "clip.vtt":
        Path("corpus", name).write_text(subtitles)
    Path("corpus/talk.de.vtt").write_text(subtitles.replace("Good", "Guten"))
    write_grid("corpus/meeting.TextGrid", anna=[(1, 3, "yes")], ben=[(2.5, 9, "go on")])
    assert "has transcripts in de, en" in run("data", "import", "corpus", "other").err
    run("data", "import", "corpus", "data", "--language", "en")
    texts, speakers = table("data/text"), table("data/utt2spk")
    assert [(*speakers[key], " ".join(texts[key]), *span) for key, span in table("data/segments").items()] == [
        ("clip", "Good morning Bye", "clip", "0", "-1"),
        ("meeting-anna", "yes", "meeting", "1", "3"),
        ("meeting-ben", "go on", "meeting", "2.5", "9"),
        ("talk", "Good morning", "talk", "1", "5"),
        ("talk", "Bye", "talk", "58", "60"),
    ]


@pytest.mark.parametrize("name", ["a.srt", "a.vtt", "a.TextGrid"])
def test_a_file_of_another_kind_is_named(name):
    Path(name).write_text("just some words\n")
    with pytest.raises(ValueError, match=f"{name}: .*expected"):
        read_cues(Path(name))
