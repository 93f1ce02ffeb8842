"""WAV, FLAC, SPHERE, Ogg and the other formats of libsndfile."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from seqtrain.features.containers import TRIFLE_BYTES, ByteRange, Container, is_stand_in
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

if TYPE_CHECKING:
    from soundfile import SoundFile

_TRIFLE_SECONDS = 0.025
_UNKNOWN_LENGTH = 1 << 62
_EXACT_CODING = re.compile(r"PCM_.*|FLOAT|DOUBLE|.LAW")
# How libsndfile's log tells of a cut in AIFF, AU, W64 and RF64 files.
_LOGGED_CUT = re.compile(r"^\s*(?:SSND|Data Size|riff|Riff size)\s*: ([0-9]+) \(should be ([0-9]+)\)", re.MULTILINE)


class SoundDecoder:
    def __init__(self, container: Container) -> None:
        with _plain_errors():
            self._file = file = _opened(container.data)
        self.rate: int = file.samplerate
        self.channels: int = file.channels
        self.length: int | None = (container.samples or file.frames) if file.frames < _UNKNOWN_LENGTH else None
        self.jumps_exactly = self.length is not None and bool(_EXACT_CODING.fullmatch(file.subtype))
        self.position = 0
        self.doubt = container.doubt
        self._cut_short = container.cut_short or _logged_cut(file.extra_info)

    def read(self, count: int) -> Floats:
        count = min(count, self._file.frames - self.position)  # what follows that is no audio, such as a tag
        with _plain_errors():
            if self._file.subtype == "PCM_16":  # libsndfile passes these on as they are
                block: Floats = self._file.read(count, "int16", always_2d=True).astype(np.float32)
            else:
                block = self._file.read(count, "float32", always_2d=True)
                block *= 32768
        self.position += len(block)
        return block

    def seek(self, sample: int) -> None:
        with _plain_errors():
            self.position = self._file.seek(min(sample, self._file.frames))

    def why_cut_short(self) -> str | None:
        if self.length and (self.length - self.position) / self.rate > _TRIFLE_SECONDS:
            promised, held = self.length / self.rate, self.position / self.rate
            return f"its header promises {promised:.2f} s, and it ends after {held:.2f}"
        return self._cut_short

    def close(self) -> None:
        self._file.close()


@contextmanager
def _plain_errors() -> Iterator[None]:
    soundfile = from_extra("prep", "soundfile")
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise InputError(error.error_string.removeprefix("Error : ").rstrip(".")) from None


def _opened(data: ByteRange) -> "SoundFile":
    import soundfile

    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            """Keep soundfile from seeking after each read, which fails in a stream of unknown length."""
            return False

    is_whole_file = data.start == 0 and not data.head and data.size == os.fstat(data.descriptor).st_size
    if not is_whole_file:
        return Stream(data)
    os.lseek(data.descriptor, 0, os.SEEK_SET)
    return Stream(os.dup(data.descriptor))  # libsndfile closes a descriptor that it fails to read


def _logged_cut(decoder_log: str) -> str | None:
    for stated, held in _LOGGED_CUT.findall(decoder_log):
        if int(held) + TRIFLE_BYTES < int(stated) and not is_stand_in(int(stated)):
            return f"its header promises {int(stated):,} bytes, and there are {int(held):,}"
    return None
