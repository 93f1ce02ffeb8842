"""MP3, AAC and the sound of videos, by PyAV. Where sound is missing it gives silence, so its times are a player's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from seqtrain.features.containers import ByteRange
from seqtrain.features.waveform import FULL_SCALE
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

# No playlist is among them, so a file cannot make FFmpeg open another file or an address.
_FORMATS = "mov,matroska,avi,asf,flv,mpeg,mpegts,mxf,mp3,aac,ac3,eac3,amr,ogg,wav,flac,caf,aiff,wv,ape"
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_TRIFLE_SECONDS = 0.5
_SHORTEST_GAP = 0.1  # seconds. Time stamps are rounded, and clocks drift.
_LONGEST_GAP = 600  # a longer one is a clock that was set
_TRIFLE_PACKETS = 3  # a tag between joined MP3 files looks like a damaged packet


class MediaDecoder:
    jumps_exactly = False
    _blocks: Iterator[Floats]
    _waiting: Floats  # decoded, and not yet read

    def __init__(self, data: ByteRange) -> None:
        self._av = from_extra("prep", "av")
        self._data = data
        self._damaged = 0
        self._lag = 0.0  # of the first sound, where that is too short to be a gap
        self.position = 0
        with self._plain_errors():
            self._open()
            first = next(self._frames(), None)
            self.close()
            if first is None:
                raise InputError("it holds no sound")
            self.rate: int = first.sample_rate
            self.channels: int = first.layout.nb_channels
            self._layout = first.layout
            if first.time is not None and abs(first.time - self._origin) <= _SHORTEST_GAP:
                self._lag = first.time - self._origin
            self._open()
        seconds = self._stated_seconds()
        self.length: int | None = round(seconds * self.rate) if seconds else None

    @property
    def doubt(self) -> str | None:
        return f"{self._damaged} damaged packets are passed over" if self._damaged > _TRIFLE_PACKETS else None

    def read(self, count: int) -> Floats:
        parts = [self._waiting]
        held = len(self._waiting)
        with self._plain_errors():
            while held < count and (block := next(self._blocks, None)) is not None:
                parts.append(block)
                held += len(block)
        samples = np.concatenate([part.reshape(-1, self.channels) for part in parts])
        self._waiting = samples[count:]
        self.position += min(count, held)
        return samples[:count]

    def seek(self, sample: int) -> None:
        """Go to this sample or before it. Where the file cannot tell the way, that is its start."""
        with self._plain_errors():
            if sample > 0 and self._has_jumped_before(sample):
                return
            self.close()
            self._open()

    def why_cut_short(self) -> str | None:
        promised = self._stated_seconds() if self._is_length_promised() else 0.0
        if promised - self._reached > _TRIFLE_SECONDS:
            return f"its header promises {promised:.2f} s, and it ends after {self._reached:.2f}"
        return None

    def close(self) -> None:
        self._container.close()

    def _open(self) -> None:
        self._data.seek(0)
        is_strict = int(self._av.__version__.partition(".")[0]) < 19  # about tags that are not UTF-8
        leniency = {"metadata_errors": "ignore"} if is_strict else {}
        self._container = self._av.open(self._data, "r", container_options=_OPTIONS, **leniency)
        self._stream = self._container.streams.best("audio")
        if self._stream is None or self._stream.codec_context is None:
            self.close()
            raise InputError("it holds no sound")
        self._origin = (self._container.start_time or 0) / self._av.time_base + self._lag  # seconds
        self._reached = 0.0
        self._start_at(0, self._frames())

    def _start_at(self, sample: int, frames: Iterator[Any]) -> None:
        self.position = sample
        self._waiting = np.zeros(0, np.float32)
        self._blocks = self._samples(frames, sample)

    def _has_jumped_before(self, sample: int) -> bool:
        try:
            self._container.seek(int((self._origin + sample / self.rate) / self._stream.time_base), stream=self._stream)
        except self._av.FFmpegError:
            return False
        frames = self._frames()
        frame = next(frames, None)
        if frame is None or frame.time is None:
            return False
        following = round((frame.time + frame.samples / frame.sample_rate - self._origin) * self.rate)
        self._start_at(following, frames)
        return 0 <= following <= sample + self.rate // 2

    def _frames(self) -> Iterator[Any]:
        stream = self._stream
        for packet in self._container.demux():
            is_sound = packet.stream.index == stream.index
            if packet.pts is not None and (is_sound or not stream.duration):
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._reached = max(self._reached, end)
            try:
                yield from packet.decode() if is_sound else ()
            except self._av.InvalidDataError:
                self._damaged += 1

    def _samples(self, frames: Iterator[Any], position: int) -> Iterator[Floats]:
        """A broadcast may change its rate and its channels on the way, and keeps those of its start."""
        origin = self._origin
        kind = resampler = None
        for frame in frames:
            gap = 0.0 if frame.time is None else frame.time - origin - position / self.rate
            if _SHORTEST_GAP < gap < _LONGEST_GAP:
                position += round(gap * self.rate)
                yield np.zeros((round(gap * self.rate), self.channels), np.float32)
            elif abs(gap) > _SHORTEST_GAP:
                origin += gap
            if resampler is None or kind != (frame.format.name, frame.layout.name, frame.sample_rate):
                kind = frame.format.name, frame.layout.name, frame.sample_rate
                resampler = self._av.AudioResampler("flt", self._layout, self.rate)
            for plain in resampler.resample(frame):
                position += plain.samples
                yield plain.to_ndarray().reshape(-1, self.channels) * np.float32(FULL_SCALE)

    def _stated_seconds(self) -> float:
        if self._stream.duration:
            return float(self._stream.duration * self._stream.time_base)
        return float((self._container.duration or 0) / self._av.time_base)

    def _is_length_promised(self) -> bool:
        """Other lengths are guessed from the file's size. So is that of an MP3, unless its header needs more bytes."""
        name = self._container.format.name
        if name == "mp3":
            bit_rate = self._stream.codec_context.bit_rate or 0
            return bool(self._stated_seconds() * bit_rate / 8 > 1.01 * self._data.size)
        return bool(name.startswith(("mov", "matroska")))

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise InputError(error.strerror) from None
