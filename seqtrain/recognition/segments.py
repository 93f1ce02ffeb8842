"""The stretches of an aligned recording that are fit to train on."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from seqtrain.recognition.word_aligner import Aligned, Written
from seqtrain.recognition.words import Clock
from seqtrain.search.protocol import TimedWord

# In seconds.
_SHORTEST_PAUSE = 0.2
_MARGIN = 0.25
_SHORTEST = 1.0
_USUAL_LENGTH = 15.0
_LONGEST = 30.0

# A rough model finds a wrong text too, with less confidence. On Mini LibriSpeech this leaves out 7 in 10 of the wrong
# words that it found, and 1 in 100 of the right ones.
_OF_THE_USUAL_CONFIDENCE = 0.75


class AgreedSegment(NamedTuple):
    start: float
    end: float
    words: list[str]  # as the model spells them


def heard_segments(words: Sequence[TimedWord], clock: Clock, least_confidence: float) -> list[AgreedSegment]:
    """Take what was recognised for the text."""
    nothing_unwritten = np.zeros(round(clock.duration / clock.frame_seconds) + 1, bool)
    aligned = Aligned(dict(enumerate(words)), nothing_unwritten)
    return _segments([Written(each.word) for each in words], aligned, clock, least_confidence)


def sound_segments(text: Sequence[Written], aligned: Aligned, clock: Clock) -> list[AgreedSegment]:
    usual = median(word.confidence for word in aligned.words.values())
    return _segments(text, aligned, clock, _OF_THE_USUAL_CONFIDENCE * usual)


def _segments(text: Sequence[Written], aligned: Aligned, clock: Clock, least_confidence: float) -> list[AgreedSegment]:
    """Join neighbouring phrases in which the text and the speech agree, and whose words are sure enough on average."""
    segments: list[AgreedSegment] = []
    last_place = None
    for places, start, end in _phrases(aligned, clock):
        is_whole = all(place in aligned.words and text[place].is_known for place in places)
        if not is_whole or aligned.is_unwritten[start:end].any():
            continue
        if fmean(aligned.words[place].confidence for place in places) < least_confidence:
            continue
        segment = AgreedSegment(clock.time(start), clock.time(end), [text[place].word for place in places])
        is_next = last_place == places.start - 1 and segment.start - segments[-1].end < _SHORTEST_PAUSE
        if is_next and segment.end - segments[-1].start <= _USUAL_LENGTH:
            before = segments.pop()
            segment = AgreedSegment(before.start, segment.end, before.words + segment.words)
        segments.append(segment)
        last_place = places[-1]
    return [each for each in segments if _SHORTEST <= each.end - each.start <= _LONGEST]


def _phrases(aligned: Aligned, clock: Clock) -> Iterator[tuple[range, int, int]]:
    """Yield the places and the frames of the words between two pauses, with a margin that stops halfway to the next."""
    words = aligned.words
    places = sorted(words)
    margin = round(_MARGIN / clock.frame_seconds)
    first = places[0] if places else 0
    earliest = 0
    for place, following in pairwise([*places, None]):
        assert place is not None
        end = words[place].end
        latest = len(aligned.is_unwritten) if following is None else (end + words[following].start) // 2
        if following is None or (words[following].start - end) * clock.frame_seconds >= _SHORTEST_PAUSE:
            yield range(first, place + 1), max(earliest, words[first].start - margin), min(latest, end + margin)
            first = following or 0
            earliest = latest
