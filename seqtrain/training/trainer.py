"""An epoch of windows. Each thread takes a share of a window's utterances, and their gradients are summed."""

import threading
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from seqtrain.criteria.objective import Objective, Totals
from seqtrain.criteria.protocol import Derivative
from seqtrain.errors import InputError, Skip
from seqtrain.features.masking import mask
from seqtrain.features.reader import unusable
from seqtrain.scorers.network import Network
from seqtrain.streams.plan import plan_epoch
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.training.model import Model
from seqtrain.training.optimisers import Optimiser
from seqtrain.training.window import Utterance, Window

_WINDOW_SCORES = 1 << 25  # frames times outputs
_MAX_FAILURES_IN_A_ROW = 5

DIVERGED = "training has diverged: scores or gradients are no longer finite. Lower the learning rate"


@dataclass
class EpochSoFar:
    totals: Totals = field(default_factory=Totals)
    progress: float = 0.0  # of the whole run, from 0 to 1
    frames: int = 0
    positions: int = 0  # frames, delays and gaps
    failed_updates: int = 0

    @property
    def padding(self) -> float:
        return 1 - self.frames / max(self.positions, 1)


def count_workers(config: Config, threads: int) -> int:
    """With one worker the threads go to BLAS."""
    training = config.training
    return 1 if training.update == "chunk" else max(1, min(threads, training.window_utterances // 2, training.streams))


class Trainer:
    def __init__(
        self, model: Model, objective: Objective, corpus: Corpus, config: Config, pool: Executor, workers: int
    ) -> None:
        self._model, self._objective, self._corpus, self._config, self._pool = model, objective, corpus, config, pool
        self._scorers = [model.scorer, *(model.scorer.replica() for _ in range(workers - 1))]
        self._optimiser = Optimiser(config.optimiser, model.scorer.weights)
        self._lock = threading.Lock()  # neither tables nor plug-ins need be thread-safe
        self._failures_in_a_row = 0

    def epoch(self, epoch: int) -> Iterator[EpochSoFar]:
        """Epochs count from 1. Yields after every window."""
        training, keys, lengths = self._config.training, list(self._corpus.lengths), list(self._corpus.lengths.values())
        max_frames = min(training.window_frames, _WINDOW_SCORES // self._model.scorer.outputs)
        windows = plan_epoch(lengths, training.window_utterances, max_frames, training.seed, epoch)
        so_far = EpochSoFar()
        for index, window in enumerate(windows):
            so_far.progress = (epoch - 1 + (index + 0.5) / len(windows)) / training.epochs
            self._step([keys[i] for i in window], epoch, so_far)
            yield so_far

    def _step(self, keys: list[str], epoch: int, so_far: EpochSoFar) -> None:
        workers = min(len(self._scorers), len(keys))
        shares = [keys[i * len(keys) // workers : (i + 1) * len(keys) // workers] for i in range(workers)]
        outcomes = list(self._pool.map(partial(self._work, epoch, so_far), self._scorers, shares))
        frames, finite = 0, True
        for share, (window, results) in zip(shares, outcomes, strict=True):
            so_far.frames += sum(window.layout.lengths)
            so_far.positions += window.layout.positions
            finite &= bool(results)
            for key, result in zip(share, results, strict=False):
                if isinstance(result, Skip):
                    self._corpus.tally.skip(key, result)
                else:
                    so_far.totals.add(result)
                    frames += len(result.grad)
        if not finite:
            self._fail(so_far)
        elif self._config.training.update == "window":
            self._update(so_far, frames, workers)

    def _work(
        self, epoch: int, so_far: EpochSoFar, scorer: Network, keys: list[str]
    ) -> tuple[Window, Sequence[Derivative | Skip]]:
        """Leave the gradient of these utterances in `scorer`. There are no results if a score was not finite."""
        training = self._config.training
        with self._lock:
            utterances = [self._load(key, epoch) for key in keys]
        window = Window(scorer, utterances, training.streams // len(self._scorers), training.chunk_frames)
        scorer.gradient[:] = 0
        with np.errstate(all="ignore"):  # what is not finite is caught, and counted
            scores = window.forward(record=training.update == "window")
            if any(unusable(each, "scores") for each in scores):
                return window, []
            with self._lock:
                results = self._objective.compute(scores, [each.supervision for each in utterances])
            window.take_derivatives(results)
            if training.update == "window":
                window.backward()
            else:
                window.backward_by_chunk(lambda _, frames: self._update(so_far, frames, 1))
        return window, results

    def _load(self, key: str, epoch: int) -> Utterance:
        """Masks and dropout depend on the seed, the epoch and the key, and not on the window or its layout."""
        features = self._corpus.reader.normalised(key)
        supervision = self._objective.prepare(key, self._corpus.lengths[key])
        if isinstance(features, Skip) or isinstance(supervision, Skip):
            raise InputError(f"{key} was usable when training began, and no longer is. Have its files changed?")
        rng = np.random.default_rng([self._config.training.seed, epoch, zlib.crc32(key.encode())])
        inputs = self._model.front_end.inputs(mask(features, self._config.masking, rng))
        return Utterance(key, inputs, supervision, noise_key=int(rng.integers(1 << 31)))

    def _update(self, so_far: EpochSoFar, frames: int, workers: int) -> None:
        if frames == 0:
            return
        gradient = self._scorers[0].gradient
        with np.errstate(all="ignore"):
            for scorer in self._scorers[1:workers]:
                gradient += scorer.gradient
            if self._optimiser.update(gradient, frames, so_far.progress):
                self._failures_in_a_row = 0
            else:
                self._fail(so_far)
        if self._config.training.update == "chunk":
            gradient[:] = 0

    def _fail(self, so_far: EpochSoFar) -> None:
        so_far.failed_updates += 1
        self._failures_in_a_row += 1
        if self._failures_in_a_row == _MAX_FAILURES_IN_A_ROW:
            raise InputError(DIVERGED)
