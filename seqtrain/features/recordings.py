"""The recordings of a data directory, and the utterances that are cut from them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from seqtrain.features.audio_file import AudioFile, UnusableAudio
from seqtrain.features.converting import conversion_in, open_listed_audio
from seqtrain.features.mixing import mixed
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import fields, read_keyed_lines

_MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi
_TO_THE_END = -1.0
_CHANNEL_LETTERS = {"A": "0", "B": "1"}  # as in telephone corpora


class Segment(NamedTuple):
    key: str
    start: float = 0.0  # seconds
    end: float = _TO_THE_END
    channel: int | None = None

    def samples(self, audio: AudioFile, channel: int | None) -> Iterator[Floats]:
        """Yield the segment's samples in blocks. Its own channel overrides the given one, and None mixes them all."""
        channel = channel if self.channel is None else self.channel
        if channel is not None and channel >= audio.channels:
            raise UnusableAudio("no such channel", f"it asks for {channel}, and the last is {audio.channels - 1}")
        first = int(self.start * audio.rate + 0.5)
        last = None if self.end == _TO_THE_END else int(self.end * audio.rate + 0.5)
        for block in audio.blocks(first, last):
            yield mixed(block) if channel is None else block[:, channel]
        duration = audio.seconds_read
        if self.end > duration + _MAX_OVERSHOOT or self.start > duration + 1 / audio.rate:
            raise UnusableAudio("segment outside the recording", f"{self.start:g} to {self.end:g} s, of {duration:g} s")


@dataclass(frozen=True)
class Recording:
    key: str
    place: str | None  # an extended file name; None if wav.scp lacks it
    segments: list[Segment]  # by time

    @contextmanager
    def open(self) -> Iterator[AudioFile]:
        if not self.place:
            raise UnusableAudio("no audio", f"wav.scp has no file for {self.key}")
        with open_listed_audio(self.place, self.key) as audio:
            yield audio

    def check_allowed(self) -> None:
        """Refuse a command that would not be run."""
        with located(self.key):
            conversion_in(self.place or "")


def recordings(data: DataDir) -> list[Recording]:
    places = read_keyed_lines(data.needed("wav.scp")) if data.has("wav.scp") or not data.has("segments") else {}
    path = data.path / "segments"
    lines = read_keyed_lines(path) if data.has("segments") else None
    if lines == {}:
        raise InputError(f"{path} is empty; remove it to use each recording whole")
    with located(path):
        return listed_recordings(places, lines)


def listed_recordings(places: Mapping[str, str], lines: Mapping[str, str] | None) -> list[Recording]:
    """Take the lines of `wav.scp` and of `segments` by their keys."""
    if lines is None:
        return [Recording(key, places[key], [Segment(key)]) for key in sorted(places)]
    segments: dict[str, list[Segment]] = {}
    for key in sorted(lines):
        with located(key):
            recording, segment = _parse_segment(key, lines[key])
        segments.setdefault(recording, []).append(segment)
    return [Recording(key, places.get(key), sorted(cuts, key=lambda cut: cut.start)) for key, cuts in segments.items()]


def _parse_segment(key: str, line: str) -> tuple[str, Segment]:
    try:
        recording, first, last, *others = fields(line)
        start = float(first)
        end = float(last)
        channel = int(_CHANNEL_LETTERS.get(others[0], others[0])) if others else None
        has_times = 0 <= start < math.inf and (start <= end < math.inf or end == _TO_THE_END)
        is_sound = has_times and len(others) <= 1 and (channel or 0) >= 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError(f"expected a recording, a start, an end and perhaps a channel, found `{line}`")
    return recording, Segment(key, start, end, channel)
