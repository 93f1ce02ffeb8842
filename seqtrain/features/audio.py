"""The recordings of a data directory, and the utterances that are cut from them."""

import io
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.filenames import PipeRefused, open_input
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.extras import from_extra
from seqtrain.util.files import fields, read_keyed_lines

_MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi
_BLOCK = 1 << 20


class Audio(NamedTuple):
    samples: Floats  # [samples, channels], on the scale of 16-bit integers, as Kaldi has them
    rate: int


class Segment(NamedTuple):
    key: str
    start: float = 0.0
    end: float = -1.0  # the end of the recording

    def cut(self, samples: Floats, rate: int) -> Floats | Skip:
        duration = len(samples) / rate
        if self.end > duration + _MAX_OVERSHOOT or self.start > duration:
            return Skip("segment outside the recording", f"{self.start:g} to {self.end:g} s, of {duration:g} s")
        return samples[int(self.start * rate + 0.5) : None if self.end < 0 else int(self.end * rate + 0.5)]


@dataclass(frozen=True)
class Recording:
    key: str
    place: str | None  # an extended file name; None if wav.scp lacks it
    segments: list[Segment]

    def read(self) -> Audio | Skip:
        soundfile = from_extra("prep", "soundfile")
        if not self.place:
            return Skip("no audio", f"wav.scp has no file for {self.key}")
        data = b""
        try:
            with open_input(self.place) as source:
                data = source.rest()
            with soundfile.SoundFile(io.BytesIO(data)) as file:
                # In blocks, since the length in a header may be false: a pipe cannot go back to correct it.
                blocks = [file.read(_BLOCK, "float32", always_2d=True)]
                while len(blocks[-1]) == _BLOCK:
                    blocks.append(file.read(_BLOCK, "float32", always_2d=True))
                return Audio(np.concatenate(blocks) * 32768, file.samplerate)
        except PipeRefused:
            raise
        except InputError as error:
            return Skip("unreadable audio", str(error))
        except soundfile.LibsndfileError as error:
            hint = "; unpack it with a pipe: sph2pipe -f wav FILE |" if b"shorten" in data[:1024] else ""
            return Skip("unreadable audio", f"{self.place}: {error.error_string.rstrip('.')}{hint}")


def recordings(data: DataDir) -> list[Recording]:
    places = read_keyed_lines(data.needed("wav.scp"))
    if not data.has("segments"):
        return [Recording(key, places[key], [Segment(key)]) for key in sorted(places)]
    segments: dict[str, list[Segment]] = {}
    for key, line in sorted(read_keyed_lines(data.path / "segments").items()):
        try:
            recording, *times = fields(line)
            start, end = map(float, times)
        except ValueError:
            start = end = math.nan
        if not (0 <= start < math.inf and (start <= end < math.inf or end == -1)):
            raise InputError(
                f"{data.path / 'segments'}: {key}: expected a recording, a start and an end, found `{line}`"
            )
        segments.setdefault(recording, []).append(Segment(key, start, end))
    return [Recording(key, places.get(key), cuts) for key, cuts in segments.items()]
