"""What the defaults may depend on, as a directory's lists tell it before any utterance is read."""

from contextlib import suppress
from typing import NamedTuple

from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.speeds import without_speed_prefix
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.errors import InputError

_MEASURED_UTTERANCES = 200


class CorpusSize(NamedTuple):
    utterances: int = 0
    bands: int | None = None  # if `seqtrain features` made filterbanks; only then are the next two measured
    hours: float = 0.0  # without the copies at other speeds
    copies: float = 1.0  # of each utterance

    @classmethod
    def of(cls, data: DataDir) -> "CorpusSize":
        lists = (data.path / name for name in ("segments", "wav.scp", "feats.scp") if data.has(name))
        size = cls(next((len(path.read_bytes().splitlines()) for path in lists), 0))
        with suppress(InputError):  # whoever needs the features says what is wrong with them
            extraction = recorded_extraction(data)
            if extraction and extraction.bands and data.keys:
                originals = len(set(map(without_speed_prefix, data.keys)))
                hours = originals * _mean_frames(data) * extraction.frame_shift / 3600
                return cls(size.utterances, extraction.bands, hours, len(data.keys) / originals)
        return size


def _mean_frames(data: DataDir) -> float:
    sample = data.keys[:: 1 + len(data.keys) // _MEASURED_UTTERANCES]
    return sum(len(features) for features in map(data.features.get, sample) if features is not None) / len(sample)
