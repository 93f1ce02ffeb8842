"""The windows of an epoch: which utterances share each, and reading them while the one before is trained on."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from seqtrain.criteria.objective import Supervisions
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.window import Utterance
from seqtrain.features.augmentation import AugmentationSettings, Timing, retimed, with_other_sound
from seqtrain.features.front_end import FrontEnd
from seqtrain.features.spec_augment import masked_waveform, spec_augment
from seqtrain.runtime.interruption import Interruption
from seqtrain.runtime.threads import one_ahead
from seqtrain.streams.plan import plan_epoch
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.training.word_errors import WordErrorCounter
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError


class PlannedWindow(NamedTuple):
    keys: list[str]
    progress: float  # the share of the run that is done halfway through it


@dataclass(frozen=True)
class Epoch:
    """One pass over a corpus. Number 0 is a pass for validation, with no augmentation and no dropout."""

    corpus: Corpus
    number: int
    front_end: FrontEnd
    config: Config
    count_word_errors: WordErrorCounter | None = None

    def plan(self, outputs: int) -> list[PlannedWindow]:
        """Plan the windows.

        A checkpoint is an index into this list, so it must stay the same function of the settings and lengths.
        """
        training = self.config.training
        keys = list(self.corpus.lengths)
        lengths = list(map(self._expected_length, keys))
        max_frames = training.frames_in_a_window(outputs)
        plan = plan_epoch(lengths, training.window_utterances, max_frames, training.seed, self.number)
        return [
            PlannedWindow([keys[i] for i in members], (self.number - 1 + (index + 0.5) / len(plan)) / training.epochs)
            for index, members in enumerate(plan)
        ]

    def load(self, key: str) -> Utterance:
        """Read an utterance. Its augmentation, masks and dropout depend on the seed, the epoch and the key alone."""
        features, _, supervisions = self.corpus.example(key)
        if self.number == 0:
            count = self.count_word_errors and partial(self.count_word_errors, self.corpus.reader.original(key))
            return Utterance(key, self.front_end.inputs(features), supervisions, count_word_errors=count)
        rng = np.random.default_rng([self.config.training.seed, self.number, zlib.crc32(key.encode())])
        settings = self.front_end.settings
        if settings.takes_waveform:
            masked = masked_waveform(features, settings.rate, self.config.masking, rng)
        else:
            masked = spec_augment(self._augmented(key, features, supervisions), self.config.masking, rng)
        return Utterance(key, self.front_end.inputs(masked), supervisions, noise_key=int(rng.integers(1 << 31)))

    @property
    def _is_augmented(self) -> bool:
        return self.number > 0 and self.config.augmentation != AugmentationSettings()

    def _draws_for(self, key: str) -> tuple[Timing, np.random.Generator]:
        rng = np.random.default_rng([self.config.training.seed, self.number, zlib.crc32(key.encode()), 1])
        return Timing.drawn(self.config.augmentation, self.config.features.subsampling, rng), rng

    def _expected_length(self, key: str) -> int:
        length = self.corpus.lengths[key]
        if not self._is_augmented:
            return length
        timing, _ = self._draws_for(key)
        return self.config.features.output_frames(timing.frames(length * self.config.features.subsampling))

    def _augmented(self, key: str, features: Floats, supervisions: Supervisions) -> Floats:
        if not self._is_augmented:
            return features
        settings = self.config.augmentation
        timing, rng = self._draws_for(key)
        if timing != Timing() and not self.corpus.examples.fits(supervisions, timing.frames(len(features))):
            timing = Timing()
        features = retimed(features, timing)
        if not settings.needs_bands:
            return features
        assert self.front_end.extraction is not None
        return with_other_sound(features, timing.silence, self.front_end.extraction, settings, rng)


class WindowReader:
    """Reads each of these windows in a thread, while the caller works on the one before."""

    def __init__(self, epoch: Epoch, windows: Iterable[PlannedWindow], interruption: Interruption) -> None:
        self._epoch = epoch
        self._interruption = interruption
        self._has_failed = False
        self._loaded = one_ahead(self._load, windows)

    def take(self, costs: Outcome) -> list[Utterance] | None:
        """Return the next window, or None if a signal has killed the pipe that it comes from. `costs` gets the time."""
        try:
            with costs.timing("waiting to read"):
                utterances, reading = next(self._loaded)
        except InputError:
            if self._interruption.explains_a_failure():
                return None
            raise
        costs.add(reading)
        return utterances

    def close(self) -> None:
        self._loaded.close()

    def _load(self, window: PlannedWindow) -> tuple[list[Utterance], Outcome]:
        reading = Outcome()
        if self._has_failed:  # the run is ending, and should not have to wait for another pipe
            return [], reading
        try:
            with reading.timing("reading"):
                return [self._epoch.load(key) for key in window.keys], reading
        except InputError:
            self._has_failed = True
            raise
