"""What SoX and its like do to a recording, a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra


class Signal(NamedTuple):
    rate: int
    channels: int
    blocks: Iterator[Floats]  # [samples, channels]


@dataclass(frozen=True)
class Downmix:
    channels: tuple[int, ...]  # whose mean is the one channel that is left; none stands for all

    def __call__(self, signal: Signal) -> Signal:
        chosen = list(self.channels or range(signal.channels))
        if max(chosen) >= signal.channels:
            raise InputError(f"it asks for a channel that the file lacks: that has {signal.channels}")
        return Signal(signal.rate, 1, (block[:, chosen].mean(axis=1, keepdims=True) for block in signal.blocks))


@dataclass(frozen=True)
class Gain:
    factor: float

    def __call__(self, signal: Signal) -> Signal:
        return signal._replace(blocks=(block * self.factor for block in signal.blocks))


@dataclass(frozen=True)
class Trim:
    start: float  # seconds
    end: float | None

    def __call__(self, signal: Signal) -> Signal:
        return signal._replace(blocks=self._kept(signal))

    def _kept(self, signal: Signal) -> Iterator[Floats]:
        first = round(self.start * signal.rate)
        last = None if self.end is None else round(self.end * signal.rate)
        position = 0
        for block in signal.blocks:
            yield block[max(0, first - position) : None if last is None else last - position]
            position += len(block)
            if last is not None and position >= last:
                return


@dataclass(frozen=True)
class Rate:
    rate: int

    def __call__(self, signal: Signal) -> Signal:
        return Signal(self.rate, signal.channels, _resampled(signal, signal.rate, self.rate))


@dataclass(frozen=True)
class Speed:
    factor: float

    def __call__(self, signal: Signal) -> Signal:
        return signal._replace(blocks=_resampled(signal, signal.rate * self.factor, signal.rate))


Effect: TypeAlias = Downmix | Gain | Trim | Rate | Speed


def _resampled(signal: Signal, rate: float, wanted: int) -> Iterator[Floats]:
    if rate == wanted:
        yield from signal.blocks
        return
    stream = from_extra("prep", "soxr").ResampleStream(rate, wanted, signal.channels)
    for block in signal.blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block))
    yield stream.resample_chunk(np.zeros((0, signal.channels), np.float32), last=True)
