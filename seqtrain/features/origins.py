"""`feats.origins`: the audio and segments that an archive's features came from, and the check that they still fit."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path

import msgspec

from seqtrain.features.conversions import conversion_of
from seqtrain.features.extraction import ARCHIVE
from seqtrain.features.recordings import Recording, Segment, recordings
from seqtrain.kaldi.commands import CommandRefused
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.filenames import command_in, split_offset
from seqtrain.kaldi.own_archives import points_elsewhere
from seqtrain.kaldi.tables import split_range
from seqtrain.util.array_file import check_version
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text, write_text
from seqtrain.util.settings import convert

ORIGINS = "feats.origins"
FORMAT_VERSION = 1

_BLOCK = 1 << 20


class Audio(msgspec.Struct, array_like=True):
    """A line of wav.scp, and its file as it was then. A command that is not understood has no file."""

    place: str
    file: str = ""
    size: int = 0
    changed: int = 0  # nanoseconds
    checksum: int = 0

    @classmethod
    def of(cls, recording: Recording) -> "Audio":
        place = recording.place or ""
        file, _ = _parts_of(place)
        if file and (state := _state_of(file)):
            with suppress(OSError):
                return cls(place, str(file), *state, _checksum(file, state))
        return cls(place)


class FeatureOrigin(msgspec.Struct, array_like=True):
    offset: int
    audio: int  # its place in the list
    segment: Segment


class Origins(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    data_dir: str = ""
    audio: list[Audio] = []
    utterances: dict[str, FeatureOrigin] = {}

    def write(self, folder: Path) -> None:
        write_text(folder / ORIGINS, json.dumps(msgspec.to_builtins(self), separators=(",", ":")) + "\n")


def _read_origins(archive: Path) -> Origins:
    path = archive.with_name(ORIGINS)
    if archive.name != ARCHIVE or not path.exists():
        return Origins()
    text = read_text(path)
    with located(path):
        try:
            fields = json.loads(text)  # which, unlike msgspec, takes a name that is not UTF-8
        except ValueError as error:
            raise InputError(f"damaged: {error}") from None
        check_version(fields, FORMAT_VERSION)
        origins = convert(fields, Origins)
        if not all(0 <= each.audio < len(origins.audio) for each in origins.utterances.values()):
            raise InputError("damaged: its parts do not fit together")
    return origins


class Freshness:
    """Tells whether a directory's features are still those of its audio. Audio that is gone says nothing."""

    def __init__(self, data: DataDir) -> None:
        self._data = data
        self._origins = cache(_read_origins)
        self._listed = cache(_listed_in)
        self._fresh: set[str] = set()

    def check(self, key: str) -> None:
        if key in self._fresh:
            return
        archive, offset = split_offset(split_range(self._data.features.line(key))[0])
        if isinstance(archive, Path) and key in (origins := self._origins(archive)).utterances:
            with located(self._data.features.name, key):
                if origins.utterances[key].offset != offset:
                    raise points_elsewhere(archive)
                self._check(origins, origins.utterances[key])
        self._fresh.add(key)

    @cached_property
    def _has_own_audio(self) -> bool:
        return self._data.has("wav.scp")

    def _check(self, origins: Origins, origin: FeatureOrigin) -> None:
        folder = self._data.path if self._has_own_audio else Path(origins.data_dir)
        audio = origins.audio[origin.audio]
        place, segment = self._listed(folder).get(origin.segment.key, (audio.place, origin.segment))
        change = "its segment" if segment != origin.segment else _change_of(audio, place)
        if change:
            raise InputError(
                f"the features are out of date, since {change} has changed; run `seqtrain features` on {folder} again"
            )


def _listed_in(folder: Path) -> Mapping[str, tuple[str, Segment]]:
    found = recordings(DataDir(folder)) if (folder / "wav.scp").exists() else []
    return {segment.key: (each.place, segment) for each in found if each.place for segment in each.segments}


def _change_of(audio: Audio, place: str) -> str | None:
    """Name what has changed. A file that has only been moved or copied is the same."""
    file = Path(audio.file) if audio.file else None
    if place != audio.place:
        file, treatment = _parts_of(place)
        if treatment != _parts_of(audio.place)[1]:
            return "its line in wav.scp"
    state = _state_of(file) if file and audio.file else None
    if file is None or state is None or state == (audio.size, audio.changed):
        return None
    with suppress(OSError):
        if state[0] != audio.size or _checksum(file, state) != audio.checksum:
            return str(file)
    return None


def _parts_of(place: str) -> tuple[Path | None, object]:
    """Split a line of wav.scp into its file and what is done with that."""
    command = command_in(place)
    if command is None:
        name, offset = split_offset(place)
        return Path(name).absolute(), offset or ()
    try:
        conversion = conversion_of(command)
    except CommandRefused:
        return None, command
    return conversion.file.absolute(), conversion.effects


def _state_of(file: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if file.is_file():
            status = file.stat()
            return status.st_size, status.st_mtime_ns
    return None


@lru_cache(64)
def _checksum(file: Path, state: tuple[int, int]) -> int:
    """Compute a CRC-32, which is kept for that state of the file, since many utterances may lie in one."""
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum
