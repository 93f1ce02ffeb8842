"""`seqtrain data import`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain.util.files import read_keyed_lines
from tests.helpers.runs import table
from tests.helpers.synthetic import assert_same, matrices
from tests.helpers.tones import RATE, write_recordings


@pytest.fixture
def texts(here):
    return write_recordings("audio", 6)


def audio_of(key):
    return Path("audio", f"{key.replace('-', '/')}.wav")


def listed(folder="data"):
    """Each audio file's words and speaker."""
    text, speakers = table(f"{folder}/text"), table(f"{folder}/utt2spk")
    return {
        Path(place).stem: (text[key], *speakers[key]) for key, place in read_keyed_lines(f"{folder}/wav.scp").items()
    }


def expected(texts):
    return {key[3:]: (words, key[:2]) for key, words in texts.items()}


def test_audio_with_a_transcript_beside_it(run, texts):
    Path("audio/s0/u000.txt").write_bytes('\ufeff"Don\u2019t,  stop!"\r\nwell-known\r\n'.encode())
    Path("audio/s1/u001.txt").unlink()
    log = run("data", "import", "audio", "data", "--case", "lower", "--strip-punctuation").err
    del texts["s1-u001"]
    assert listed() == expected(texts | {"s0-u000": ["don't", "stop", "well", "known"]})
    assert "s1-u001" in log and "1 skipped" in log
    run("features", "data")


def test_a_file_name_never_becomes_a_command(run, texts):
    rows = [{"audio_filepath": name, "text": "a"} for name in ("touch ran |", "audio/s0/u000.wav")]
    Path("touch ran |").touch()
    Path("manifest.json").write_text("\n".join(map(json.dumps, rows)))
    assert "wav.scp cannot hold" in run("data", "import", "manifest.json", "data").err
    run("features", "data")
    assert not Path("ran").exists()


def test_a_librispeech_tree(run, texts):
    for key, words in texts.items():
        folder = Path("tree", key[:2], "7")
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{key}.flac", soundfile.read(audio_of(key))[0], RATE)
        with (folder / f"{key[:2]}-7.trans.txt").open("a") as file:
            print(key, *words, file=file)
    run("data", "import", "tree", "data")
    assert listed() == {key: (words, key[:2]) for key, words in texts.items()}


def test_common_voice(run, fails, texts):
    Path("cv/clips").mkdir(parents=True)
    texts["s0-u000"] = ['"An', "open", "quote"]
    lines = ["client_id\tpath\tsentence\tup_votes"]
    for key, words in texts.items():
        soundfile.write(f"cv/clips/{key[3:]}.mp3", soundfile.read(audio_of(key))[0], RATE)
        lines.append(f"{key[:2]}\t{key[3:]}.mp3\t{' '.join(words)}\t2")
    Path("cv/train.tsv").write_text("\ufeff" + "\r\n".join(lines), newline="")
    run("data", "import", "cv/train.tsv", "data")
    assert listed() == expected(texts)
    run("features", "data")
    fails("data", "import", "cv", "other", saying="train.tsv")
    Path("cv/total.tsv").write_text("\n".join([*lines[:3], "Total\t\t\t4"]))
    fails("data", "import", "cv/total.tsv", "other", saying="total.tsv: row 3 has no path")


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_hugging_face_audio_folder(run, texts, name):
    texts["s0-u000"] = ['"one,', 'two"']
    rows = [
        {"file_name": str(audio_of(key).relative_to("audio")), "transcription": " ".join(words), "speaker_id": key[:2]}
        for key, words in texts.items()
    ]
    with Path("audio", name).open("w", newline="") as file:
        if name.endswith("csv"):
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    run("data", "import", "audio", "data")
    assert listed() == expected(texts)


def test_nemo_with_and_without_offsets(run, fails, texts):
    rows = [
        {"audio_filepath": f"{key.replace('-', '/')}.wav", "text": " ".join(words), "speaker": key[:2]}
        for key, words in texts.items()
    ]
    Path("audio/whole.json").write_text("\n".join(map(json.dumps, rows)))
    run("data", "import", "audio/whole.json", "data")
    assert listed() == expected(texts)

    parts = [rows[0] | {"offset": offset, "duration": 0.5} for offset in (0, 0.25)]
    Path("audio/parts.JSONL").write_text("\n".join(map(json.dumps, parts)))
    run("data", "import", "audio/parts.JSONL", "parts")
    assert list(table("parts/segments").values()) == [["u000", "0", "0.5"], ["u000", "0.25", "0.75"]]
    Path("audio/bad.json").write_text(json.dumps(rows[0]) + '\n{"text": "a"}')
    fails("data", "import", "audio/bad.json", "bad", saying=["bad.json", "line 2", "audio_filepath"])
    assert not Path("bad").exists()


@pytest.mark.parametrize("kind", ["recordings and supervisions", "cuts", "trimmed cuts"])
def test_lhotses_own_manifests_give_the_samples_that_it_loads(run, texts, kind):
    lhotse = pytest.importorskip("lhotse", reason="lhotse is not installed")
    samples = soundfile.read(audio_of("s0-u000"))[0]
    soundfile.write(audio_of("s0-u000"), np.column_stack([samples[::-1], samples]), RATE)
    recordings = lhotse.RecordingSet.from_recordings(lhotse.Recording.from_file(audio_of(key)) for key in texts)
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(
            f"{each.id}-{part}", each.id, start, length, each.channel_ids[-1], "a b", speaker="me"
        )
        for each in recordings
        for part, (start, length) in enumerate([(0.0, each.duration), (0.25, 0.5)])
    )
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
    trimmed = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    Path("manifests").mkdir()
    if kind.endswith("cuts"):
        (cuts if kind == "cuts" else trimmed).to_file("manifests/cuts.jsonl.gz")
    else:
        recordings.to_file("manifests/recordings.jsonl.gz")
        supervisions.to_file("manifests/supervisions.json")
    run("data", "import", "manifests", "data")
    assert table("data/text") == {each.id: ["a", "b"] for each in supervisions}
    assert list(table("data/spk2utt")) == ["me"]

    Path("loaded").mkdir()
    for cut in trimmed:
        soundfile.write(f"loaded/{cut.supervisions[0].id}.wav", cut.load_audio()[0], RATE)
    run("data", "import", "loaded", "theirs")
    for folder in "data", "theirs":
        run("features", folder)
    assert_same(matrices("scp:data/feats.scp"), matrices("scp:theirs/feats.scp"), 1e-4)
