"""The engine of the built-in scorers on a CPU.

Each thread takes a share of the window, and their gradients are summed.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.engines.engine import Backward, Engine, EngineState
from seqtrain.engines.numba_optimiser import NumbaOptimiser
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.settings import EngineSettings
from seqtrain.engines.window import Utterance, Window
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team, even_parts
from seqtrain.scorers.network import Network


def count_shares(settings: EngineSettings) -> int:
    """Choose among how many threads a window is split. With one share, the threads go to BLAS instead."""
    if settings.updates_by_chunk:
        return 1
    return max(1, min(settings.threads, settings.utterances // 2, settings.streams))


class NumbaEngine(Engine):
    def __init__(self, network: Network, objective: Objective, settings: EngineSettings, team: Team) -> None:
        super().__init__(objective, settings)
        self._network = network
        self._team = team
        self._replicas = [network, *(network.replica() for _ in range(count_shares(settings) - 1))]
        self._optimiser = NumbaOptimiser(settings.optimiser, network.weights, team, settings.groups)
        self._arrays = {"weights": network.weights, **self._optimiser.moments}

    def state(self) -> EngineState:
        return EngineState({name: array.copy() for name, array in self._arrays.items()}, self._optimiser.steps)

    def load_state(self, state: EngineState) -> None:
        for name, array in self._arrays.items():
            array[:] = state.arrays[name]
        self._optimiser.steps = state.optimiser_steps

    def _run(self, utterances: Sequence[Utterance], backward: Backward | None) -> Outcome:
        settings = self._settings
        count = len(self._replicas)
        shares = [utterances[part] for part in even_parts(len(utterances), count)]
        streams = max(1, settings.streams // count)

        def work(number: int) -> Outcome:
            replica = self._replicas[number]
            if backward:
                replica.gradient[:] = 0
            if not shares[number]:
                return Outcome()
            window = Window(replica, shares[number], streams, settings.chunk_frames, settings.tape_bytes // count)
            return self._pass_through(window, backward)

        outcome = Outcome()
        with self._network.packed_once(self._team, bool(backward)) if count > 1 else nullcontext():
            outcome.add(*self._team.each(work, range(count)))
        if backward and count > 1:
            with outcome.timing("update"):
                self._team.on_parts(self._sum_replicas, len(self._network.gradient))
        return outcome

    def _sum_replicas(self, part: slice) -> None:
        with np.errstate(all="ignore"):
            for replica in self._replicas[1:]:
                self._network.gradient[part] += replica.gradient[part]

    def _sum_over(self, ranks: Ranks) -> None:
        ranks.sum(self._network.gradient)

    def _update(self, frames: int, progress: float) -> bool:
        return self._optimiser.update(self._network.gradient, frames, progress)

    def _clear_gradient(self) -> None:
        self._network.gradient[:] = 0
