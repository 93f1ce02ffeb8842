"""Aligning transcripts as people have them."""

import json
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain import Recogniser
from seqtrain.recognition.anchors import RUN, anchors
from tests.helpers.runs import table
from tests.helpers.tones import RATE, sentence, spoken

pytestmark = pytest.mark.usefixtures("here")


def is_at(word, times):
    return word.start is not None and np.abs(np.subtract((word.start, word.end), times)).max() < 0.2


def test_passages_may_be_unspoken_or_unwritten(system):
    rng = np.random.default_rng(2)
    words = sentence(rng, 240)
    samples, times = spoken(words, rng)
    places = [*[None] * 8, *range(60), *[None] * 35, *range(60, 130), *range(150, 232)]
    text = [sentence(rng, 1)[0] if place is None else words[place] for place in places]
    aligned = Recogniser.load(*system).align(samples, " ".join(text)).words
    assert [each.word for each in aligned] == text
    pairs = list(zip(aligned, places, strict=True))
    assert sum(not is_at(word, times[place]) for word, place in pairs if place is not None) <= 4
    assert sum(word.start is not None for word, place in pairs if place is None) <= 4
    assert all(first.end <= second.start for first, second in pairwise(each for each in aligned if each.end))


def test_every_word_comes_back_as_it_was_typed(system):
    said = ["face", "bad", "cab", "deaf", "dace", "fade", "cafe", "bed", "ace", "fed"]
    typed = [
        '"Face,',
        'BAD"',
        "-->",
        "cab-deaf",
        "<i>dace</i>",
        "1984",
        "Caf\u00e9!",
        "\u2014",
        "(bed)",
        "ace...",
        "fed",
    ]
    samples, times = spoken(said, np.random.default_rng(0))
    Path("text.txt").write_bytes(("\ufeff" + " ".join(typed[:4]) + "\r\n\r\n\t" + " ".join(typed[4:])).encode())
    aligned = Recogniser.load(*system).align(samples, Path("text.txt")).words
    assert [each.word for each in aligned] == typed
    expected = [*times[:2], None, (times[2][0], times[3][1]), *times[4:7], None, *times[7:]]
    for word, own in zip(aligned, expected, strict=True):
        assert is_at(word, own) if own else word.start is word.end is word.confidence is None, word


def test_only_the_segments_that_agree_become_training_data(run, trained):
    rng = np.random.default_rng(3)
    words = sentence(rng, 90)
    samples, times = spoken(words, rng)
    soundfile.write("book.wav", samples, RATE)
    Path("book.txt").write_text(" ".join([*words[:30], *words[40:70], *sentence(rng, 10), *words[70:]]))
    flags = "--graph", trained / "graph", "--transcript", "book.txt", "--data-dir", "data", "--format", "json"
    printed = json.loads(run("transcribe", trained / "lfmmi", "book.wav", *flags).out)
    assert len(printed["words"]) == 90 and printed["words"][65]["start"] is None

    texts = table("data/text")
    for key, (_, start, end) in table("data/segments").items():
        inside = [word for word, own in zip(words, times, strict=True) if float(start) < np.mean(own) < float(end)]
        assert texts[key] == inside
    assert sum(map(len, texts.values())) > 60
    run("features", "data")
    run("train", "data", "exp", "--init", trained / "ctc", "--criterion", "ctc", "--epochs", 1)


def test_a_transcript_that_cannot_serve_is_refused(fails, trained):
    soundfile.write("a.wav", spoken(["ace"], np.random.default_rng(0))[0], RATE)
    for text, cause in (
        (" ... \n", "a.txt holds no words"),
        ("\u4f60\u597d \u4e16\u754c", "cannot pronounce most words of a.txt"),
    ):
        Path("a.txt").write_text(text)
        fails("transcribe", trained / "ctc", "a.wav", "--transcript", "a.txt", saying=cause)
    fails("transcribe", trained / "ctc", "a.wav", "--transcript", "a.txt", "--out", ".", saying="overwritten")
    fails("transcribe", trained / "lfmmi", "a.wav", "--transcript", "a.txt", saying="--graph")


@pytest.mark.parametrize("length", [0, 100, RATE])
def test_no_word_is_found_where_nothing_is_said(system, length):
    recogniser = Recogniser.load(*system)
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(0, 0.002, length)
        with pytest.raises(ValueError, match="none of the 30 words"):
            recogniser.align(noise, "face bad cab deaf dace fade cafe bed ace fed " * 3)


def test_a_few_shared_words_do_not_make_a_transcript_a_recordings(system):
    recogniser = Recogniser.load(*system)
    rng = np.random.default_rng(0)
    shared = ["face", "bad", "cab", "deaf"]
    text = " ".join(["fed"] * 15 + shared + ["fed"] * 15)
    clip, times = spoken(shared, rng)
    assert all(map(is_at, recogniser.align(clip, text).words[15:19], times))
    other_speech, _ = spoken(["ab"] * 20 + shared + ["ab"] * 20, rng)
    with pytest.raises(ValueError, match="none of the 34 words"):
        recogniser.align(other_speech, text)


@pytest.mark.parametrize("seed", range(10))
def test_the_anchors_are_a_longest_rising_chain(seed):
    heard, text = np.random.default_rng(seed).choice(["a", "b"], (2, 13)).tolist()
    starts = range(13 - RUN + 1)
    shared = [(i, j) for i in starts for j in starts if heard[i : i + RUN] == text[j : j + RUN]]

    def rises(chain):
        return all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(chain))

    found = anchors(heard, text)
    assert rises(found) and set(found) <= set(shared)
    assert not any(map(rises, combinations(shared, len(found) + 1)))


def test_a_model_of_word_pieces_aligns_words_that_it_never_heard_with_no_graph(trained):
    said = ["beef", "dab", "ebb", "decade", "fad"]
    samples, times = spoken(said, np.random.default_rng(0))
    aligned = Recogniser.load(trained / "ctc").align(samples, " ".join(said).title()).words
    assert all(map(is_at, aligned, times))
