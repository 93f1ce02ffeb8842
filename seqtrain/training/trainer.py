"""The epochs of a run, from any checkpoint to the final weights. Every rank runs this; the first has the folder."""

import logging
import time
from contextlib import closing
from itertools import chain
from typing import NoReturn

import numpy as np

from seqtrain.criteria.term import NOT_FINITE
from seqtrain.engines.engine import Engine, EngineState, OutOfGpuMemory
from seqtrain.engines.outcome import Outcome
from seqtrain.runtime.interruption import Interruption
from seqtrain.runtime.ranks import Ranks
from seqtrain.training import summaries
from seqtrain.training.checkpoint import Progress
from seqtrain.training.corpus import Corpus
from seqtrain.training.experiment import Experiment
from seqtrain.training.final_weights import FinalWeights
from seqtrain.training.listening import is_stuck
from seqtrain.training.metrics import best_epoch
from seqtrain.training.pictures import save_pictures
from seqtrain.training.preparation import Prepared
from seqtrain.training.steps import MergedBlocks, StepResult, Steps, SummedGradients
from seqtrain.training.tensorboard import Events
from seqtrain.training.windows import Epoch, WindowReader
from seqtrain.util.errors import InputError
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_MAX_FAILURES_IN_A_ROW = 5
_STAND_IN_UTTERANCES = 8
_UPDATES_TO_GET_GOING = 3000
_UPDATES_AFTER_A_GUIDE = 200


class FailedRun(InputError):
    """Going on with it would be of no use."""


class Diverged(FailedRun):
    def __init__(self) -> None:
        super().__init__(
            "training has diverged: scores or gradients are no longer finite. "
            "Lower the learning rate, or lengthen optimiser.warmup, and start again"
        )


