"""Changing the sample rate of a stream of blocks."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqtrain.features.audio_file import UnusableAudio
from seqtrain.util.arrays import Floats
from seqtrain.util.extras import from_extra


def check_rate(rate: int) -> None:
    if rate < 1000:
        raise UnusableAudio("unreadable audio", f"a sample rate of {rate} Hz cannot be right")


class Resampler:
    """For one channel. To change its speed, pass a false `rate`."""

    def __init__(self, rate: float, wanted: int) -> None:
        self._stream = None if rate == wanted else from_extra("prep", "soxr").ResampleStream(rate, wanted, 1)

    def __call__(self, block: Floats, is_last: bool = False) -> Floats:
        return block if self._stream is None else self._stream.resample_chunk(np.ascontiguousarray(block), is_last)


def resampled(blocks: Iterable[Floats], rate: float, wanted: int) -> Iterator[Floats]:
    resampler = Resampler(rate, wanted)
    yield from map(resampler, blocks)
    if rate != wanted:
        yield resampler(np.zeros(0, np.float32), is_last=True)
