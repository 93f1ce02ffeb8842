"""SRT and WebVTT."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seqtrain.recognition.typed_text import is_spoken, marks_after
from seqtrain.recognition.words import Transcription, Word

_LINE = 42  # characters, and a cue has up to two lines
_LONGEST_CUE = 7.0  # seconds
_LONGEST_PAUSE = 0.7
_MOST_UNFOUND = 3  # words in a row that are shown although they have no times
# Many players show SRT as it is, so there a lone & stays. Braces and a few backslashes are their other kind of tag.
_SRT_MARKUP = re.compile(r"[<>{}]|&(?=#?\w+;)|\\(?=[Nnh])")
_VTT_MARKUP = re.compile(r"[<>&]")
_SENTENCE_ENDS = frozenset(".!?")


class _Cue(NamedTuple):
    words: list[str]
    start: float | None = None  # None for a passage that was not found
    end: float = 0.0


def srt(transcription: Transcription) -> str:
    shown = [cue for cue in _cues(transcription.words) if cue.start is not None]
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_lines(cue, _SRT_MARKUP)}\n\n" for number, cue in enumerate(shown, 1)
    )


def vtt(transcription: Transcription) -> str:
    """A passage that was not found becomes a note, which no player shows."""
    blocks = (
        f"{'NOTE not found' if cue.start is None else _times(cue, '.')}\n{_lines(cue, _VTT_MARKUP)}\n\n"
        for cue in _cues(transcription.words)
    )
    return "WEBVTT\n\n" + "".join(blocks)


def _cues(words: Sequence[Word]) -> Iterator[_Cue]:
    cue = None
    unfound: list[str] = []
    for word in words:
        if word.start is None or word.end is None:
            unfound.append(word.word)
            continue
        is_passage = _is_passage(unfound)
        if cue and not is_passage:
            cue.words.extend(unfound)
            unfound = []
        if cue and (is_passage or not _has_room(cue, word.word, word.start, word.end)):
            yield cue
            cue = None
        if is_passage:
            yield _Cue(unfound)
            unfound = []
        cue = (
            _Cue([*cue.words, word.word], cue.start, word.end)
            if cue
            else _Cue([*unfound, word.word], word.start, word.end)
        )
        unfound = []
    if cue and not _is_passage(unfound):
        cue.words.extend(unfound)
        unfound = []
    if cue:
        yield cue
    if unfound:
        yield _Cue(unfound)


def _is_passage(unfound: list[str]) -> bool:
    return sum(map(is_spoken, unfound)) > _MOST_UNFOUND


def _has_room(cue: _Cue, word: str, start: float, end: float) -> bool:
    assert cue.start is not None
    is_in_time = start - cue.end <= _LONGEST_PAUSE and end - cue.start <= _LONGEST_CUE
    return (
        is_in_time and len(_wrapped([*cue.words, word])) <= 2 and _SENTENCE_ENDS.isdisjoint(marks_after(cue.words[-1]))
    )


def _wrapped(words: list[str]) -> list[str]:
    return textwrap.wrap(" ".join(words), _LINE, break_long_words=False, break_on_hyphens=False)


def _lines(cue: _Cue, markup: re.Pattern[str]) -> str:
    """Escape what a player would take for a tag or a time."""
    return markup.sub(_entity, "\n".join(_wrapped(cue.words)))


def _entity(match: re.Match[str]) -> str:
    return html.escape(match[0]) if match[0] in "<>&" else f"&#{ord(match[0])};"


def _times(cue: _Cue, decimal_mark: str) -> str:
    def stamp(time: float) -> str:
        seconds, milliseconds = divmod(round(1000 * time), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"

    return f"{stamp(cue.start or 0)} --> {stamp(cue.end)}"
