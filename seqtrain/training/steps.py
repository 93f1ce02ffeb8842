"""How ranks share the windows of an epoch, and agree on new weights. Between steps all have the same state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from seqtrain.engines.engine import Engine
from seqtrain.engines.outcome import Outcome
from seqtrain.runtime.interruption import Interruption
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import even_parts
from seqtrain.training.block_momentum import BlockMomentum
from seqtrain.training.config import BmufSettings
from seqtrain.training.windows import PlannedWindow, WindowReader


@dataclass
class StepResult:
    outcome: Outcome = field(default_factory=Outcome)
    signal: int = 0  # that some rank has received
    is_abandoned: bool = False  # the signal cut its reading short, so it has changed nothing

    def pooled(self, ranks: Ranks, interruption: Interruption) -> "StepResult":
        """Add up what all ranks have, so that all take the same decision."""
        self.signal = interruption.number
        total = StepResult()
        for each in ranks.gather(self, StepResult):
            total.outcome.add(each.outcome)
            total.signal = total.signal or each.signal
            total.is_abandoned |= each.is_abandoned
        return total


class Steps(Protocol):
    windows_a_step: int
    arrays: dict[str, np.ndarray]  # its own state, for a checkpoint

    def job(self, windows: Sequence[PlannedWindow]) -> list[PlannedWindow]:
        """Choose this rank's work among the windows of one step."""

    def step(self, job: Sequence[PlannedWindow], reader: WindowReader) -> StepResult: ...


class SummedGradients:
    """A step is one window, and each rank takes a share of its utterances."""

    windows_a_step = 1

    def __init__(self, engine: Engine, ranks: Ranks, interruption: Interruption) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._engine = engine
        self._ranks = ranks
        self._interruption = interruption

    def job(self, windows: Sequence[PlannedWindow]) -> list[PlannedWindow]:
        (window,) = windows
        share = even_parts(len(window.keys), self._ranks.count)[self._ranks.index]
        return [window._replace(keys=window.keys[share])]

    def step(self, job: Sequence[PlannedWindow], reader: WindowReader) -> StepResult:
        own = StepResult()
        utterances = reader.take(own.outcome)
        own.is_abandoned = utterances is None
        result = own.pooled(self._ranks, self._interruption)
        if not result.is_abandoned:
            result.outcome.add(self._engine.step(utterances or [], job[0].progress, self._ranks))
        return result


class MergedBlocks:
    """A step is a job of several whole windows for each rank, and BMUF merges what they learnt."""

    def __init__(self, engine: Engine, ranks: Ranks, interruption: Interruption, settings: BmufSettings) -> None:
        self.windows_a_step = settings.windows * ranks.count
        self._engine = engine
        self._ranks = ranks
        self._interruption = interruption
        self._momentum = BlockMomentum(settings, engine.state().arrays["weights"].size, ranks)
        self.arrays: dict[str, np.ndarray] = {"velocity": self._momentum.velocity}

    def job(self, windows: Sequence[PlannedWindow]) -> list[PlannedWindow]:
        return list(self._ranks.share(windows))

    def step(self, job: Sequence[PlannedWindow], reader: WindowReader) -> StepResult:
        start = self._engine.state()
        own = StepResult()
        for window in job:
            utterances = reader.take(own.outcome)
            if utterances is None:
                own.is_abandoned = True
                break
            own.outcome.add(self._engine.step(utterances, window.progress, Ranks()))

        exchange = Outcome()
        with exchange.timing("exchange"):
            result = own.pooled(self._ranks, self._interruption)
            agreed = start if result.is_abandoned else self._momentum.merge(start, self._engine.state())
            self._engine.load_state(agreed)
        result.outcome.add(exchange)
        return result
