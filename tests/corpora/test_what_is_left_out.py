"""An import reads tables as they are saved, says what it leaves out, and keeps splits apart."""

import csv
import json
from pathlib import Path

import pytest

from seqtrain.util.files import read_keyed_lines
from tests.helpers.audio import encoded, noise
from tests.helpers.runs import table

SENTENCES = ['she said "yes" to it', "one, two; three", "first line\nsecond line", '"quoted" first']


def clip(name, seconds=1):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(encoded(noise(seconds)))


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.csv", "\t"), ("a.tsv", "\t")])
def test_a_table_from_a_spreadsheet(run, here, name, delimiter, quoting, count):
    rows = [["path", "file_name", "sentence", "votes"]]
    for number, sentence in enumerate(SENTENCES[:count]):
        clip(f"clips/{number}.wav")
        rows.append([f"{number}.wav", f"clips/{number}.wav", sentence, "2"])
    with Path(name).open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert "2 columns are not read: " in run("data", "import", name, "data").err
    assert list(table("data/text").values()) == [sentence.split() for sentence in SENTENCES[:count]]


def test_common_voices_own_quotation_marks_are_text(run, here):
    sentences = ['"Opened but never closed', '"Whole."', 'closed but never opened"']
    for number in range(3):
        clip(f"clips/{number}.wav")
    Path("a.tsv").write_text("path\tsentence\n" + "".join(f"{i}.wav\t{each}\n" for i, each in enumerate(sentences)))
    run("data", "import", "a.tsv", "data")
    assert list(read_keyed_lines("data/text").values()) == sentences


def test_a_nemo_duration_cuts_only_a_longer_file(run, here):
    clip("long.wav", 2)
    clip("rounded.wav", 1.04)
    rows = [{"audio_filepath": name, "duration": 1.0, "txt": "a"} for name in ("long.wav", "rounded.wav")]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    log = run("data", "import", "a.jsonl", "data").err
    assert table("data/segments") == {"long": ["long", "0", "1"], "rounded": ["rounded", "0", "-1"]}
    assert "1 columns are not read: txt" in log and "none of its 2 utterances has a transcript" in log


def test_files_that_are_passed_over_are_named(run, here):
    clip("talks/a.wav")
    for name in "a.txt", "b.mid", "c.mid", "c.txt":
        Path("talks", name).write_text("words")
    log = run("data", "import", "talks", "data").err
    assert "2 .mid files are passed over: b.mid, c.mid" in log and "1 .txt files are passed over: c.txt" in log


def test_splits_are_never_merged(run, fails, here):
    for name in "train-clean/ann/a", "Test/bob/b":
        clip(f"corpus/{name}.wav")
    fails("data", "import", "corpus", "data", saying="the splits Test, train-clean would be merged")
    fails("data", "import", "corpus/Test", "corpus/train-clean", "data", saying="data combine")
    Path("all.csv").write_text("file_name,split\ncorpus/Test/bob/b.wav,dev\ncorpus/train-clean/ann/a.wav,train\n")
    fails("data", "import", "all.csv", "data", saying="the splits dev, train would be merged")
    for name in "cuts_train.jsonl", "cuts_test.jsonl":
        Path("corpus", name).touch()
    fails("data", "import", "corpus", "data", saying="name the manifests of one")
    assert not Path("data").exists()
    run("data", "import", "corpus/Test", "data")
