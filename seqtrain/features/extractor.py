"""One recording's features. They wait in a spool, so that memory does not grow with the recording."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np

from seqtrain.features.audio_file import AudioFile, UnusableAudio
from seqtrain.features.filterbank import Filterbank
from seqtrain.features.recordings import Recording, Segment
from seqtrain.features.resampling import resampled
from seqtrain.kaldi.matrices import COMPRESSED_MATRIX, float_matrix_header
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.scratch import writing_scratch

_SPOOLED_IN_MEMORY = 1 << 23  # bytes
_HELD_SECONDS = 120  # a segment up to this long is read only once for all speeds
_COPIED_AT_ONCE = 1 << 20


class Stored(NamedTuple):
    """One utterance's matrix in the spool."""

    start: int
    size: int
    frames: int
    sound: Floats  # the CMVN statistics of its frames that are not digital silence
    silence: Floats  # and of those that are


@dataclass
class Extracted:
    spool: IO[bytes] = field(default_factory=lambda: SpooledTemporaryFile(_SPOOLED_IN_MEMORY))  # noqa: SIM115
    results: dict[tuple[str, float], Stored | Skip] = field(default_factory=dict)  # by key and speed

    def copy(self, stored: Stored, archive: IO[bytes]) -> None:
        self.spool.seek(stored.start)
        for done in range(0, stored.size, _COPIED_AT_ONCE):
            archive.write(self.spool.read(min(_COPIED_AT_ONCE, stored.size - done)))


@dataclass(frozen=True)
class Extractor:
    filterbank: Filterbank
    speeds: Sequence[float]
    channel: int | None
    compress: bool
    rate_origin: str | None  # the recording that set the rate; None if the user did, and so allows resampling
    mixes_channels: bool = False

    def __call__(self, recording: Recording) -> Extracted:
        """Compute the features of each segment at each speed."""
        extracted = Extracted()
        try:
            with recording.open() as audio, located(recording.key):
                self._check(audio, recording)
                for segment in recording.segments:
                    self._extract(audio, segment, extracted)
        except UnusableAudio as error:
            extracted.results = {(each.key, speed): error.skip for each in recording.segments for speed in self.speeds}
        return extracted

    def _check(self, audio: AudioFile, recording: Recording) -> None:
        rate = self.filterbank.settings.sample_rate
        if audio.rate != rate and self.rate_origin:
            raise InputError(f"{audio.rate} Hz, but {self.rate_origin} has {rate} Hz; --sample-rate resamples them all")
        if audio.rate < 1000:
            raise InputError(f"a sample rate of {audio.rate} Hz cannot be right")
        channels = audio.channels
        needs_channel = (
            channels > 1 and not self.mixes_channels and any(segment.channel is None for segment in recording.segments)
        )
        if needs_channel and (self.channel is None or self.channel >= channels):
            raise InputError(
                f"it has {channels} channels; choose one with --channel, from 0 to {channels - 1}, "
                "or give --mix-channels"
            )

    def _extract(self, audio: AudioFile, segment: Segment, extracted: Extracted) -> None:
        channel = self.channel if audio.channels > 1 else 0
        end = segment.end if segment.end >= 0 else (audio.length or np.inf) / audio.rate
        is_held = len(self.speeds) > 1 and end - segment.start <= _HELD_SECONDS
        held: list[Floats] = []
        for speed in self.speeds:
            try:
                if is_held and not held:
                    held = list(segment.samples(audio, channel))
                samples = finite_blocks(held or segment.samples(audio, channel))
                blocks = resampled(samples, audio.rate * speed, self.filterbank.settings.sample_rate)
                with writing_scratch():
                    extracted.results[segment.key, speed] = self._store(self.filterbank.stream(blocks), extracted.spool)
            except UnusableAudio as error:
                extracted.results[segment.key, speed] = error.skip

    def _store(self, blocks: Iterable[Floats], spool: IO[bytes]) -> Stored | Skip:
        dim = self.filterbank.dim
        start = spool.tell()
        spool.write(float_matrix_header(0, dim))
        values_start = spool.tell()
        sound_and_silence = np.zeros((2, 2, dim + 1))
        frames = 0
        for block in blocks:
            spool.write(block.data)
            frames += len(block)
            sound_and_silence += self.filterbank.statistics_apart(block)
        if frames == 0:
            return Skip("shorter than a frame", "a frame takes 25 ms")

        end = spool.tell()
        if self.compress:
            spool.seek(values_start)
            matrix = np.frombuffer(spool.read(end - values_start), np.float32).reshape(frames, dim)
            spool.seek(start)
            end = start + spool.write(COMPRESSED_MATRIX.to_binary(matrix))
        else:
            spool.seek(start)
            spool.write(float_matrix_header(frames, dim))
        spool.seek(end)
        return Stored(start, end - start, frames, *sound_and_silence)


def finite_blocks(blocks: Iterable[Floats]) -> Iterator[Floats]:
    for block in blocks:
        if not -1e15 < block.min(initial=0) <= block.max(initial=0) < 1e15:
            raise UnusableAudio("unreadable audio", "it holds NaN or infinity")
        yield block
