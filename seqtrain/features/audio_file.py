"""Reading one recording a block at a time, so that memory does not grow with its length."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqtrain.features.containers import TRIFLE_BYTES, ByteRange, Container, inspect, is_stand_in
from seqtrain.kaldi.commands import CommandRefused
from seqtrain.kaldi.filenames import FileName, is_plain_file, open_input, split_offset
from seqtrain.kaldi.source import MAX_OBJECT_BYTES
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.extras import from_extra
from seqtrain.util.guard import Overwrite, note_input
from seqtrain.util.scratch import ScratchFailure, writing_scratch

if TYPE_CHECKING:
    from soundfile import SoundFile

log = logging.getLogger(__name__)

_BLOCK = 1 << 18  # samples
_TRIFLE_SECONDS = 0.025
_WARM_UP_SECONDS = 1  # of a lossy decoder, after a jump
_UNKNOWN_LENGTH = 1 << 62
_EXACT_CODING = re.compile(r"PCM_.*|FLOAT|DOUBLE|.LAW")
# How libsndfile's log tells of a cut in AIFF, AU, W64 and RF64 files.
_LOGGED_CUT = re.compile(r"^\s*(?:SSND|Data Size|riff|Riff size)\s*: ([0-9]+) \(should be ([0-9]+)\)", re.MULTILINE)


class UnusableAudio(InputError):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.skip = Skip(reason, detail)


@contextmanager
def open_audio(place: FileName, key: str | None = None) -> Iterator["AudioFile"]:
    """Open a file, `archive:offset` or `command |`. `key` names the recording in warnings."""
    soundfile = from_extra("prep", "soundfile")
    with ExitStack() as stack:
        try:
            file, in_archive = _bytes_of(place, stack)
            container = inspect(file, in_archive)
            decoder = stack.enter_context(_decoder(container.data))
        except (CommandRefused, Overwrite, ScratchFailure):
            raise
        except InputError as error:
            raise UnusableAudio("unreadable audio", f"{place}: {error}") from None
        except soundfile.LibsndfileError as error:
            raise UnusableAudio("unreadable audio", f"{place}: {error.error_string.rstrip('.')}") from None
        yield AudioFile(place, key or str(place), container, decoder)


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
        note_input(file.fileno())
        start = offset or 0
        size = max(0, os.fstat(file.fileno()).st_size - start)
        if size > MAX_OBJECT_BYTES and offset is None:
            raise _too_long()
        return ByteRange(file.fileno(), start, size), offset is not None

    with writing_scratch(), open_input(place) as source:
        spool = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        while block := source.take(len(source.peek(_BLOCK))):
            if source.position > MAX_OBJECT_BYTES:
                raise _too_long()
            while block:
                block = block[spool.write(block) :]
    return ByteRange(spool.fileno(), 0, spool.tell()), offset is not None


def _decoder(data: ByteRange) -> "SoundFile":
    import soundfile

    class Decoder(soundfile.SoundFile):
        def seekable(self) -> bool:
            """Keep soundfile from seeking after each read, which fails in a stream of unknown length."""
            return False

    is_whole_file = data.start == 0 and not data.head and data.size == os.fstat(data.descriptor).st_size
    if not is_whole_file:
        return Decoder(data)
    os.lseek(data.descriptor, 0, os.SEEK_SET)
    return Decoder(os.dup(data.descriptor))  # libsndfile closes a descriptor that it fails to read


class AudioFile:
    def __init__(self, place: FileName, key: str, container: Container, decoder: "SoundFile") -> None:
        self.rate: int = decoder.samplerate
        self.channels: int = decoder.channels
        self._place = place
        self._key = key
        self._decoder = decoder
        self._added = container.added_samples
        self._position = -self._added
        self._cut_short = container.cut_short or _logged_cut(decoder.extra_info)
        has_length = not container.length_is_a_guess and decoder.frames < _UNKNOWN_LENGTH
        self.length: int | None = (container.samples or decoder.frames) if has_length else None
        self._jumps_exactly = has_length and bool(_EXACT_CODING.fullmatch(decoder.subtype))
        if container.doubt:
            log.warning("%s: %s: %s", key, place, container.doubt)

    @property
    def seconds_read(self) -> float:
        """How far the reading has come."""
        return self._position / self.rate

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[Floats]:
        """Yield [samples, channels] blocks up to `end` or the recording's end, on the scale of 16-bit integers."""
        import soundfile

        try:
            self._go_to(start)
            while end is None or self._position < end:
                block = self._read(_BLOCK if end is None else end - self._position)
                if len(block) == 0:
                    self._check_end()
                    return
                yield block
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ").rstrip(".")
            raise UnusableAudio("unreadable audio", f"{self._place}: it is damaged or cut short: {cause}") from None

    def jump_towards(self, sample: int) -> None:
        """Spare a lossy decoder the way there. The samples may then differ a little from those of reading on."""
        import soundfile

        target = sample - _WARM_UP_SECONDS * self.rate
        if self.length and self._position < target < self.length:
            with suppress(soundfile.LibsndfileError):  # reading on will tell what is wrong
                self._position = self._decoder.seek(target) - self._added

    def _read(self, count: int) -> Floats:
        left = self._decoder.frames - self._added - self._position  # what follows that is no audio, such as a tag
        count = min(count, left, _BLOCK)
        if self._decoder.subtype == "PCM_16":  # libsndfile passes these on as they are
            block = self._decoder.read(count, "int16", always_2d=True).astype(np.float32)
        else:
            block = self._decoder.read(count, "float32", always_2d=True)
            block *= 32768
        self._position += len(block)
        return block

    def _go_to(self, sample: int) -> None:
        """Jump where that gives the same samples as reading on, and otherwise only backward."""
        if self._jumps_exactly and sample != self._position:
            self._position = self._decoder.seek(min(sample, self._decoder.frames))
        elif sample < self._position:
            self._position = self._decoder.seek(max(0, sample - _WARM_UP_SECONDS * self.rate)) - self._added
        while self._position < sample and len(self._read(sample - self._position)):
            pass

    def _check_end(self) -> None:
        cause = self._cut_short
        if self.length and (self.length - self._position) / self.rate > _TRIFLE_SECONDS:
            cause = f"its header promises {self.length / self.rate:.2f} s, and it ends after {self.seconds_read:.2f}"
        if cause is None:
            return
        if not str(self._place).endswith("|"):
            raise UnusableAudio("audio cut short", f"{self._place}: {cause}")
        # SoX writes a header before it knows the length, and cannot mend it in a pipe.
        log.warning("%s: the audio from `%s` may be cut short: %s", self._key, self._place, cause)


def _logged_cut(decoder_log: str) -> str | None:
    for stated, held in _LOGGED_CUT.findall(decoder_log):
        if int(held) + TRIFLE_BYTES < int(stated) and not is_stand_in(int(stated)):
            return f"its header promises {int(stated):,} bytes, and there are {int(held):,}"
    return None
