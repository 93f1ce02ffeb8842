"""The epochs of a run, from any checkpoint to the final weights. Every rank runs this; the first has the folder."""

import logging
import time
from collections import Counter
from contextlib import AbstractContextManager, closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.engines.numba_engine import Workers
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.window import Utterance
from seqtrain.model.model import Model
from seqtrain.runtime.interruption import Interruption
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team, one_ahead
from seqtrain.scorers.products import product_threads
from seqtrain.streams.plan import plan_epoch
from seqtrain.training.checkpoint import Progress
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.training.example import save_example
from seqtrain.training.experiment import Experiment
from seqtrain.training.metrics import EpochMetrics, Point, Worst, best_epoch
from seqtrain.training.record import Record
from seqtrain.training.steps import Job, Loaded, MergedBlocks, SummedGradients
from seqtrain.util.errors import InputError
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_WINDOW_SCORES = 1 << 25  # frames times outputs
_MAX_FAILURES_IN_A_ROW = 5
_EXAMPLE_FRAMES = 10_000
_CURVE_POINTS = 200  # in the whole run


class Diverged(InputError):
    def __init__(self) -> None:
        super().__init__(
            "training has diverged: scores or gradients are no longer finite. "
            "Lower the learning rate, or lengthen optimiser.warmup, and start again"
        )


