"""A recording's scores, a piece at a time, so that memory does not grow with its length."""

from collections.abc import Iterator

import numpy as np

from seqtrain.engines.inference import score_utterances
from seqtrain.engines.window import Utterance
from seqtrain.features.audio_file import UnusableAudio
from seqtrain.features.cmvn import normalise, normalise_by_speech
from seqtrain.features.filterbank import Filterbank
from seqtrain.features.resampling import Resampler
from seqtrain.features.waveform import as_waveform, normalised_waveform
from seqtrain.inputs.protocol import unusable
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import Scorer
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.row_file import RowFile

# In seconds. A piece with its context is no longer than the utterances that models are trained on.
_WHOLE = 30
_PIECE = 20
_CONTEXT = 2


class AudioFrontEnd:
    """What a model needs to go from samples to its inputs."""

    def __init__(self, model: Model[Scorer]) -> None:
        front_end = model.front_end
        if not (front_end.extraction or front_end.settings.takes_waveform):
            raise InputError(
                "its features were made by another program, so they cannot be computed from audio. "
                "Train on those of `seqtrain features`, or use `seqtrain decode` on stored ones"
            )
        self.model = model
        self.filterbank = Filterbank(front_end.extraction) if front_end.extraction else None
        self.rate = front_end.extraction.sample_rate if front_end.extraction else front_end.settings.rate
        self.context = max(self.frames_in(_CONTEXT), model.scorer.delay + 2)

    def frames_in(self, seconds: float) -> int:
        return max(1, round(seconds / self.model.frame_seconds))


class ScoredAudio:
    """One recording, which may still grow. It keeps the features, or the waveform, and scores any frames of them."""

    def __init__(self, front_end: AudioFrontEnd, sample_rate: int, is_live: bool = False) -> None:
        """A recording that `is_live` is scored in short pieces, so what came before joins them as their utterance."""
        self.samples = 0
        self.stored = RowFile(front_end.model.front_end.dim)
        self._front_end = front_end
        self._model = front_end.model
        self._rate = sample_rate
        self._is_live = is_live
        self._resampler = Resampler(sample_rate, front_end.rate)
        self._unframed = np.zeros(0, np.float32)
        self._statistics = np.zeros((2, 2, self._model.front_end.dim + 1))  # of the sound, and of digital silence

    @property
    def duration(self) -> float:
        return self.samples / self._rate

    @property
    def frames(self) -> int:
        return self._model.output_frames(len(self.stored))

    def add(self, block: Floats, is_last: bool = False) -> None:
        self.samples += len(block)
        samples = self._resampler(block, is_last)
        filterbank = self._front_end.filterbank
        if filterbank is None:
            self.stored.append(as_waveform(samples))
            return
        samples = np.concatenate([self._unframed, samples])
        features = filterbank.features(samples)
        self._unframed = samples[len(features) * filterbank.settings.step :]
        self.stored.append(features)
        self._statistics += filterbank.statistics_apart(features)

    def pieces(self) -> Iterator[Floats]:
        """Yield the log-likelihoods of all frames."""
        frames = self.frames
        step = self._front_end.frames_in(_WHOLE if frames <= self._front_end.frames_in(_WHOLE) else _PIECE)
        return (self.scores(start, start + step) for start in range(0, frames, step))

    def scores(self, start: int, stop: int) -> Floats:
        model = self._model
        first = max(0, start - self._front_end.context)
        limit = (stop + self._front_end.context) * model.stride + model.scorer.subsampling.span
        inputs = model.front_end.inputs(self.normalised(first * model.stride, limit))
        (outputs,) = score_utterances(model.scorer, [Utterance("", inputs)])
        if skip := unusable(outputs, "scores"):
            raise UnusableAudio(skip.reason, str(skip))
        return model.outputs.log_likelihoods(outputs[start - first : stop - first])

    def normalised(self, start: int, stop: int) -> Floats:
        """Read these stored frames. They count as an utterance, and the recording as their speaker."""
        stored = self.stored[start:stop]
        front_end = self._model.front_end
        settings = front_end.settings
        filterbank = self._front_end.filterbank
        if filterbank is None:
            return normalised_waveform(stored, settings.cmvn)
        if settings.cmvn == "none":
            return stored
        if settings.has_speech_cmvn:
            remembered = max(0, len(self.stored) - self._front_end.frames_in(_PIECE) * self._model.stride)
            heard = self.stored[min(start, remembered) : stop] if self._is_live else stored
            return normalise_by_speech(stored, filterbank.sound_in(heard), settings.cmvn == "mean-var")
        if settings.cmvn_scope == "speaker" or (settings.cmvn_scope == "utterance" and self._is_live):
            sound, silence = self._statistics
            stats: Floats = sound if sound[0, -1] else silence
        else:
            stats = filterbank.statistics_of_sound(stored) if front_end.global_stats is None else front_end.global_stats
        return normalise(stored, stats, settings.cmvn == "mean-var")

    def close(self) -> None:
        self.stored.close()
