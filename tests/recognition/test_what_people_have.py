"""Videos, folders of subtitles and audio with no transcript, through `transcribe` and `build`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import srt

from benchmarks.untidy import Utterance, write_linked, write_media, write_subtitled, write_swapped
from seqtrain import Recogniser
from seqtrain.decoding.error_rate import word_errors
from seqtrain.tasks.build.faulty import faulty_keys
from seqtrain.util.files import read_keyed_lines
from tests.helpers.processes import peak_megabytes
from tests.helpers.runs import table
from tests.helpers.tones import QUICK, RATE, sentence, spoken

pytestmark = pytest.mark.usefixtures("here")

FLAGS = "--config", "quick.toml", "--threads", 1


@pytest.fixture
def model(trained):
    return trained / "lfmmi", "--graph", trained / "graph"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_folder_of_videos_is_aligned_to_the_subtitles_beside_them(run, fails, model, rng):
    truth = {}
    for disc in "one", "two":
        Path("book", disc).mkdir(parents=True)
        words = sentence(rng, 8)
        samples, times = spoken(words, rng)
        write_media(Path("book", disc, "01.mp4"), [samples], has_picture=True)
        Path("book", disc, "01.en.srt").write_text(f"1\n00:10:00,000 --> 00:10:01,000\n<i>{' '.join(words)}</i>\n")
        truth[disc] = words, times
    run("transcribe", *model, "book", "--transcript", "book", "--format", "srt", "--out", "new", "--data-dir", "data")
    for disc, (words, times) in truth.items():
        cues = list(srt.parse(Path("new", disc, "01.srt").read_text()))
        assert [word for cue in cues for word in cue.content.split()] == words
        assert cues[0].start.total_seconds() == pytest.approx(times[0][0], abs=0.2)
    assert [*table("data/text").values()] == [words for words, _ in truth.values()]
    Path("book/two/01.en.srt").unlink()
    assert (
        "no transcript of two/01.mp4"
        in fails("transcribe", *model, "book", "--transcript", "book", saying="1 of 2").err
    )


def test_a_file_may_come_through_a_pipe(model, rng):
    soundfile.write("talk.mp3", spoken(words := sentence(rng, 5), rng)[0], RATE)
    command = [sys.executable, "-m", "seqtrain", "transcribe", *model, "-"]
    assert subprocess.check_output(command, input=Path("talk.mp3").read_bytes()).decode().split() == words


def test_a_clip_is_found_in_a_long_text_and_a_number_takes_its_time(trained, rng):
    recogniser = Recogniser.load(trained / "ctc")
    words = ["face", "bad", "cafe", "deaf", "fade", "dace", "bed", "cab", "ace", "fed"]
    samples, times = spoken(words, rng)
    others = ["".join(rng.choice(list("abcdef"), 6)) for _ in range(1000)]
    lines = others[:500], [*words[:5], "1665", *words[8:]], others[500:]
    aligned = recogniser.align(samples, "\n".join(map(" ".join, lines))).words
    found = {each.word: (each.start, each.end) for each in aligned if each.start is not None}
    assert list(found) == lines[1]
    assert found["1665"] == pytest.approx((times[5][0], times[7][1]), abs=0.25)


def test_the_memory_for_a_video_does_not_grow_with_its_length(model, rng):
    samples = spoken(sentence(rng, 100), rng)[0][: 50 * RATE]
    peaks = []
    for name, copies in ("short.mp4", 1), ("short.mp4", 2), ("long.mp4", 12):  # the first may compile
        write_media(Path(name), [samples] * copies, has_picture=True)
        peaks.append(peak_megabytes("transcribe", *model, name, "--format", "json", "--out", "out")[0])
    assert json.loads(Path("out/long.json").read_text())["duration"] == pytest.approx(600, abs=0.1)
    assert peaks[2] - peaks[1] < 20  # its samples alone would take 32 MB more


# The three trials of benchmarks/untidy.py, on a few utterances.


@pytest.fixture
def utterances(here, rng):
    Path("quick.toml").write_text(QUICK)
    made = []
    for number in range(60):
        soundfile.write(path := here / f"u{number:02}.wav", spoken(words := sentence(rng, 10), rng)[0], RATE)
        made.append(Utterance(f"s{number // 12}", "chapter", path, " ".join(words)))
    return made


def assert_recognises(run, rng):
    soundfile.write("talk.wav", spoken(words := sentence(rng, 40), rng)[0], RATE)
    assert word_errors(words, run("transcribe", "exp", "talk.wav").out.split()) <= 2


def test_build_from_subtitles_that_are_off_or_wrong(run, utterances, rng):
    write_subtitled(utterances, Path("corpus"), rng, largest_shift=0.5)
    assert "agrees with their transcripts" in run("build", "corpus", "exp", *FLAGS).out
    said = {
        speaker: " ".join(each.text for each in utterances if each.speaker == speaker) for speaker, *_ in utterances
    }
    kept = read_keyed_lines("exp/data/usable/text")
    assert sum(text in said[key[:2]] for key, text in kept.items()) >= 0.95 * len(kept)
    assert sum(len(text.split()) for text in kept.values()) > 0.7 * 600
    assert_recognises(run, rng)


def test_build_lists_swapped_transcripts_and_leaves_them_out(run, utterances, rng, monkeypatch):
    monkeypatch.setattr("seqtrain.tasks.build.portions._FEWEST_TO_CHECK", 60)
    monkeypatch.setattr("seqtrain.tasks.build.first_model._SHARE_TO_CHECK", 0.5)
    letters = "abcdef"  # a model learns six minutes of twelve words by heart, swaps too, so these are longer
    wrong = write_swapped(utterances, Path("corpus"), rng)
    for key in wrong:
        path = Path("corpus", f"{key.replace('-', '/')}.txt")
        path.write_text(" ".join([path.read_text(), *("".join(rng.permutation(list(letters))) for _ in range(30))]))
    assert "12 faulty transcripts were left out" in run("build", "corpus", "exp", *FLAGS).out
    assert read_keyed_lines("exp/faulty.tsv").keys() == wrong
    assert wrong.isdisjoint(table("exp/data/usable/text")) and len(table("exp/data/usable/text")) == 48
    assert_recognises(run, rng)


def test_a_model_that_mishears_most_calls_nothing_faulty():
    said = {str(number): ["the", "quick", "brown", "fox", "jumps", "over", "lazy", "dogs"] for number in range(10)}
    other = ["all", "men", "must", "sleep", "by", "day", "and", "at", "night"]
    assert faulty_keys(said, said | {"3": other}) == ["3"]
    assert faulty_keys(said, said | {"3": ["\u0444\u043e\u043a\u0441"] * 7}) == []
    assert faulty_keys(said, {key: words[:4] for key, words in said.items()} | {"3": other}) == []


def test_build_from_a_teachers_labels(run, fails, trained, utterances, rng):
    write_linked(utterances[:40], Path("corpus"), has_text=False)
    write_linked(utterances[40:45], Path("corpus"))
    soundfile.write("corpus/s0/noise.wav", rng.normal(0, 0.002, 3 * RATE), RATE)
    fails("build", "corpus", "exp", "--teacher", trained / "lfmmi", saying="writes no words without a graph")
    verdict = run("build", "corpus", "exp", *FLAGS, "--teacher", trained / "ctc").out
    assert f"are model-labelled, by {trained / 'ctc'}" in verdict
    labelled, usable = table("exp/data/usable/utt2labeller"), table("exp/data/usable/text")
    assert len(usable.keys() - labelled.keys()) == 5 and not any("noise" in key for key in usable)
    assert_recognises(run, rng)
    assert "model-labelled" in run("transcribe", trained / "ctc", "corpus/s0", "--data-dir", "labels").err
    assert [*table("labels/text").values()] == [usable[key] for key in labelled if key.startswith("s0")]