class Trainer:
    def __init__(
        self,
        model: Model,
        objective: Objective,
        corpora: tuple[Corpus, Corpus | None],
        config: Config,
        team: Team,
        ranks: Ranks,
        experiment: Experiment | None,
        gpu: Any,
    ) -> None:
        self._model = model
        self._objective = objective
        self._config = config
        self._training = config.training
        self._corpus, self._valid = corpora
        self._ranks = ranks
        self._experiment = experiment
        self._workers = Workers(model, objective, config, team, 1 if config.bmuf.windows else ranks.count, gpu)
        self._threads = team.size
        steps = MergedBlocks if config.bmuf.windows else SummedGradients
        self._steps = steps(config, model.scorer, self._workers, team, ranks)
        self._arrays = dict(self._steps.arrays)
        if self._training.patience or min(self._training.average_epochs, self._training.epochs) > 1:
            self._arrays["final"] = np.zeros_like(model.scorer.weights)  # the best weights, or a running mean
        if self._training.patience and len(model.scorer.buffers):
            self._arrays["final buffers"] = np.zeros_like(model.scorer.buffers)
        self.progress = Progress()
        self._interruption = Interruption()
        self._last_saved = time.monotonic()

    def begin(self, record: Record) -> None:
        if self._experiment:
            self.progress = self._experiment.begin(record, self._arrays)
        self.progress = self._ranks.gather(self.progress, Progress)[0]
        for array in self._arrays.values():
            self._ranks.copy_first(array)
        self._steps.optimiser.steps = self.progress.optimiser_steps
        self._corpus.tally.restore(self.progress.skips)

    def threads(self) -> AbstractContextManager[None]:
        """For all that computes."""
        return product_threads(self._threads if self._workers.count == 1 else 1)

    def run(self, watch: Watcher) -> None:
        with self._interruption:
            while self.progress.epoch <= self._training.epochs and not self._has_lost_patience():
                self._train_epoch(watch)
                self._close_epoch()
        if "final" in self._arrays:
            self._model.scorer.weights[:] = self._arrays["final"]
        if "final buffers" in self._arrays:
            self._model.scorer.buffers[:] = self._arrays["final buffers"]

    def _has_lost_patience(self) -> bool:
        best = best_epoch(self.progress.history)
        return best is not None and 0 < self._training.patience <= len(self.progress.history) - best.epoch

    def _plan(self, corpus: Corpus, epoch: int) -> list[list[str]]:
        training = self._training
        keys = list(corpus.lengths)
        lengths = list(corpus.lengths.values())
        max_frames = min(training.window_frames, _WINDOW_SCORES // self._model.scorer.outputs)
        plan = plan_epoch(lengths, training.window_utterances, max_frames, training.seed, epoch)
        return [[keys[i] for i in window] for window in plan]

    def _loaded(self, corpus: Corpus, epoch: int | None, keys: list[str]) -> tuple[list[Utterance], Outcome]:
        with (cost := Outcome()).timing("reading"):
            return [self._workers.load(corpus, key, epoch) for key in keys], cost

    def _train_epoch(self, watch: Watcher) -> None:
        progress = self.progress
        epochs = self._training.epochs
        size = self._steps.windows_a_step
        epoch = progress.epoch
        plan = self._plan(self._corpus, progress.epoch)
        windows = [((epoch - 1 + (index + 0.5) / len(plan)) / epochs, keys) for index, keys in enumerate(plan)]
        jobs = [self._steps.job(windows[first : first + size]) for first in range(progress.window, len(plan), size)]
        reader = one_ahead(lambda window: self._loaded(self._corpus, epoch, window[1]), chain(*jobs))

        def in_turn(job: Job, own: Outcome) -> Loaded:
            for done, _ in job:
                with own.timing("waiting to read"):
                    utterances, cost = next(reader)
                own.add([cost])
                yield done, utterances

        with closing(reader):
            started = time.perf_counter() - progress.seconds
            for job in jobs:
                own = Outcome(signal=self._interruption.number)
                outcome = self._steps.step(in_turn(job, own), own)
                progress.window = min(progress.window + size, len(plan))
                progress.seconds = time.perf_counter() - started
                self._note(outcome, done := windows[progress.window - 1][0])
                loss = progress.so_far.totals.per_frame().get("loss", 0.0)
                watch(done, f"epoch {epoch}/{epochs}, loss {loss:.4f}, {self._speed():,.0f} frames/s")
                # A process alone need not wait to agree, and Ctrl-C may have killed the pipe of its next window.
                signal = outcome.signal if self._ranks.count > 1 else self._interruption.number
                if signal or time.monotonic() - self._last_saved >= 60 * self._training.checkpoint_minutes:
                    self._save(signal)
        self._corpus.tally.check(self._corpus.reader.data)

    def _speed(self) -> float:
        return self.progress.so_far.frames * self._config.features.subsampling / self.progress.seconds

    def _note(self, outcome: Outcome, done: float) -> None:
        progress = self.progress
        curve = self.progress.curve
        for key, why in outcome.skips.items():
            self._corpus.tally.skip(key, progress.skips.setdefault(key, why))
        progress.so_far.add([outcome]).signal = 0
        progress.failures_in_a_row = 0 if outcome.updates else progress.failures_in_a_row + outcome.failed_updates
        if progress.failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            raise Diverged
        epochs = self._training.epochs
        totals = outcome.totals
        point = Point(done * epochs, self._config.optimiser.rate_at(done), totals.sums.get("loss", 0.0), totals.frames)
        if curve and int(curve[-1].epoch / epochs * _CURVE_POINTS) == int(done * _CURVE_POINTS):
            before = curve.pop()
            point.loss = point.loss + before.loss
            point.frames = point.frames + before.frames
        curve.append(point)

    def _save(self, signal: int = 0) -> None:
        if not all(np.isfinite(array).all() for array in self._arrays.values()):
            raise Diverged
        self.progress.optimiser_steps = self._steps.optimiser.steps
        self._last_saved = time.monotonic()
        if self._experiment:
            self._experiment.save(self.progress, self._arrays)
        if signal:
            self._ranks.gather(None, None)  # no rank may leave before the checkpoint is whole
            log.info("stopped in epoch %d, with a checkpoint; the same command resumes", self.progress.epoch)
            raise SystemExit(128 + signal)

    def validate(self, corpus: Corpus) -> Outcome:
        """A signal cuts it short."""
        own = Outcome()
        windows = self._ranks.share(self._plan(corpus, 0))
        with closing(one_ahead(lambda keys: self._loaded(corpus, None, keys)[0], windows)) as reader:
            for utterances in reader:
                own.signal = self._interruption.number
                if own.signal:
                    break
                own.add([self._workers.evaluate(utterances)])
        outcome = Outcome().add(self._ranks.gather(own, Outcome))
        if outcome.totals.frames == 0 and not outcome.signal:
            raise Diverged
        return outcome

    def _close_epoch(self) -> None:
        progress = self.progress
        training = self._training
        so_far = self.progress.so_far
        # With no validation data a few utterances still show that the last update has not broken the model.
        sample = self._valid or self._corpus.subset(set(list(self._corpus.lengths)[:8]))
        with so_far.timing("validation"):
            valid = self.validate(sample)
        if valid.signal:
            self._save(valid.signal)
        metrics = self._metrics(valid if self._valid else Outcome())
        parts = [f"train {so_far.totals}", *[f"valid {valid.totals}"] * bool(self._valid)]
        parts.append(f"{metrics.frames_per_second:,.0f} frames/s, {metrics.padding:.0%} padding")
        parts[-1] += f", {metrics.context:.0%} context" * bool(so_far.context)
        parts += [f"{so_far.failed_updates} updates left out as not finite"] * bool(so_far.failed_updates)
        log.info("epoch %d/%d: %s", metrics.epoch, training.epochs, "; ".join(parts))

        progress.history.append(metrics)
        progress.window = 0
        progress.so_far = Outcome()
        progress.seconds = 0.0
        progress.curve = []
        weights = self._model.scorer.weights
        averaged = min(training.average_epochs, training.epochs)
        if training.patience and best_epoch(progress.history) is metrics:
            self._arrays["final"][:] = weights
            if "final buffers" in self._arrays:
                self._arrays["final buffers"][:] = self._model.scorer.buffers
        elif averaged > 1 and metrics.epoch > training.epochs - averaged:
            self._arrays["final"] += weights / averaged
        if self._experiment:
            self._experiment.record_epoch(progress, self._model, training.keep_models)
            self._keep_example(self._experiment.folder, sample, metrics.epoch)
        self._save()

    def _keep_example(self, folder: Path, corpus: Corpus, epoch: int) -> None:
        """The middle one by length, of those that cost little."""
        if by_length := sorted((length, key) for key, length in corpus.lengths.items() if length <= _EXAMPLE_FRAMES):
            _, key = by_length[len(by_length) // 2]
            utterance = self._workers.load(corpus, key)
            text = corpus.transcript(key)
            save_example(folder, self._model, self._workers.scorer, self._objective, utterance, text, epoch)

    def _metrics(self, valid: Outcome) -> EpochMetrics:
        progress = self.progress
        so_far = self.progress.so_far

        def worst(outcome: Outcome, corpus: Corpus) -> list[Worst]:
            return [Worst(key, loss, corpus.transcript(key)) for loss, key in outcome.worst]

        return EpochMetrics(
            epoch=progress.epoch,
            train=so_far.totals.per_frame(),
            valid=valid.totals.per_frame(),
            learning_rate=progress.curve[-1].learning_rate,
            frames_per_second=self._speed(),
            padding=so_far.share_of_positions(so_far.gaps),
            context=so_far.share_of_positions(so_far.context),
            seconds=so_far.seconds,
            updates=so_far.updates,
            failed_updates=so_far.failed_updates,
            skipped=dict(Counter(why.reason for why in self._corpus.tally.skipped.values())),
            worst_train=worst(so_far, self._corpus),
            worst_valid=worst(valid, self._valid or self._corpus),
            curve=progress.curve,
        )
