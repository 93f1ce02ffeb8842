"""A recording's scores, a piece at a time, so that the scorer's memory does not grow with its length."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from seqtrain.data.inputs import unusable
from seqtrain.engines.inference import score_utterances
from seqtrain.engines.window import Utterance
from seqtrain.features.audio_file import UnusableAudio
from seqtrain.features.cmvn import normalise, statistics
from seqtrain.features.filterbank import Filterbank
from seqtrain.features.resampling import resampled
from seqtrain.features.waveform import as_waveform, normalised_waveform
from seqtrain.model.model import Model
from seqtrain.recognition.audio import Sound
from seqtrain.scorers.protocol import Scorer
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError

# In seconds. A piece with its context is no longer than the utterances that models are trained on.
_WHOLE = 30
_PIECE = 20
_CONTEXT = 2


class Heard(NamedTuple):
    stored: Floats  # [frames, dim] features, or a waveform
    duration: float


class Scoring:
    def __init__(self, model: Model[Scorer]) -> None:
        front_end = model.front_end
        if not (front_end.extraction or front_end.settings.takes_waveform):
            raise InputError(
                "its features were made by another program, so they cannot be computed from audio. "
                "Train on those of `seqtrain features`, or use `seqtrain decode` on stored ones"
            )
        assert front_end.frame_shift is not None
        self.filterbank = Filterbank(front_end.extraction) if front_end.extraction else None
        self.rate = front_end.extraction.sample_rate if front_end.extraction else front_end.settings.rate
        self.frame_seconds = front_end.frame_shift * model.stride
        self.context = max(self.frames_in(_CONTEXT), model.scorer.delay + 2)
        self._model = model

    def frames_in(self, seconds: float) -> int:
        return max(1, round(seconds / self.frame_seconds))

    def hear(self, sound: Sound) -> Heard:
        lengths = []

        def counted() -> Iterator[Floats]:
            for block in sound.blocks:
                lengths.append(len(block))
                yield block

        samples = resampled(counted(), sound.rate, self.rate)
        blocks: Iterable[Floats] = self.filterbank.stream(samples) if self.filterbank else map(as_waveform, samples)
        stored = np.concatenate([np.zeros((0, self._model.front_end.dim), np.float32), *blocks])
        return Heard(stored, sum(lengths) / sound.rate)

    def pieces(self, stored: Floats, speaker: Floats | None = None) -> Iterator[Floats]:
        """Yield the log-likelihoods of consecutive frames. With no `speaker` statistics, it takes the recording's."""
        model = self._model
        frames = model.output_frames(len(stored))
        if frames and speaker is None and model.front_end.settings.cmvn_scope == "speaker":
            speaker = self.statistics(stored)
        step = self.frames_in(_WHOLE if frames <= self.frames_in(_WHOLE) else _PIECE)
        for start in range(0, frames, step):
            first = max(0, start - self.context)
            stop = (start + step + self.context) * model.stride + model.scorer.subsampling.span
            inputs = model.front_end.inputs(self._normalised(stored[first * model.stride : stop], speaker))
            (outputs,) = score_utterances(model.scorer, [Utterance("", inputs)])
            if skip := unusable(outputs, "scores"):
                raise UnusableAudio(skip.reason, str(skip))
            yield model.log_likelihoods(outputs[start - first :][:step])

    def statistics(self, features: Floats) -> Floats:
        return self.filterbank.statistics_of_sound(features) if self.filterbank else statistics(features)

    def _normalised(self, stored: Floats, speaker: Floats | None) -> Floats:
        front_end = self._model.front_end
        settings = front_end.settings
        if settings.takes_waveform:
            return normalised_waveform(stored, settings.cmvn)
        if settings.cmvn == "none":
            return stored
        stats = {"speaker": speaker, "global": front_end.global_stats}.get(settings.cmvn_scope)
        return normalise(stored, self.statistics(stored) if stats is None else stats, settings.cmvn == "mean-var")
