"""lhotse's manifests: cuts, or recordings with their supervisions. lhotse itself is not needed."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from seqtrain.corpora.listing import Entry
from seqtrain.corpora.records import json_rows
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.settings import convert

_TOLERANCE = 0.001  # seconds


class _Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: str


class _Recording(msgspec.Struct):
    id: str
    sources: list[_Source]
    duration: float
    transforms: list[object] | None = None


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
    """A supervision's times count from the start of its cut."""
    if cut.recording is None:
        yield Entry(cut.id, Skip("cut with no recording of its own", cut.type))
        return
    whole = _Supervision(cut.id, cut.recording.id, 0.0, cut.duration, cut.channel)
    for each in cut.supervisions or [whole]:
        if each.start < -_TOLERANCE or each.start + each.duration > cut.duration + _TOLERANCE:
            yield Entry(f"{cut.id}-{each.id}", Skip("supervision that overhangs its cut"), each.text)
        else:
            yield _entry(each, cut.start, cut.recording, path)


def _entry(supervision: _Supervision, offset: float, recording: _Recording, manifest: Path) -> Entry:
    key = supervision.id
    channels = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    source = next((each for each in recording.sources if set(channels[:1]) & set(each.channels)), None)
    if source is None or recording.transforms or source.type not in ("file", "command"):
        why = "it is changed as it is read" if recording.transforms else "no file or command has its channel"
        return Entry(key, Skip("no audio", why), supervision.text)

    audio = source.source if source.type == "command" else _file(source.source, manifest)
    speaker = None if supervision.speaker is None else str(supervision.speaker)
    start = max(0.0, offset + supervision.start)
    channel = source.channels.index(channels[0]) if len(source.channels) > 1 and len(channels) == 1 else None
    if start < _TOLERANCE and supervision.duration > recording.duration - _TOLERANCE and channel is None:
        return Entry(key, audio, supervision.text, speaker)
    name = recording.id if len(recording.sources) == 1 else f"{recording.id}-{source.channels[0]}"
    return Entry(key, audio, supervision.text, speaker, name, start, start + supervision.duration, channel)


def _file(name: str, manifest: Path) -> Path:
    """A relative path starts from the working folder, as in lhotse, or else from the manifest's."""
    return Path(name) if os.path.isfile(name) else manifest.parent / name  # noqa: PTH113
