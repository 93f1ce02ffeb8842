"""Reading one recording a block at a time, so that memory does not grow with its length."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from seqtrain.features.containers import ByteRange, inspect, is_media
from seqtrain.features.media_decoder import MediaDecoder
from seqtrain.features.sound_decoder import SoundDecoder
from seqtrain.kaldi.commands import CommandRefused
from seqtrain.kaldi.filenames import FileName, is_plain_file, open_input, split_offset
from seqtrain.kaldi.source import MAX_OBJECT_BYTES
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.extras import from_extra
from seqtrain.util.guard import Overwrite, note_input
from seqtrain.util.scratch import ScratchFailure, writing_scratch

log = logging.getLogger(__name__)

_BLOCK = 1 << 18  # samples
_WARM_UP_SECONDS = 1  # of a lossy decoder, after a jump


class Decoder(Protocol):
    """Lengths and positions count samples. Its failures are InputErrors."""

    rate: int
    channels: int
    length: int | None
    position: int
    jumps_exactly: bool

    @property
    def doubt(self) -> str | None: ...

    def read(self, count: int) -> Floats:
        """Give up to so many `[samples, channels]`, and none at the end."""

    def seek(self, sample: int) -> None: ...

    def why_cut_short(self) -> str | None:
        """Once the end is reached, say whether more was promised."""

    def close(self) -> None: ...


class UnusableAudio(InputError):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.skip = Skip(reason, detail)


@contextmanager
def open_audio(place: FileName, key: str | None = None) -> Iterator["AudioFile"]:
    """Open a file, `archive:offset` or `command |`. `key` names the recording in warnings."""
    from_extra("prep", "soundfile")
    with ExitStack() as stack:
        try:
            decoder = stack.enter_context(closing(_decoder_of(*_bytes_of(place, stack))))
        except (CommandRefused, Overwrite, ScratchFailure):
            raise
        except InputError as error:
            raise UnusableAudio("unreadable audio", f"{place}: {error}") from None
        yield AudioFile(place, key or str(place), decoder)
        if decoder.doubt:
            log.warning("%s: %s: %s", key or place, place, decoder.doubt)


def _decoder_of(file: ByteRange, in_archive: bool) -> Decoder:
    """libsndfile comes first, since its formats give Kaldi's samples and jump exactly. A video may have any size."""
    if not in_archive and is_media(file.at(0, 64)):
        return MediaDecoder(file)
    if not in_archive and file.size > MAX_OBJECT_BYTES:
        raise _too_long()
    container = inspect(file, in_archive)
    try:
        return SoundDecoder(container)
    except InputError:
        if not in_archive:
            with suppress(InputError):
                return MediaDecoder(file)
        raise


def _too_long() -> InputError:
    return InputError(f"it is longer than the limit of {MAX_OBJECT_BYTES:,} bytes")


def _bytes_of(place: FileName, stack: ExitStack) -> tuple[ByteRange, bool]:
    """Give a recording's bytes with random access, and say whether it lies in an archive."""
    name, offset = split_offset(place)
    if is_plain_file(name):
        try:
            file = stack.enter_context(Path(name).open("rb", buffering=0))  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot open it: {error.strerror}") from None
        note_input(name)
        start = offset or 0
        size = max(0, os.fstat(file.fileno()).st_size - start)
        return ByteRange(file.fileno(), start, size), offset is not None

    with writing_scratch(), open_input(place) as source:
        spool = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        while block := source.take(len(source.peek(_BLOCK))):
            if source.position > MAX_OBJECT_BYTES:
                raise _too_long()
            while block:
                block = block[spool.write(block) :]
    return ByteRange(spool.fileno(), 0, spool.tell()), offset is not None


class AudioFile:
    def __init__(self, place: FileName, key: str, decoder: Decoder) -> None:
        self.rate = decoder.rate
        self.channels = decoder.channels
        self.length = decoder.length
        self._place = place
        self._key = key
        self._decoder = decoder

    @property
    def seconds_read(self) -> float:
        """How far the reading has come."""
        return self._decoder.position / self.rate

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[Floats]:
        """Yield [samples, channels] blocks up to `end` or the recording's end, on the scale of 16-bit integers."""
        decoder = self._decoder
        try:
            self._go_to(start)
            while end is None or decoder.position < end:
                block = decoder.read(_BLOCK if end is None else min(_BLOCK, end - decoder.position))
                if len(block) == 0:
                    break
                yield block
            else:
                return
        except InputError as error:
            raise UnusableAudio("unreadable audio", f"{self._place}: it is damaged or cut short: {error}") from None
        self._check_end()

    def jump_towards(self, sample: int) -> None:
        """Spare a lossy decoder the way there. The samples may then differ a little from those of reading on."""
        target = sample - _WARM_UP_SECONDS * self.rate
        if self.length and self._decoder.position < target < self.length:
            with suppress(InputError):  # reading on will tell what is wrong
                self._decoder.seek(target)

    def _go_to(self, sample: int) -> None:
        """Jump where that gives the same samples as reading on, and otherwise only backward."""
        decoder = self._decoder
        if decoder.jumps_exactly and sample != decoder.position:
            decoder.seek(sample)
        elif sample < decoder.position:
            decoder.seek(max(0, sample - _WARM_UP_SECONDS * self.rate))
        while decoder.position < sample and len(decoder.read(min(_BLOCK, sample - decoder.position))):
            pass

    def _check_end(self) -> None:
        cause = self._decoder.why_cut_short()
        if cause is None:
            return
        if not str(self._place).endswith("|"):
            raise UnusableAudio("audio cut short", f"{self._place}: {cause}")
        # SoX writes a header before it knows the length, and cannot mend it in a pipe.
        log.warning("%s: the audio from `%s` may be cut short: %s", self._key, self._place, cause)
