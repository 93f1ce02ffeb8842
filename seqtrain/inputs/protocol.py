"""What a scorer is fed from: a data directory's stored features, or its waveforms."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from seqtrain.features.front_end import FeatureSettings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.streams.subsampling import Subsampling
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip, examples

log = logging.getLogger(__name__)

_LARGEST = 1e15  # its square still fits a float32


def unusable(matrix: Floats, noun: str, largest: float = _LARGEST) -> Skip | None:
    """Say why a [frames, columns] matrix cannot be used, if it is empty or not finite."""
    if matrix.size == 0:
        return Skip("no frames", f"the {noun} are {matrix.shape[0]} x {matrix.shape[1]}")
    if not -largest < matrix.min() <= matrix.max() < largest:
        frame, column = np.argwhere(~(np.abs(matrix) < largest))[0]
        return Skip(f"NaN or infinite {noun}", f"frame {frame} has {matrix[frame, column]}")
    return None


class Inputs(ABC):
    """An utterance is a [frames, dim] matrix, and a waveform is [samples, 1]."""

    def __init__(self, data: DataDir, settings: FeatureSettings, dim: int | None) -> None:
        self.data = data
        self.settings = settings
        self.dim = dim
        self.max_frames: int | None = None  # where set, longer features are refused before they are read

    @property
    @abstractmethod
    def keys(self) -> list[str]: ...

    @property
    @abstractmethod
    def name(self) -> object:
        """The file that lists the keys, for messages."""

    @cached_property
    def missing(self) -> list[str]:
        """The utterances that the directory lists, but has no inputs for."""
        return self.data.listed_besides(map(self.original, self.keys))

    def warn_of_missing(self) -> None:
        if missing := self.missing:
            log.warning("%d utterances of %s are not in %s: %s", len(missing), self.data, self.name, examples(missing))

    @property
    def speakers(self) -> Mapping[str, str]:
        return self.data.speakers

    def original(self, key: str) -> str:
        """Name the utterance whose supervision this one has, which differs for a copy that is made as it is read."""
        return key

    @abstractmethod
    def stored(self, key: str) -> Floats | Skip:
        """Read an utterance before any normalisation."""

    @abstractmethod
    def with_cmvn(self, key: str, features: Floats) -> Floats | Skip: ...

    def check_up_to_date(self, key: str) -> None:  # noqa: B027, since a waveform is its own source
        """Refuse what was made from a recording that has changed since."""

    def cmvn_source(self, key: str) -> object:
        """Return what `with_cmvn` depends on apart from the features, for a checksum."""
        return None

    def read(self, key: str) -> Floats | Skip:
        """Read an utterance, and apply its CMVN."""
        features = self.stored(key)
        return features if isinstance(features, Skip) else self.with_cmvn(key, features)

    def find_dim(self) -> None:
        """Take `dim` from the first usable utterance, so that every rank expects the same."""
        for key in self.keys:
            if not isinstance(self.stored(key), Skip):
                return

    def output_frames(self, features: Floats, subsampling: Subsampling) -> int | Skip:
        """Count the frames that are left after the front end's subsampling and the scorer's."""
        length = self.settings.output_frames(len(features))
        noun = "samples" if self.settings.takes_waveform else "frames"
        too_short = Skip("too short for the scorer", f"it has {length} {noun}, and needs {subsampling.span}")
        return subsampling.output_frames(length) or too_short
