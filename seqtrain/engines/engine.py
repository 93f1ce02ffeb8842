"""What an engine is: the step from a window of utterances to new weights, whatever computes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.term import NOT_FINITE
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.settings import EngineSettings
from seqtrain.engines.window import Utterance, Window
from seqtrain.runtime.device import largest_magnitude, on_host
from seqtrain.runtime.ranks import Ranks
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip

Backward = Callable[[Window], None]

_LARGEST_SCORE = 1e15


class OutOfGpuMemory(InputError):
    """The step has changed nothing."""


@dataclass
class EngineState:
    """Flat copies on the host: `weights`, the optimiser's `mean` and `square`, and a module's `buffers`."""

    arrays: dict[str, np.ndarray]
    optimiser_steps: int


class Engine(ABC):
    """It trains its scorer in place. A subclass holds the gradient and the optimiser, wherever it likes."""

    def __init__(self, objective: Objective, settings: EngineSettings) -> None:
        self._objective = objective
        self._settings = settings

    def step(self, utterances: Sequence[Utterance], progress: float, ranks: Ranks) -> Outcome:
        """Take this rank's share of a window, sum the gradient over `ranks`, and update.

        `progress` runs from 0 to 1 over the run. Every rank gets the outcome of the whole window.
        """
        if self._settings.updates_by_chunk:
            outcome = self._step_by_chunk(utterances, progress)
        else:
            outcome = self._step_by_window(utterances, progress, ranks)
        is_all_lost = not outcome.totals.frames and any(why.reason == NOT_FINITE for why in outcome.skips.values())
        if outcome.not_finite or is_all_lost:
            outcome.failed_updates += 1
        return outcome

    def evaluate(self, utterances: Sequence[Utterance]) -> Outcome:
        """Compute the loss and count the errors, and change nothing."""
        return self._run(utterances, None)

    @abstractmethod
    def state(self) -> EngineState:
        """Copy out all that training changes."""

    def lent_state(self) -> EngineState:
        """Give the same until the next step only, which may spare a large model the copy."""
        return self.state()

    @abstractmethod
    def load_state(self, state: EngineState) -> None: ...

    @abstractmethod
    def _run(self, utterances: Sequence[Utterance], backward: Backward | None) -> Outcome:
        """Clear the gradient, lay the utterances out in windows, and call `_pass_through` on those."""

    @abstractmethod
    def _sum_over(self, ranks: Ranks) -> None:
        """Sum the gradient over the ranks, and give all the first one's buffers."""

    @abstractmethod
    def _update(self, frames: int, progress: float) -> bool:
        """Step along the gradient, a sum over `frames`. If it is not finite, change nothing and return False."""

    @abstractmethod
    def _clear_gradient(self) -> None: ...

    def _wait(self) -> None:  # noqa: B027, since a CPU has nothing to wait for
        """Let the device finish what it has been given."""

    def _step_by_window(self, utterances: Sequence[Utterance], progress: float, ranks: Ranks) -> Outcome:
        outcome = self._run(utterances, Window.backward)
        if ranks.count > 1:
            own = outcome
            outcome = Outcome()
            with outcome.timing("exchange", self._wait):
                outcome.add(*ranks.gather(own, Outcome))
                self._sum_over(ranks)
        if not outcome.not_finite:
            with outcome.timing("update", self._wait):
                self._count_update(outcome.totals.frames, progress, outcome)
        return outcome

    def _step_by_chunk(self, utterances: Sequence[Utterance], progress: float) -> Outcome:
        outcome = Outcome()

        def update(loss: float, frames: int) -> None:
            self._count_update(frames, progress, outcome)
            self._clear_gradient()

        outcome.add(self._run(utterances, lambda window: window.backward_by_chunk(update)))
        return outcome

    def _count_update(self, frames: int, progress: float, outcome: Outcome) -> None:
        if frames == 0:
            return
        if self._update(frames, progress):
            outcome.updates += 1
        else:
            outcome.failed_updates += 1

    def _pass_through(self, window: Window, backward: Backward | None) -> Outcome:
        """Score a window, hand it to the criterion, and go backward, or with no `backward` count errors."""
        outcome = Outcome.of_layout(window.layout)
        with np.errstate(all="ignore"):  # what is not finite is caught, and counted
            with outcome.timing("scorer", self._wait):
                scores = window.forward(record=bool(backward) and not self._settings.updates_by_chunk)
            with outcome.timing("criterion", self._wait):
                if not largest_magnitude(scores) < _LARGEST_SCORE:
                    outcome.not_finite = 1
                    return outcome
                results = self._objective.compute(scores, [each.supervisions for each in window.utterances])
                for utterance, x, result in zip(window.utterances, scores, results, strict=True):
                    outcome.note(utterance.key, result)
                    if backward is None and not isinstance(result, Skip):
                        self._count_errors(utterance, on_host(x), outcome)
            if backward:
                with outcome.timing("scorer", self._wait):
                    window.take_derivatives(results)
                    backward(window)
        return outcome

    def _count_errors(self, utterance: Utterance, outputs: Floats, outcome: Outcome) -> None:
        errors = self._objective.count_errors(outputs, utterance.supervisions)
        word_errors = utterance.count_word_errors(outputs) if utterance.count_word_errors else None
        outcome.note_errors(errors, word_errors)