class Trainer:
    def __init__(self, run: Prepared, engine: Engine, ranks: Ranks, experiment: Experiment | None) -> None:
        self._run = run
        self._training = run.config.training
        self._engine = engine
        self._ranks = ranks
        self._experiment = experiment
        self._interruption = Interruption()
        self._final_weights = FinalWeights(self._training, engine)
        self._steps: Steps
        if run.config.bmuf.windows:
            self._steps = MergedBlocks(engine, ranks, self._interruption, run.config.bmuf)
        else:
            self._steps = SummedGradients(engine, ranks, self._interruption)
        # With no validation data, a few utterances still show that the last update has not broken the model.
        stand_ins = list(run.corpus.lengths)[:_STAND_IN_UTTERANCES]
        self._validation = self._pass_over(run.valid or run.corpus.subset(stand_ins), 0)
        self._progress = self._begin()
        self._last_saved = time.monotonic()
        self._may_be_stuck = not run.is_continued

    def train(self, watch: Watcher, events: Events | None = None) -> None:
        """Train to the end, and leave the final weights in the model. A signal ends it with a checkpoint instead."""
        progress = self._progress
        with self._interruption:
            try:
                self._train_epochs(watch, events)
            except OutOfGpuMemory:
                if self._ranks.count == 1 and self._steps.windows_a_step == 1 and self._training.update == "window":
                    self._save()  # otherwise a part of the step may have been taken
                raise
            self._interruption.number = 0  # one that came after the last step: finishing is as quick as stopping
        self._final_weights.apply(progress.history)
        self._log_ending()

    def _train_epochs(self, watch: Watcher, events: Events | None) -> None:
        progress = self._progress
        if self._run.is_continued and self._run.valid and progress.is_at_start:
            log.info("before training: %s", summaries.validation_summary(self._validate()))
        while progress.epoch <= self._training.epochs and not self._has_lost_patience():
            if self._ranks.count == 1 and self._interruption.number:  # before another pipe is opened
                self._stop(self._interruption.number)
            self._train_epoch(watch)
            self._close_epoch()
            if events:
                events.write(progress.history)
            if self._may_be_stuck:
                self._check_not_stuck()

    # Checkpoints.

    def _begin(self) -> Progress:
        """Take up the folder's run if it has one. All ranks get the first one's state."""
        state = self._engine.lent_state()
        arrays = self._checkpoint_arrays(state)
        progress = self._experiment.begin(self._run.record, arrays) if self._experiment else Progress()
        progress = self._ranks.gather(progress, Progress)[0]
        for array in arrays.values():
            self._ranks.copy_first(array)
        self._engine.load_state(EngineState(state.arrays, progress.optimiser_steps))
        self._run.corpus.tally.restore(progress.skips)
        return progress

    def _checkpoint_arrays(self, state: EngineState) -> dict[str, np.ndarray]:
        return state.arrays | self._steps.arrays | self._final_weights.arrays

    def _save(self) -> None:
        state = self._engine.lent_state()
        arrays = self._checkpoint_arrays(state)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Diverged
        self._progress.optimiser_steps = state.optimiser_steps
        if self._experiment:
            self._experiment.save(self._progress, arrays, self._run.is_large)
        self._last_saved = time.monotonic()

    def _stop(self, signal: int) -> NoReturn:
        self._save()
        self._ranks.wait_for_all()  # no rank may leave before the checkpoint is whole
        log.info("stopped in epoch %d, with a checkpoint; the same command resumes", self._progress.epoch)
        raise SystemExit(128 + signal)

    # An epoch.

    def _pass_over(self, corpus: Corpus, number: int) -> Epoch:
        return Epoch(corpus, number, self._run.model.front_end, self._run.config, self._run.count_word_errors)

    def _train_epoch(self, watch: Watcher) -> None:
        progress = self._progress
        epoch = self._pass_over(self._run.corpus, progress.epoch)
        plan = epoch.plan(self._run.model.scorer.outputs)
        size = self._steps.windows_a_step
        jobs = [self._steps.job(plan[first : first + size]) for first in range(progress.window, len(plan), size)]
        started = time.perf_counter() - progress.seconds

        with closing(WindowReader(epoch, chain(*jobs), self._interruption)) as reader:
            for job in jobs:
                result = self._steps.step(job, reader)
                if result.is_abandoned:
                    self._stop(result.signal)
                progress.window = min(progress.window + size, len(plan))
                progress.seconds = time.perf_counter() - started
                done = plan[progress.window - 1].progress
                self._note_step(result.outcome, done)
                watch(done, self._status())

                # A process alone need not wait for the next step to agree with the others.
                if signal := (result.signal if self._ranks.count > 1 else self._interruption.number):
                    self._stop(signal)
                if time.monotonic() - self._last_saved >= 60 * self._training.checkpoint_minutes:
                    self._save()
        self._run.corpus.tally.check(self._run.corpus.reader.data)

    def _note_step(self, outcome: Outcome, done: float) -> None:
        progress = self._progress
        for key, why in outcome.skips.items():
            self._run.corpus.tally.skip(key, progress.skips.setdefault(key, why))
        progress.so_far.add(outcome)
        progress.failures_in_a_row = 0 if outcome.updates else progress.failures_in_a_row + outcome.failed_updates
        if progress.failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            raise Diverged
        summaries.extend_curve(progress.curve, outcome, done, self._run.config)

    def _status(self) -> str:
        progress = self._progress
        loss = progress.so_far.totals.means().get("loss", 0.0)
        speed = summaries.frames_per_second(progress, self._run.model)
        return f"epoch {progress.epoch}/{self._training.epochs}, loss {loss:.4f}, {speed:,.0f} frames/s"

    def _validate(self) -> Outcome:
        """Evaluate the validation data, and tally what is skipped. A signal stops the run here too."""
        windows = self._ranks.share(self._validation.plan(self._run.model.scorer.outputs))
        own = StepResult()
        with closing(WindowReader(self._validation, windows, self._interruption)) as reader:
            for _ in windows:
                utterances = reader.take(Outcome())
                if utterances is None or self._interruption.number:
                    break
                own.outcome.add(self._engine.evaluate(utterances))
        result = own.pooled(self._ranks, self._interruption)
        if result.signal:
            self._stop(result.signal)

        outcome = result.outcome
        has_bad_values = outcome.not_finite or any(why.reason == NOT_FINITE for why in outcome.skips.values())
        if has_bad_values and outcome.totals.frames == 0:
            raise Diverged
        for key, why in outcome.skips.items():
            self._validation.corpus.tally.skip(key, why)
        if self._run.valid and outcome.totals.frames == 0:
            log.warning("every validation utterance was skipped, so there is no validation loss and no best epoch")
        return outcome

    def _close_epoch(self) -> None:
        run = self._run
        progress = self._progress
        with progress.so_far.timing("validation"):
            valid = self._validate()
        metrics = summaries.epoch_metrics(
            progress, run.config, run.model, run.corpus, run.valid, valid if run.valid else Outcome()
        )
        summary = summaries.epoch_summary(metrics, progress.so_far, valid if run.valid else None)
        log.info("epoch %d/%d: %s", metrics.epoch, self._training.epochs, summary)
        progress.so_far.totals.warn_of_no_rivals()

        progress.close_epoch(metrics)
        self._final_weights.note_epoch(progress.history)
        if self._experiment:
            self._experiment.record_epoch(progress, run.model, run.kept_models)
            try:
                save_pictures(self._experiment.folder, run, self._validation, metrics.epoch)
            except InputError:
                if not self._interruption.explains_a_failure():
                    raise
        self._save()

    def _check_not_stuck(self) -> None:
        """Fail once a new model has had its time, and still takes no notice of the sound."""
        progress = self._progress
        allowed = _UPDATES_AFTER_A_GUIDE if self._training.guided_start else _UPDATES_TO_GET_GOING
        has_had_its_time = progress.optimiser_steps >= allowed
        is_over = progress.epoch > self._training.epochs
        if not (has_had_its_time or (is_over and progress.optimiser_steps >= _UPDATES_AFTER_A_GUIDE // 2)):
            return
        self._may_be_stuck = self._ranks.gather(is_stuck(self._engine, self._pass_over(self._run.corpus, 0)), bool)[0]
        found = f"after {progress.optimiser_steps} updates, other utterances' words fit the speech as well as its own"
        if self._may_be_stuck and has_had_its_time:
            raise FailedRun(
                f"training is stuck: {found}. Check that the transcripts belong to the recordings, "
                "or start again with a lower learning rate or another --seed"
            )
        if self._may_be_stuck:
            log.warning("the model has learnt next to nothing: %s", found)

    # The end.

    def _has_lost_patience(self) -> bool:
        history = self._progress.history
        best = best_epoch(history)
        return best is not None and 0 < self._training.patience <= len(history) - best.epoch

    def _log_ending(self) -> None:
        training = self._training
        history = self._progress.history
        if training.patience and (best := best_epoch(history)):
            ending = f"the final model is that of epoch {best.epoch}, the best"
            if len(history) < training.epochs:
                ending = f"stopped early, after {training.patience} epochs with no gain; {ending}"
            log.info("%s", ending)
        if training.averaged_epochs > 1:
            ending = f"averaged the last {training.averaged_epochs} epochs"
            if self._run.valid:
                ending += f": {summaries.validation_summary(self._validate())}"
            log.info("%s", ending)
        if self._progress.optimiser_steps <= self._run.config.fine_tuning.freeze_steps > 0:
            log.warning("the run ended before --freeze-steps had passed, so the frozen layers never learnt")
        log.info("time: %s", summaries.time_summary(history))
