"""lhotse's manifests: cuts, or recordings with their supervisions. lhotse itself is not needed."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from seqtrain.corpora.listing import Entry
from seqtrain.corpora.records import json_rows
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.settings import convert

_TOLERANCE = 0.001  # seconds
_DIGITS = 6  # of a time, so that each cut gives a supervision the same one
_SOX_EFFECTS = {"Speed": "speed", "Volume": "vol"}


class _Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: str


class _Transform(msgspec.Struct):
    name: str
    kwargs: dict[str, object] = {}


class _Recording(msgspec.Struct):
    id: str
    sources: list[_Source]
    duration: float
    transforms: list[_Transform] | None = None


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | int | None = None


class _Cut(msgspec.Struct):
    id: str
    type: str
    start: float = 0.0
    duration: float = 0.0
    channel: int | list[int] = 0
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None


def is_lhotse(row: dict[str, object]) -> bool:
    return bool(row.keys() & {"sources", "recording_id", "supervisions", "tracks"})


def lhotse(paths: Sequence[Path]) -> Iterator[Entry]:
    recordings: dict[str, tuple[_Recording, Path]] = {}
    supervisions: list[_Supervision] = []
    for path in paths:
        for row in json_rows(path, dict):
            with located(path, row.get("id")):
                if "sources" in row:
                    recordings[str(row.get("id"))] = convert(row, _Recording), path
                elif "recording_id" in row:
                    supervisions.append(convert(row, _Supervision))
                else:
                    yield from _of_cut(convert(row, _Cut), path)

    if supervisions and not recordings:
        raise InputError(f"{paths[0]}: supervisions need the manifest of their recordings too")
    for each in supervisions:
        if each.recording_id in recordings:
            yield _entry(each, 0.0, *recordings[each.recording_id])
        else:
            yield Entry(each.id, Skip("no audio", f"there is no recording {each.recording_id}"), each.text)
    for recording, path in () if supervisions else recordings.values():
        channels = [channel for source in recording.sources for channel in source.channels]
        yield _entry(_Supervision(recording.id, recording.id, 0.0, recording.duration, channels), 0.0, recording, path)


def _of_cut(cut: _Cut, path: Path) -> Iterator[Entry]:
    """A supervision's times count from the start of its cut, which it may overhang. Several cuts may list it."""
    if cut.recording is None:
        yield Entry(cut.id, Skip("cut with no recording of its own", cut.type))
        return
    whole = _Supervision(cut.id, cut.recording.id, 0.0, cut.duration, cut.channel)
    for each in cut.supervisions or [whole]:
        yield _entry(each, cut.start, cut.recording, path)


def _entry(supervision: _Supervision, offset: float, recording: _Recording, manifest: Path) -> Entry:
    key = supervision.id
    channels = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    source = next((each for each in recording.sources if set(channels[:1]) & set(each.channels)), None)
    if source is None or source.type not in ("file", "command"):
        return Entry(key, Skip("no audio", "no file or command has its channel"), supervision.text)

    original = source.source if source.type == "command" else _file(source.source, manifest)
    audio = _transformed(original, recording.transforms or [])
    speaker = None if supervision.speaker is None else str(supervision.speaker)
    start = max(0.0, round(offset + supervision.start, _DIGITS))
    channel = source.channels.index(channels[0]) if len(source.channels) > 1 and len(channels) == 1 else None
    if start < _TOLERANCE and supervision.duration > recording.duration - _TOLERANCE and channel is None:
        return Entry(key, audio, supervision.text, speaker)
    name = recording.id if len(recording.sources) == 1 else f"{recording.id}-{source.channels[0]}"
    return Entry(key, audio, supervision.text, speaker, name, start, start + supervision.duration, channel)


def _transformed(audio: Path | str, transforms: Sequence[_Transform]) -> Path | str | Skip:
    """Give the SoX command that does the same. Resampling changes no time, and is left to the features."""
    effects = []
    for each in transforms:
        factor = each.kwargs.get("factor")
        if each.name in _SOX_EFFECTS and isinstance(factor, int | float):
            effects += [_SOX_EFFECTS[each.name], str(factor)]
        elif each.name != "Resample":
            return Skip("no audio", f"it is changed as it is read, by {each.name}")
    if not effects:
        return audio
    if isinstance(audio, str):
        return f"{audio} | {shlex.join(['sox', '-t', 'wav', '-', '-t', 'wav', '-', *effects])}"
    return shlex.join(["sox", str(audio.absolute()), "-t", "wav", "-", *effects])


def _file(name: str, manifest: Path) -> Path:
    """A relative path starts from the working folder, as in lhotse, or else from the manifest's."""
    return Path(name) if os.path.isfile(name) else manifest.parent / name  # noqa: PTH113
