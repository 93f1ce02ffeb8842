"""Deltas, splicing and subsampling, as in Kaldi, and the settings that a model records."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from seqtrain.arrays import Floats
from seqtrain.features.extraction import ExtractionSettings
from seqtrain.settings import Settings

_Reach = Annotated[int, Meta(ge=0, le=100)]
_Offsets = Annotated[tuple[Annotated[int, Meta(ge=-100, le=100)], ...], Meta(min_length=1, max_length=201)]

_SLOPE = np.arange(-2, 3) / 10  # regression over two frames on each side


class FeatureSettings(Settings, frozen=True):
    cmvn: Literal["none", "mean", "mean-var"] = "mean-var"
    cmvn_scope: Literal["speaker", "utterance", "global"] = "speaker"
    deltas: Annotated[int, Meta(ge=0, le=3)] = 2
    splice: _Reach | _Offsets = 0  # frames on each side, or a list of offsets
    subsampling: Annotated[int, Meta(ge=1, le=16)] = 1

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(range(-self.splice, self.splice + 1)) if isinstance(self.splice, int) else self.splice

    def output_frames(self, frames: int) -> int:
        return -(-frames // self.subsampling)

    def output_dim(self, dim: int) -> int:
        return dim * (self.deltas + 1) * len(self.offsets)


def _around(features: Floats, offsets: tuple[int, ...] | range, step: int = 1) -> Floats:
    """[frames, offsets, D]. The first and last frames repeat beyond the ends."""
    return features.take(np.arange(0, len(features), step)[:, None] + np.array(offsets), axis=0, mode="clip")


def add_deltas(features: Floats, order: int) -> Floats:
    filters = np.zeros((order + 1, 4 * order + 1), np.float32)
    filters[0, 2 * order] = 1
    for i in range(order):
        filters[i + 1] = np.convolve(filters[i], _SLOPE, "same")
    return (filters @ _around(features, range(-2 * order, 2 * order + 1))).reshape(len(features), -1)


def expand(features: Floats, settings: FeatureSettings) -> Floats:
    spliced = _around(add_deltas(features, settings.deltas), settings.offsets, settings.subsampling)
    return spliced.reshape(len(spliced), -1)


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """CMVN, deltas, splicing, subsampling, and last a fixed shift and scale, which evens out the deltas."""

    settings: FeatureSettings
    dim: int  # of the stored features
    shift: Floats
    scale: Floats
    global_stats: Floats | None = None  # of the training data, for global CMVN
    extraction: ExtractionSettings | None = None  # of the training data, if `seqtrain features` made it

    def inputs(self, normalised: Floats) -> Floats:
        """From features that have had their CMVN."""
        inputs = expand(normalised, self.settings)
        inputs += self.shift
        inputs *= self.scale
        return inputs
