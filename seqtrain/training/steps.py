"""How ranks share the windows of an epoch, and agree on new weights. Between steps all have the same state."""

from collections.abc import Iterator, Sequence
from typing import Any

from seqtrain.criteria.objective import NOT_FINITE
from seqtrain.engines.numba_engine import Workers
from seqtrain.engines.optimisers import Optimiser
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.window import Utterance
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team, even_parts
from seqtrain.training.block_momentum import BlockMomentum
from seqtrain.training.config import Config
from seqtrain.util.arrays import Floats

Job = list[tuple[float, list[str]]]  # one rank's windows of one step: the share of the run that is done, and keys
Loaded = Iterator[tuple[float, Sequence[Utterance]]]


class SummedGradients:
    """A step is one window, and each rank takes a share of its utterances."""

    windows_a_step = 1

    def __init__(self, config: Config, scorer: Any, workers: Workers, team: Team, ranks: Ranks) -> None:
        self.optimiser = Optimiser(config.optimiser, scorer.weights, team)
        self.arrays: dict[str, Floats] = {"weights": scorer.weights, **self.optimiser.moments}  # for a checkpoint
        self._buffers = scorer.buffers  # such as BatchNorm's statistics; the first rank's count
        if len(self._buffers):
            self.arrays["buffers"] = self._buffers
        self._gradient = scorer.gradient
        self._workers = workers
        self._ranks = ranks
        self._by_chunk = config.training.update == "chunk"

    def job(self, windows: Job) -> Job:
        return [(done, keys[even_parts(len(keys), self._ranks.count)[self._ranks.index]]) for done, keys in windows]

    def step(self, loaded: Loaded, own: Outcome) -> Outcome:
        """`own` is added to what this rank reports."""
        ((done, utterances),) = loaded
        return self._window(done, utterances, own, self._ranks)

    def _window(self, done: float, utterances: Sequence[Utterance], own: Outcome, ranks: Ranks) -> Outcome:
        if self._by_chunk:
            outcome = own.add([self._workers.update_by_chunk(utterances, lambda n: self._update(n, done, own))])
        else:
            own.add([self._workers.take_gradient(utterances)])
            outcome = Outcome()
            with outcome.timing("exchange" if ranks.count > 1 else "update"):
                outcome.add(ranks.gather(own, Outcome))
                ranks.sum(self._gradient)
                ranks.copy_first(self._buffers)
            if not outcome.not_finite:
                with outcome.timing("update"):
                    self._update(outcome.totals.frames, done, outcome)
        is_lost = outcome.totals.frames == 0 and any(skip.reason == NOT_FINITE for skip in outcome.skips.values())
        outcome.failed_updates += bool(outcome.not_finite or is_lost)
        return outcome

    def _update(self, frames: int, done: float, outcome: Outcome) -> None:
        if frames and self.optimiser.update(self._gradient, frames, done):
            outcome.updates += 1
        elif frames:
            outcome.failed_updates += 1


class MergedBlocks(SummedGradients):
    """A step is a job of several whole windows for each rank, and BMUF merges what they learnt."""

    def __init__(self, config: Config, scorer: Any, workers: Workers, team: Team, ranks: Ranks) -> None:
        super().__init__(config, scorer, workers, team, ranks)
        self.windows_a_step = config.bmuf.windows * ranks.count
        self._blocks = BlockMomentum(config.bmuf, scorer.weights, self.optimiser, ranks)
        self.arrays["velocity"] = self._blocks.velocity

    def job(self, windows: Job) -> Job:
        return list(self._ranks.share(windows))

    def step(self, loaded: Loaded, own: Outcome) -> Outcome:
        self._blocks.begin()
        own.add([self._window(done, utterances, Outcome(), Ranks()) for done, utterances in loaded])
        outcome = Outcome()
        with outcome.timing("exchange"):
            by_rank = self._ranks.gather(own, Outcome)
            self._blocks.merge([each.updates for each in by_rank])
            self._ranks.copy_first(self._buffers)
        return outcome.add(by_rank)
