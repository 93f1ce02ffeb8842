"""Deltas, splicing and subsampling, as in Kaldi, and the settings that a model records."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import numpy as np
from msgspec import UNSET, Meta, UnsetType

from seqtrain.features.extraction import ExtractionSettings
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.settings import Settings

_Reach = Annotated[int, Meta(ge=0, le=100)]
_Offsets = Annotated[tuple[Annotated[int, Meta(ge=-100, le=100)], ...], Meta(min_length=1, max_length=201)]

_SLOPE = np.arange(-2, 3) / 10  # regression over two frames on each side


Cmvn = Literal["none", "mean", "mean-var"]


class FeatureSettings(Settings, frozen=True):
    cmvn: Cmvn = "mean-var"
    cmvn_scope: Literal["speech", "speaker", "utterance", "global"] = "speaker"
    deltas: Annotated[int, Meta(ge=0, le=3)] = 2
    splice: _Reach | _Offsets = 0  # frames on each side, or a list of offsets
    subsampling: Annotated[int, Meta(ge=1, le=16)] = 1
    sample_rate: Annotated[int, Meta(ge=1000, le=384_000)] | UnsetType = UNSET  # for a scorer that takes the waveform

    @classmethod
    def of_waveform(cls, sample_rate: int, cmvn: Cmvn = "mean-var") -> "FeatureSettings":
        return cls(cmvn, cmvn_scope="utterance", deltas=0, sample_rate=sample_rate)

    @property
    def takes_waveform(self) -> bool:
        return self.sample_rate is not UNSET

    @property
    def rate(self) -> int:
        assert self.sample_rate is not UNSET
        return self.sample_rate

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(range(-self.splice, self.splice + 1)) if isinstance(self.splice, int) else self.splice

    @property
    def has_global_cmvn(self) -> bool:
        return self.cmvn != "none" and self.cmvn_scope == "global"

    @property
    def has_speech_cmvn(self) -> bool:
        return self.cmvn != "none" and self.cmvn_scope == "speech"

    def output_frames(self, frames: int) -> int:
        return -(-frames // self.subsampling)

    def output_dim(self, dim: int) -> int:
        return dim * (self.deltas + 1) * len(self.offsets)


@cache
def delta_filters(order: int) -> Floats:
    filters = np.zeros((order + 1, 4 * order + 1), np.float32)
    filters[0, 2 * order] = 1
    for i in range(order):
        filters[i + 1] = np.convolve(filters[i], _SLOPE, "same")
    return filters


@kernel
def _filtered(padded: Floats, filters: Floats, out: Floats) -> None:
    """Set out[i] to filter i along time. Frames lie end to end, so that each tap is one long loop."""
    size = out.shape[1] * out.shape[2]
    dim = out.shape[2]
    for i in range(len(filters)):
        total = out[i].reshape(size)
        for tap in range(filters.shape[1]):
            weight = filters[i, tap]
            shifted = padded[tap * dim :]
            if weight != 0:
                for j in range(size):
                    total[j] += weight * shifted[j]


def add_deltas(features: Floats, order: int) -> Floats:
    if order == 0:
        return features
    padded = features.take(np.arange(-2 * order, len(features) + 2 * order), axis=0, mode="clip").ravel()
    out = np.zeros((order + 1, *features.shape), features.dtype)
    _filtered(padded, delta_filters(order), out)
    return out.swapaxes(0, 1).reshape(len(features), -1)


@kernel
def _spliced(features: Floats, offsets: Ints, subsampling: int, shift: Floats, scale: Floats, out: Floats) -> None:
    """Fill [frames, offsets, dim]. The first and last frames repeat beyond the ends."""
    for t in range(len(out)):
        for i, offset in enumerate(offsets):
            row = np.uint64(min(max(t * subsampling + offset, 0), len(features) - 1))
            for j in range(out.shape[2]):
                out[t, i, j] = (features[row, j] + shift[i, j]) * scale[i, j]


def expand(features: Floats, settings: FeatureSettings, shift: Floats | float = 0, scale: Floats | float = 1) -> Floats:
    """Add deltas, splice and subsample, and then shift and scale each column."""
    with_deltas = np.ascontiguousarray(add_deltas(features, settings.deltas))
    shape = len(settings.offsets), with_deltas.shape[1]
    shifts, scales = (np.full(math.prod(shape), each, features.dtype).reshape(shape) for each in (shift, scale))
    out = np.empty((settings.output_frames(len(features)), *shape), features.dtype)
    _spliced(with_deltas, np.array(settings.offsets), settings.subsampling, shifts, scales, out)
    return out.reshape(len(out), -1)


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """CMVN, deltas, splicing, subsampling, and last a fixed shift and scale, which evens out the deltas."""

    settings: FeatureSettings
    dim: int  # of the stored features
    shift: Floats
    scale: Floats
    global_stats: Floats | None = None  # of the training data, for global CMVN
    extraction: ExtractionSettings | None = None  # of the training data, if `seqtrain features` made it
    other_frame_shift: float | None = None  # if another program did, and it could be told

    @classmethod
    def of_waveform(cls, settings: FeatureSettings) -> "FrontEnd":
        return cls(settings, dim=1, shift=np.zeros(1, np.float32), scale=np.ones(1, np.float32))

    @property
    def frame_shift(self) -> float | None:
        """The seconds between stored frames, or between samples."""
        if self.settings.takes_waveform:
            return 1 / self.settings.rate
        return self.extraction.frame_shift if self.extraction else self.other_frame_shift

    def inputs(self, normalised: Floats) -> Floats:
        """Compute the scorer's [frames, inputs] from [stored frames, dim] features that have had their CMVN."""
        return expand(normalised, self.settings, self.shift, self.scale)
