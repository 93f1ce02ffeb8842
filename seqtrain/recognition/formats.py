"""A transcription as the text of a file."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from seqtrain.kaldi.data_dir import as_key
from seqtrain.recognition.subtitles import srt, vtt
from seqtrain.recognition.words import Transcription

_Interval = tuple[str, float, float]


class Format(NamedTuple):
    suffix: str
    write: Callable[[Transcription, Path], str]  # the path is the audio's
    can_be_joined: bool


def _in_utf8(name: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _json(transcription: Transcription, audio: Path) -> str:
    words = [
        {"word": each.word, "start": each.start, "end": each.end, "confidence": each.confidence}
        for each in transcription.words
    ]
    fields = {"file": _in_utf8(str(audio)), "duration": round(transcription.duration, 3), "text": transcription.text}
    verdict = {} if transcription.is_rejected is None else {"rejected": transcription.is_rejected}
    return json.dumps({**fields, **verdict, "words": words}, ensure_ascii=False) + "\n"


def _ctm(transcription: Transcription, audio: Path) -> str:
    name = as_key(_in_utf8(audio.stem))
    return "".join(
        f"{name} 1 {each.start:.3f} {each.end - each.start:.3f} {each.word} {each.confidence:.4f}\n"
        for each in transcription.words
        if each.start is not None and each.end is not None
    )


def _textgrid(transcription: Transcription, audio: Path) -> str:
    """Write Praat's long text form."""
    words = transcription.words
    tiers: dict[str, list[_Interval]] = {
        "words": [
            (each.word, each.start, each.end) for each in words if each.start is not None and each.end is not None
        ]
    }
    if phones := [phone for word in words for phone in word.phones]:
        tiers["phones"] = [*phones]
    duration = max(round(transcription.duration, 3), 0.001)
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {duration}"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, named) in enumerate(tiers.items(), 1):
        intervals = list(_with_gaps(named, duration))
        fields = ['class = "IntervalTier"', f'name = "{name}"', "xmin = 0", f"xmax = {duration}"]
        fields.append(f"intervals: size = {len(intervals)}")
        for place, (text, start, end) in enumerate(intervals, 1):
            quoted = text.replace('"', '""')
            fields += [f"intervals [{place}]:", f"    xmin = {start}", f"    xmax = {end}", f'    text = "{quoted}"']
        lines += [f"    item [{number}]:", *(f"        {field}" for field in fields)]
    return "\n".join(lines) + "\n"


def _with_gaps(intervals: Iterable[_Interval], duration: float) -> Iterator[_Interval]:
    """A tier must cover the whole recording, with no interval of no length."""
    reached = 0.0
    for text, start, end in intervals:
        if start > reached:
            yield "", reached, start
        if end > start:
            yield text, start, end
        reached = end
    if duration > reached:
        yield "", reached, duration


FORMATS: Mapping[str, Format] = {
    "text": Format(".txt", lambda transcription, _: transcription.text + "\n", can_be_joined=True),
    "json": Format(".json", _json, can_be_joined=True),
    "ctm": Format(".ctm", _ctm, can_be_joined=True),
    "srt": Format(".srt", lambda transcription, _: srt(transcription), can_be_joined=False),
    "vtt": Format(".vtt", lambda transcription, _: vtt(transcription), can_be_joined=False),
    "textgrid": Format(".TextGrid", _textgrid, can_be_joined=False),
}
