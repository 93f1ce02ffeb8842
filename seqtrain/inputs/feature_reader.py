"""A data directory's features, checked and with their CMVN applied."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

import numpy as np

from seqtrain.features.cmvn import normalise, normalise_by_speech, statistics
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.filterbank import Filterbank
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.origins import Freshness
from seqtrain.inputs.protocol import Inputs, unusable
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.matrices import rows_ahead
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, located

_CACHED_SPEAKERS = 1024


class FeatureReader(Inputs):
    """`dim` and `global_stats` come from a model; without one they come from the data."""

    def __init__(
        self, data: DataDir, settings: FeatureSettings, dim: int | None = None, global_stats: Floats | None = None
    ) -> None:
        super().__init__(data, settings, dim)
        self._dim_origin = "the model takes"
        self._given_stats = global_stats
        self._freshness = Freshness(data)
        self._stored_stats = lru_cache(_CACHED_SPEAKERS)(lambda speaker: data.cmvn.get(speaker) if data.cmvn else None)

    @property
    def keys(self) -> list[str]:
        return self.data.keys

    @property
    def name(self) -> object:
        return self.data.features.name

    def stored(self, key: str) -> Floats | Skip:
        """Read an utterance's [frames, dim] features as they are on disk."""
        self.check_up_to_date(key)
        features = self.data.features.get(key, lambda source: self._check_length(rows_ahead(source)))
        assert features is not None
        with located(self.data.features.name, key):
            self._check_length(len(features))
        if skip := unusable(features, "features"):
            return skip
        columns = features.shape[1]
        if self.dim is None:
            self.dim = columns
            self._dim_origin = f"{key} has"
        if columns != self.dim:
            raise InputError(f"{self.data.features.name}: {key}: {columns} columns, but {self._dim_origin} {self.dim}")
        return features.astype(np.float32, copy=False)

    def check_up_to_date(self, key: str) -> None:
        self._freshness.check(key)

    def _check_length(self, frames: int | None) -> None:
        if self.max_frames and frames and frames > self.max_frames:
            raise InputError(f"{frames:,} frames is past the limit of {self.max_frames:,}")

    def with_cmvn(self, key: str, features: Floats) -> Floats | Skip:
        if self.settings.cmvn == "none":
            return features
        variance = self.settings.cmvn == "mean-var"
        if self.settings.has_speech_cmvn:
            sound = self._filterbank.sound_in(features) if self._filterbank else features
            normalised = normalise_by_speech(features, sound, variance)
        elif isinstance(stats := self._statistics_for(key, features), Skip):
            return stats
        else:
            normalised = normalise(features, stats, variance)
        return unusable(normalised, "features") or normalised

    def cmvn_source(self, key: str) -> object:
        if self.settings.cmvn == "none" or self.settings.cmvn_scope != "speaker":
            return None
        return self.data.speakers.get(key) if self.data.cmvn is None else self._of_speaker(key)

    @cached_property
    def global_stats(self) -> Floats:
        if self._given_stats is not None:
            return self._given_stats
        return self._accumulate(dict.fromkeys(self.data.keys, "all"))["all"]

    def _statistics_for(self, key: str, features: Floats) -> Floats | Skip:
        match self.settings.cmvn_scope:
            case "speaker":
                return self._of_speaker(key)
            case "global":
                return self.global_stats
            case _:
                return self._statistics(features)

    def _statistics(self, features: Floats) -> Floats:
        return self._filterbank.statistics_of_sound(features) if self._filterbank else statistics(features)

    @cached_property
    def _filterbank(self) -> Filterbank | None:
        extraction = recorded_extraction(self.data)
        return Filterbank(extraction) if extraction else None

    def _of_speaker(self, key: str) -> Floats | Skip:
        """Take the statistics from `cmvn.scp` if the directory has one, and else compute them."""
        speaker = self.data.speakers.get(key)
        if speaker is None:
            return Skip("no speaker", f"utt2spk has {examples(self.data.speakers)}")
        table = self.data.cmvn
        if table is None:
            return self._computed_by_speaker[speaker]
        stats = self._stored_stats(speaker)
        if stats is None:
            return Skip("no CMVN statistics", f"the speaker is {speaker}, and cmvn.scp has {examples(table.keys())}")
        if stats.shape != (2, (self.dim or 0) + 1):
            size = " x ".join(map(str, stats.shape))
            raise InputError(f"{table.name}: {speaker}: statistics of {size} do not fit features of {self.dim} columns")
        if not (np.isfinite(stats).all() and stats[0, -1] >= 1):
            return Skip("no CMVN statistics", f"those of {speaker} are empty or not finite")
        return stats

    @cached_property
    def _computed_by_speaker(self) -> dict[str, Floats]:
        speakers = self.data.speakers
        return self._accumulate({key: speakers[key] for key in self.data.keys if key in speakers})

    def _accumulate(self, group_of: Mapping[str, str]) -> dict[str, Floats]:
        totals: dict[str, Floats] = {}
        for key, group in group_of.items():
            features = self.stored(key)
            if not isinstance(features, Skip):
                totals[group] = totals.get(group, 0) + self._statistics(features)
        return totals
