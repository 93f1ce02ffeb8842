"""A data directory's audio, resampled and copied at other speeds as it is read."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from seqtrain.features.audio_file import AudioFile, UnusableAudio
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.recordings import Recording, Segment, recordings
from seqtrain.features.resampling import check_rate, resampled
from seqtrain.features.speeds import speed_prefix
from seqtrain.features.waveform import as_waveform, normalised_waveform
from seqtrain.inputs.protocol import Inputs, unusable
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, located

log = logging.getLogger(__name__)

MAX_SECONDS = 120


class _Copy(NamedTuple):
    recording: Recording
    segment: Segment
    speed: float


class WaveformReader(Inputs):
    def __init__(self, data: DataDir, settings: FeatureSettings, speeds: Sequence[float] = (1.0,)) -> None:
        super().__init__(data, settings, dim=1)
        if not data.has("wav.scp"):
            raise InputError(f"{data}: the model takes waveforms, and the data directory has no wav.scp")
        self._speeds = speeds
        self._has_mixed_channels = False

    @cached_property
    def keys(self) -> list[str]:
        return sorted(self._copies)

    @property
    def name(self) -> object:
        return self.data.path / ("segments" if self.data.has("segments") else "wav.scp")

    @cached_property
    def speakers(self) -> Mapping[str, str]:
        listed = self.data.speakers if self.data.has("utt2spk") else {}
        return {key: listed.get(self.original(key), key) for key in self.keys}

    def original(self, key: str) -> str:
        return self._copies[key].segment.key

    def stored(self, key: str) -> Floats | Skip:
        recording, segment, speed = self._copies[key]
        try:
            with recording.open() as audio:
                check_rate(audio.rate)
                blocks = resampled(self._samples(audio, segment), audio.rate * speed, self.settings.rate)
                waveform = as_waveform(np.concatenate([np.zeros(0, np.float32), *blocks]))
        except UnusableAudio as error:
            return error.skip
        return unusable(waveform, "samples") or waveform

    def with_cmvn(self, key: str, features: Floats) -> Floats:
        return normalised_waveform(features, self.settings.cmvn)

    def _samples(self, audio: AudioFile, segment: Segment) -> list[Floats]:
        if audio.channels > 1 and segment.channel is None and not self._has_mixed_channels:
            self._has_mixed_channels = True
            log.warning("%s has %d channels, which are mixed; `segments` can choose one", segment.key, audio.channels)
        audio.jump_towards(int(segment.start * audio.rate))
        blocks = []
        count = 0
        for block in segment.samples(audio, None):
            blocks.append(block)
            count += len(block)
            if count > MAX_SECONDS * audio.rate:
                raise UnusableAudio("too long", f"the limit is {MAX_SECONDS} s; cut it with a `segments` file")
        return blocks

    @cached_property
    def _copies(self) -> dict[str, _Copy]:
        copies = {}
        for recording in recordings(self.data):
            with located(self.data.path / "wav.scp"):
                recording.check_allowed()
            for segment in recording.segments:
                for speed in self._speeds:
                    key = speed_prefix(speed) + segment.key
                    if key in copies:
                        raise InputError(f"--speeds would make a second {key}")
                    copies[key] = _Copy(recording, segment, speed)
        return copies
