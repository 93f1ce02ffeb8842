"""One channel of samples, from a file or an array, on the scale of 16-bit integers."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.features.audio_file import AudioFile, UnusableAudio, open_audio
from seqtrain.features.extractor import finite_blocks
from seqtrain.features.mixing import mixed
from seqtrain.features.recordings import Segment
from seqtrain.features.resampling import check_rate
from seqtrain.features.waveform import FULL_SCALE
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError

Audio: TypeAlias = str | PathLike[str] | ArrayLike

BLOCK = 1 << 18  # samples
_MAX_CHANNELS = 64
_LOUDEST_FLOAT = 64.0  # a file of floats may overshoot 1, but not as far as integers do


class Sound(NamedTuple):
    rate: int
    blocks: Iterator[Floats]


@contextmanager
def opened(audio: Audio, sample_rate: int | None, usual_rate: int) -> Iterator[Sound]:
    """Mix all channels. A name is always a file's, and never a command."""
    if not isinstance(audio, str | PathLike):
        samples = mono(audio)
        rate = usual_rate if sample_rate is None else sample_rate
        check_rate(rate)
        yield Sound(rate, (samples[first : first + BLOCK] for first in range(0, len(samples), BLOCK)))
        return
    if sample_rate is not None:
        raise InputError(f"{audio}: a file has its own sample rate, and sample_rate is for arrays")
    with open_audio(Path(audio)) as file:
        yield sound_of(file)


def sound_of(file: AudioFile, segment: Segment | None = None) -> Sound:
    check_rate(file.rate)
    return Sound(file.rate, finite_blocks((segment or Segment("")).samples(file, channel=None)))


def mono(audio: ArrayLike) -> Floats:
    """Take `[samples]` or `[samples, channels]`, as floats from -1 to 1 or as 16-bit integers."""
    values = np.asarray(audio)
    if values.ndim not in (1, 2) or (values.ndim == 2 and not 0 < values.shape[1] <= _MAX_CHANNELS):
        raise InputError(f"expected audio of shape [samples] or [samples, channels], got {list(values.shape)}")
    if values.dtype.kind != "f" and values.dtype != np.int16:
        raise InputError(f"expected audio as floats or as int16, got {values.dtype}")
    samples = values.astype(np.float32) if values.ndim == 1 else mixed(values.astype(np.float32))
    if values.dtype.kind == "f":
        peak = max(samples.max(initial=0), -samples.min(initial=0))
        if not peak <= _LOUDEST_FLOAT:
            raise UnusableAudio("unreadable audio", f"floats must lie between -1 and 1, and one is {peak:g}")
        samples *= FULL_SCALE
    return samples
