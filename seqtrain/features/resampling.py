"""Changing the sample rate of a stream of blocks."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqtrain.features.audio_file import UnusableAudio
from seqtrain.util.arrays import Floats
from seqtrain.util.extras import from_extra


def check_rate(rate: int) -> None:
    if rate < 1000:
        raise UnusableAudio("unreadable audio", f"a sample rate of {rate} Hz cannot be right")


def resampled(blocks: Iterable[Floats], rate: float, wanted: int) -> Iterator[Floats]:
    """Resample one channel. To change its speed, pass a false `rate`."""
    if rate == wanted:
        yield from blocks
        return
    resampler = from_extra("prep", "soxr").ResampleStream(rate, wanted, 1)
    for block in blocks:
        yield resampler.resample_chunk(np.ascontiguousarray(block))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
