"""What a build chooses by the size of its corpus, and how long it expects to take."""

from collections import Counter
from contextlib import suppress
from statistics import fmean, median
from typing import NamedTuple

from seqtrain.features.audio_file import UnusableAudio
from seqtrain.features.losses import Durations
from seqtrain.features.recordings import recordings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.training.defaults import passes_over, tdnn_for

_SAMPLE = 100  # utterances, or recordings
_WIDE_RATE = 16000
_TELEPHONE_RATE = 8000
_HELD_OUT_HOURS = 0.25
_HELD_OUT_SHARES = 0.005, 0.1
_LARGEST_SPEAKER = 0.4  # of the utterances, who may be held out
_QUICK_HOURS = 30  # of speech that a quick run hears
_FEWEST_EPOCHS = 3

# CPU seconds on an AMD Zen 3.
_TO_START = 60
_FOR_FEATURES = 20  # of an hour
_FOR_AN_HOUR = 5  # in training, besides the TDNN's layers
_FOR_A_WEIGHT = 7e-6  # of those, for an hour
_FOR_A_LARGE_GRAPH = 240


class Sizes(NamedTuple):
    hours: float
    sample_rate: int | None  # None where there are features, and no audio
    can_hold_speakers_out: bool

    @classmethod
    def of(cls, data: DataDir, speakers: dict[str, str]) -> "Sizes":
        keys = sorted(speakers)
        durations = filter(None, map(Durations(data), keys[:: 1 + len(keys) // _SAMPLE]))
        hours = fmean([*durations] or [0]) * len(keys) / 3600
        smallest = min(Counter(speakers.values()).values())
        return cls(hours, _sample_rate(data) if data.has("wav.scp") else None, smallest <= _LARGEST_SPEAKER * len(keys))

    @property
    def held_out_share(self) -> float:
        least, most = _HELD_OUT_SHARES
        return round(max(least, _HELD_OUT_HOURS / max(self.hours, _HELD_OUT_HOURS / most)), 3)

    def epochs(self, is_quick: bool) -> int:
        usual = passes_over(self.hours)
        return min(usual, max(_FEWEST_EPOCHS, round(_QUICK_HOURS / max(self.hours, 0.01)))) if is_quick else usual

    def minutes(self, epochs: int, has_large_lm: bool, threads: int) -> int:
        scorer = tdnn_for(self.hours, 0)["scorer"]
        epoch = self.hours * (_FOR_AN_HOUR + _FOR_A_WEIGHT * 3 * scorer["layers"] * scorer["width"] ** 2)
        shared = self.hours * _FOR_FEATURES + epochs * epoch
        return round((_TO_START + has_large_lm * _FOR_A_LARGE_GRAPH + shared / min(threads, 4) ** 0.7) / 60)


def _sample_rate(data: DataDir) -> int:
    listed = recordings(data)
    rates = []
    for recording in listed[:: 1 + len(listed) // _SAMPLE]:
        with suppress(UnusableAudio), recording.open() as audio:
            rates.append(audio.rate)
    return _TELEPHONE_RATE if rates and median(rates) <= _TELEPHONE_RATE else _WIDE_RATE


def spoken_length(hours: float) -> str:
    return f"{hours:.1f} hours" if hours >= 1 else f"{max(1, round(60 * hours))} min"
