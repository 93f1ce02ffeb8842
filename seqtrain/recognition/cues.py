"""Dividing timed words into subtitles that can be read.

The words are cut into phrases at the ends of sentences and at pauses. A phrase that is too long is cut again, where
its punctuation or a pause suggests. Then each subtitle gets the time to be read.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from seqtrain.recognition.sentences import ends_clause, ends_sentence, is_abbreviation
from seqtrain.recognition.typed_text import is_spoken
from seqtrain.recognition.words import Transcription, Word
from seqtrain.util.text import is_unspaced

_LINE = 42  # columns, and a subtitle has up to two lines
_SHORTEST_REST = 12  # columns that a cut should leave for the next subtitle
_MOST_UNFOUND = 3  # words in a row that are shown although they have no times
_MOST_UNFOUND_LETTERS = 6  # the same, in a script with no spaces

# In seconds.
_LONGEST = 7.0
_SHORTEST = 0.5
_COMFORTABLE = 0.8
_LONGEST_PAUSE = 0.7


class Subtitle(NamedTuple):
    lines: list[str]
    start: float | None = None  # None for a passage that was not found
    end: float = 0.0


class _Token(NamedTuple):
    """A line may break before any of these."""

    text: str
    start: float
    end: float
    has_space: bool = True  # before it


def subtitles_of(transcription: Transcription) -> Iterator[Subtitle]:
    parts: list[list[_Token] | str] = []
    for run in _runs(transcription.words):
        parts += [run] if isinstance(run, str) else _merged([cue for each in _phrases(run) for cue in _cut(each)])
    times = _times([part for part in parts if not isinstance(part, str)], transcription.duration)
    for part in parts:
        yield Subtitle([part]) if isinstance(part, str) else Subtitle(_lines(part) or [_text(part)], *next(times))


def _runs(words: Sequence[Word]) -> Iterator[list[_Token] | str]:
    """Yield each passage that was not found, and the tokens between two. A stray word joins a neighbour."""
    pieces = [(piece, place == 0) for word in words for place, piece in enumerate(word.pieces or [word])]
    tokens: list[_Token] = []
    waiting: list[tuple[Word, bool]] = []
    for is_found, group in groupby(pieces, lambda each: each[0].start is not None):
        own = list(group)
        if is_found:
            start = own[0][0].start or 0.0
            tokens += [token for word, space in (*waiting, *own) for token in _tokens(word, space, start)]
            waiting = []
        elif _is_passage([word.word for word, _ in own]):
            yield tokens
            yield "".join(" " * has_space + word.word for word, has_space in own).strip()
            tokens = []
        elif tokens and not (ends_sentence(tokens[-1].text) and is_spoken(own[0][0].word) and own[-1] != pieces[-1]):
            end = tokens[-1].end
            tokens += [token for word, has_space in own for token in _tokens(word, has_space, end)]
        else:
            waiting = own
    end = tokens[-1].end if tokens else 0.0
    yield tokens + [token for word, has_space in waiting for token in _tokens(word, has_space, end)]


def _is_passage(unfound: Sequence[str]) -> bool:
    letters = sum(is_unspaced(char) for word in unfound for char in word)
    return sum(map(is_spoken, unfound)) > _MOST_UNFOUND or letters > _MOST_UNFOUND_LETTERS


def _tokens(word: Word, has_space: bool, stand_in: float) -> Iterator[_Token]:
    """Cut a word into characters if its script has no spaces, or if no line would hold it. They share its time."""
    text = word.word
    start, end = (stand_in, stand_in) if word.start is None or word.end is None else (word.start, word.end)
    is_too_wide = _width(text) > _LINE
    cuts = [0]
    for place, char in enumerate(text if is_too_wide or not text.isascii() else ""):
        may_start = unicodedata.category(char)[0] in "LN" and (is_too_wide or is_unspaced(char))
        if place and (may_start or _width(text[cuts[-1] : place + 1]) > _LINE):
            cuts.append(place)
    step = (end - start) / max(len(text), 1)
    for first, stop in pairwise([*cuts, len(text)]):
        yield _Token(text[first:stop], start + first * step, end - (len(text) - stop) * step, has_space and not first)


def _phrases(tokens: Sequence[_Token]) -> Iterator[Sequence[_Token]]:
    def is_break(before: _Token, after: _Token) -> bool:
        if not is_spoken(after.text) and not after.has_space:
            return False
        is_pause = after.start - before.end > _LONGEST_PAUSE and not is_abbreviation(before.text)
        return is_pause or (ends_sentence(before.text) and (is_spoken(after.text) or after.start > before.end))

    starts = [place for place in range(1, len(tokens)) if is_break(tokens[place - 1], tokens[place])]
    return (tokens[start:stop] for start, stop in pairwise([0, *starts, len(tokens)]) if start < stop)


def _cut(phrase: Sequence[_Token]) -> Iterator[list[_Token]]:
    first = 0
    while first < len(phrase):
        stop = first + 1
        while stop < len(phrase) and _fits(phrase[first : stop + 1]):
            stop += 1
        if stop < len(phrase):
            stop = max(range(stop, first + (stop - first) // 3, -1), key=lambda place: _merit_of_cut(phrase, place))
        yield list(phrase[first:stop])
        first = stop


def _merit_of_cut(tokens: Sequence[_Token], place: int) -> tuple[bool, bool, bool, float]:
    before, after = tokens[place - 1 : place + 1]
    leaves_enough = _width(_text(tokens[place : place + _SHORTEST_REST])) >= _SHORTEST_REST
    return _may_part(before, after), leaves_enough, ends_clause(before.text), round(after.start - before.end, 1)


def _may_part(before: _Token, after: _Token) -> bool:
    return is_spoken(after.text) and not is_abbreviation(before.text)


def _merged(cues: Sequence[list[_Token]]) -> list[list[_Token]]:
    """One that the next would replace at once shares a subtitle with it."""
    merged: list[list[_Token]] = []
    for cue in cues:
        if merged and cue[0].start - merged[-1][0].start < _SHORTEST and _fits(merged[-1] + cue):
            merged[-1] = merged[-1] + cue
        else:
            merged.append(cue)
    return merged


def _times(cues: Sequence[Sequence[_Token]], duration: float) -> Iterator[tuple[float, float]]:
    """A short one stays for longer. If there is no room, it delays the next."""
    end = 0.0
    for cue, following in zip(cues, [*(each[0].start for each in cues[1:]), duration], strict=False):
        start = round(max(end, min(cue[0].start, duration - _SHORTEST)), 3)
        wanted = max(cue[-1].end, start + _SHORTEST, min(start + _COMFORTABLE, following))
        end = round(min(wanted, start + _LONGEST), 3)
        yield start, end


def _fits(tokens: Sequence[_Token]) -> bool:
    return tokens[-1].end - tokens[0].start <= _LONGEST and _lines(tokens) is not None


def _lines(tokens: Sequence[_Token]) -> list[str] | None:
    """Give one line, or two that are about even, or None if two do not hold them."""
    reach = list(accumulate(_width(each.text) + each.has_space for each in tokens))
    if reach[-1] - tokens[0].has_space <= _LINE:
        return [_text(tokens)]
    merits = {}
    for place, (before, after) in enumerate(pairwise(tokens), 1):
        upper = reach[place - 1] - tokens[0].has_space
        lower = reach[-1] - reach[place - 1] - after.has_space
        if max(upper, lower) <= _LINE and _may_part(before, after):
            merits[place] = _LINE // 2 * ends_clause(before.text) - abs(upper - lower)
    if not merits:
        return None
    place = max(merits, key=merits.__getitem__)
    return [_text(tokens[:place]), _text(tokens[place:])]


def _text(tokens: Sequence[_Token]) -> str:
    return "".join(" " * each.has_space + each.text for each in tokens).strip()


def _width(text: str) -> int:
    """A Chinese or Japanese character takes two columns."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
