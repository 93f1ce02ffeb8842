"""Corpora as they are published, and their text in a form to train on."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from seqtrain.corpora.text_form import TextForm
from seqtrain.features.recordings import recordings
from seqtrain.kaldi.data_dir import DataDir
from tests.helpers.audio import noise
from tests.helpers.runs import table

pytestmark = pytest.mark.usefixtures("here")

ROW = {"audio_filepath": "a.wav"}
LAYOUTS = {
    "LibriTTS": ("c/a.wav", {"a.normalized.txt": "good morning", "a.original.txt": "gd. morning"}, "c"),
    "TIMIT": ("c/SX1.WAV", {"SX1.TXT": "0 16000 good morning\n"}, "c"),
    "LJSpeech": ("c/wavs/a.wav", {"metadata.csv": 'a|"gd., morning|good morning\n'}, "c"),
    "spontaneous": ("c/audios/a.mp3", {"s.tsv": "audio_file\ttranscription\na.mp3\tgood morning\n"}, "c/s.tsv"),
    "text_filepath": ("c/a.wav", {"m.json": json.dumps(ROW | {"text_filepath": "t"}), "t": "good morning"}, "c/m.json"),
    "a repeated row": (
        "c/a.wav",
        {"m.json": 2 * (json.dumps({"audio_filepath": "~/c/a.wav", "normalized_text": "good morning"}) + "\n")},
        "c/m.json",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_imported_with_its_text(run, here, monkeypatch, layout):
    audio, files, source = LAYOUTS[layout]
    monkeypatch.setenv("HOME", str(here))
    Path(audio).parent.mkdir(parents=True)
    soundfile.write(audio, noise(1), 16000)
    for name, text in files.items():
        Path("c", name).write_text(text)
    assert "no speakers named" in run("data", "import", source, "data").err
    assert [*table("data/text").values()] == [["good", "morning"]]
    assert [*table("data/wav.scp").values()] == [[str(here / audio)]]


def test_parquet_and_a_video_beside_its_own_sound(run):
    Path("c").mkdir()
    soundfile.write("c/a.wav", noise(1), 16000)
    Path("c/a.mp4").touch()
    Path("c/a.txt").write_text("beside")
    run("data", "import", "c", "files")
    pyarrow.parquet.write_table(pyarrow.table({"file_name": ["a.wav"], "text": ["listed"]}), "c/metadata.parquet")
    run("data", "import", "c", "data")
    assert (table("files/text"), table("data/text")) == ({"a": ["beside"]}, {"a": ["listed"]})


def test_lhotses_changed_and_overlapping_cuts(run):
    lhotse = pytest.importorskip("lhotse", reason="lhotse is not installed")
    soundfile.write("a.wav", 0.3 * np.sin(np.arange(4 * 16000) / 20), 16000)
    recording = lhotse.Recording.from_file("a.wav")
    turns = [lhotse.SupervisionSegment(key, "a", start, 2, text=key) for key, start in (("x", 0.1), ("y", 1.7))]
    cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet([recording]), lhotse.SupervisionSet(turns))
    trimmed = cuts.trim_to_supervisions().to_eager()
    (trimmed.resample(8000) + trimmed.perturb_speed(1.25)).to_file("cuts.jsonl")
    run("data", "import", "cuts.jsonl", "data")
    assert table("data/text") == {"x": ["x"], "y": ["y"], "x_sp1.25": ["x"], "y_sp1.25": ["y"]}
    for each in recordings(DataDir(Path("data"))):
        speed = 1.25 if "_sp" in each.key else 1
        with each.open() as audio:
            found = np.concatenate(list(each.segments[1].samples(audio, None))) / 32768
        expected = 0.3 * np.sin((1.7 * 16000 + speed * np.arange(round(32000 / speed))) / 20)
        np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        (None, "I\u015f\u0131k \u0130\u00e7in", "\u0131\u015f\u0131k i\u00e7in"),
        ("tr", "ILIK", "\u0131l\u0131k"),
        ("en", "I saw \u0130zmir", "i saw izmir"),
        (None, "La col·lecció · 2", "la col·lecció 2"),
        (None, "YES <COMMA> IT [noise] RAINED <PERIOD>", "yes it rained"),
        ("en-us", "In 1665, 21st: 1,200", "in sixteen sixty five twenty first one thousand two hundred"),
        (
            "en",
            "3.05%, $1, 007, MP3, 1980s",
            "three point zero five percent one dollar zero zero seven mp3 nineteen eighties",
        ),
        ("de", "1.200 und 3,5", "eintausendzweihundert und drei komma fünf"),
        ("sw", "watu 12", "watu 12"),
    ],
)
def test_text_is_put_in_form_by_the_rules_of_its_language(language, text, expected):
    assert TextForm("lower", True, language).settled_by([text])(text) == expected
