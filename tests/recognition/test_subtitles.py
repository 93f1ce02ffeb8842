"""Subtitles that a person would publish."""

import unicodedata
from itertools import pairwise

import numpy as np
import pytest

from seqtrain.recognition.cues import subtitles_of
from seqtrain.recognition.typed_text import read_typed
from seqtrain.recognition.words import Transcription, Word
from seqtrain.search.protocol import TimedWord

HAN = "\u4eca\u5929\u4e0b\u96e8"
STOP = "\u3002"


def shown(text, step=0.3):
    words = [Word(word, place * step, (place + 1) * step, 1.0) for place, word in enumerate(text.split())]
    return [each.lines for each in subtitles_of(Transcription(tuple(words), 100.0))]


@pytest.mark.parametrize("seed", range(20))
def test_the_limits_always_hold_and_no_text_is_lost(seed):
    rng = np.random.default_rng(seed)
    vocabulary = ["a", "no.", "Dr.", "well,", "extraordinarily", "x" * 100, HAN * 15, HAN + STOP, "-", "?"]
    words, time = [], 0.0
    for word in rng.choice(vocabulary, 60).tolist():
        start = time + rng.choice([0, 0, 0.05, 2])
        time = start + rng.choice([0.02, 0.3, 0.3, 9])
        words.append(Word(word) if rng.random() < 0.25 else Word(word, start, time, 1.0))
    subtitles = list(subtitles_of(Transcription(tuple(words), time)))
    text = "".join(line for each in subtitles for line in each.lines)
    assert text.replace(" ", "") == "".join(each.word for each in words)
    timed = [each for each in subtitles if each.start is not None]
    for lines, start, end in timed:
        assert len(lines) <= 2 and 0.499 < end - start < 7.001
        assert all(sum(1 + (unicodedata.east_asian_width(char) == "W") for char in line) <= 42 for line in lines)
    assert all(before.end <= after.start for before, after in pairwise(timed))


def test_cuts_fall_at_the_ends_of_sentences_and_not_after_titles():
    assert shown("Dr. Fox met J. R. Toad. He left") == [["Dr. Fox met J. R. Toad."], ["He left"]]
    assert shown("\u0906\u091c \u0939\u0948\u0964 \u0939\u092e") == [
        ["\u0906\u091c \u0939\u0948\u0964"],
        ["\u0939\u092e"],
    ]
    for count in range(20):
        assert not any(line.endswith("Mr.") for lines in shown("word " * count + "Mr. Toad " * 9) for line in lines)


def test_a_long_sentence_is_cut_at_its_comma_into_even_lines():
    first = "When we had left the little town behind us at dawn,"
    assert shown(f"{first} we took the old road down to the sea again.") == [
        ["When we had left the little", "town behind us at dawn,"],
        ["we took the old road", "down to the sea again."],
    ]


def test_a_script_with_no_spaces_is_cut_where_it_pauses():
    whole = TimedWord(HAN, 0, 9, 1.0).in_pieces(HAN, [0, 1, 7, 8], [1, 2, 8, 9])
    pieces = tuple(Word(each.word, each.start, each.end) for each in whole.pieces)
    found = subtitles_of(Transcription((Word(HAN, 0, 9, pieces=pieces),), 10))
    assert list(found) == [([HAN[:2]], 0, 2), ([HAN[2:]], 7, 9)]
    (typed,), _ = read_typed(f"{HAN}{STOP}{HAN[:2]}{STOP}", lambda word: word if word.isalpha() else None)
    assert [(each.word, each.parts) for each in typed.clauses] == [
        (HAN + STOP, range(1)),
        (HAN[:2] + STOP, range(1, 2)),
    ]
