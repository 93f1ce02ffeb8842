"""Transcripts with times: SRT, WebVTT and Praat's TextGrid."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.util.errors import InputError, located
from seqtrain.util.extras import from_extra
from seqtrain.util.files import read_text, with_plain_line_ends
from seqtrain.util.guard import note_input

SUBTITLE_SUFFIXES = ".srt", ".vtt"

_STYLE = re.compile(r"</?(?:[ibus]|font|span)\b[^<>]{0,200}>|\{\\[^{}]{0,200}\}", re.IGNORECASE)
_CUE_TIMES = re.compile(r"\d+:\d.*->")
_UNSPOKEN = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|^\W*[A-Z][A-Z .]{1,30}:(?=.*[a-z])", re.MULTILINE)  # [music], ANNA:
_OF_ANNOTATIONS = re.compile(r"phon|syll|\btones?\b|transl|gloss|comment|\bnotes?\b|\b(?:mau|kan|mas|pos)\b", re.I)
_OF_TEXT = re.compile(r"sentence|utterance|phrase|text|transcri|\bort|word", re.IGNORECASE)
_SILENCES = frozenset({"sil", "sp", "<sil>", "<p:>", "<p>", "<eps>", "_", "#"})
_OVERLAPPED = 0.9  # a tier with so much of its time inside another's annotates that one


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    speaker: str | None = None


def is_timed(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def read_cues(path: Path) -> list[Cue]:
    return [cue for cue in _READERS[path.suffix.lower()](path) if cue.text.strip()]


def read_transcript(path: Path) -> str:
    """Give the text of any kind of transcript, with a line for each cue."""
    return "\n".join(" ".join(cue.text.split()) for cue in read_cues(path)) if is_timed(path) else read_text(path)


def spoken_text(subtitle: str) -> str:
    """Leave out the sounds and the speakers that subtitles name for the deaf."""
    return " ".join(_UNSPOKEN.sub(" ", subtitle).split())


def _tidy_text(path: Path) -> str:
    """The libraries end a cue only at a line that is wholly empty."""
    return "".join(line.strip() + "\n" for line in with_plain_line_ends(read_text(path)).strip().split("\n"))


def _srt(path: Path) -> Iterator[Cue]:
    srt = from_extra("prep", "srt")
    text = _tidy_text(path)
    try:
        for each in srt.parse(text):
            yield Cue(each.start.total_seconds(), each.end.total_seconds(), html.unescape(_STYLE.sub("", each.content)))
    except srt.SRTParseError as error:
        line = 1 + text.count("\n", 0, error.expected_start)
        raise InputError(f"{path}: line {line}: expected a subtitle's number and its times") from None
    except (ValueError, OverflowError):
        raise InputError(f"{path}: a subtitle's time cannot be read") from None


def _vtt(path: Path) -> Iterator[Cue]:
    """YouTube's own captions roll: each repeats the last line of the one before."""
    webvtt = from_extra("prep", "webvtt")
    rolls = "<c>" in read_text(path)
    text = re.sub(r"(-->.*\n)\n(?=[^\n]*<c>)", r"\1", _tidy_text(path)) if rolls else _tidy_text(path)
    try:
        parsed = webvtt.from_string(text)
    except ValueError:
        raise InputError(f"{path}: expected WEBVTT in its first line, and then cues with their times") from None
    # The library skips what it cannot read. A block with no times may be a stray line, and is no reason to stop.
    for skipped in parsed.parse_issues:
        if times := next(filter(_CUE_TIMES.match, skipped.lines), None):
            raise InputError(f"{path}: expected times such as 00:01.250 --> 00:03.500, but found {times[:60]}")
    shown = None
    for each in parsed.captions:
        lines = each.text.split("\n")
        new = lines[1:] if rolls and lines[0].strip() == shown else lines
        shown = lines[-1].strip()
        yield Cue(_seconds(each.start_time.to_tuple()), _seconds(each.end_time.to_tuple()), "\n".join(new))


def _seconds(stamp: Sequence[int]) -> float:
    hours, minutes, seconds, milliseconds = stamp
    return 3600 * hours + 60 * minutes + seconds + milliseconds / 1000


def _textgrid(path: Path) -> list[Cue]:
    """Each tier is a speaker's, unless its name or its times show that it annotates another."""
    textgrid = from_extra("prep", "praatio.textgrid")
    errors = from_extra("prep", "praatio.utilities.errors")
    note_input(path)
    with located(path):
        try:
            tiers = textgrid.openTextgrid(str(path), False, "silence", "rename").tiers
        except (errors.PraatioException, ValueError, LookupError, TypeError, AttributeError):
            raise InputError("expected a TextGrid as Praat saves it in a text file") from None
    named = [each for each in tiers if each.tierType == "IntervalTier" and not _OF_ANNOTATIONS.search(each.name)]
    taken: list[Cue] = []
    for tier in sorted(named, key=lambda each: (not _OF_TEXT.search(each.name), "word" in each.name.lower())):
        cues = [Cue(start, end, text, tier.name) for start, end, text in tier.entries if text.lower() not in _SILENCES]
        if cues and _share_inside(cues, taken) < _OVERLAPPED:
            taken += cues
    has_speakers = len({cue.speaker for cue in taken}) > 1
    return sorted(cue if has_speakers else cue._replace(speaker=None) for cue in taken)


def _share_inside(cues: Sequence[Cue], others: Sequence[Cue]) -> float:
    """Give the share of the cues whose middle lies in one of the others."""
    middles = [(cue.start + cue.end) / 2 for cue in cues]
    started = np.searchsorted(sorted(cue.start for cue in others), middles)
    ended = np.searchsorted(sorted(cue.end for cue in others), middles)
    return float(np.mean(started > ended))


_READERS: Mapping[str, Callable[[Path], Iterable[Cue]]] = {".srt": _srt, ".vtt": _vtt, ".textgrid": _textgrid}
