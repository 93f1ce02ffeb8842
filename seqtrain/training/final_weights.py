"""Final weights that are not simply the last: those of the best epoch, or the mean over the last epochs."""

from collections.abc import Sequence

import numpy as np

from seqtrain.engines.engine import Engine
from seqtrain.training.config import TrainingSettings
from seqtrain.training.metrics import EpochMetrics, best_epoch

_STANDS_FOR = {"final": "weights", "final buffers": "buffers"}


class FinalWeights:
    def __init__(self, training: TrainingSettings, engine: Engine) -> None:
        self._training = training
        self._engine = engine
        self.arrays: dict[str, np.ndarray] = {}  # for a checkpoint
        if training.patience or training.averaged_epochs > 1:
            present = engine.lent_state().arrays
            self.arrays["final"] = np.zeros_like(present["weights"])
            if training.patience and "buffers" in present:
                self.arrays["final buffers"] = np.zeros_like(present["buffers"])

    def note_epoch(self, history: Sequence[EpochMetrics]) -> None:
        training = self._training
        last = history[-1]
        if training.patience and best_epoch(history) is last:
            present = self._engine.lent_state().arrays
            for name, array in self.arrays.items():
                array[:] = present[_STANDS_FOR[name]]
        elif training.averaged_epochs > 1 and last.epoch > training.epochs - training.averaged_epochs:
            self.arrays["final"] += self._engine.lent_state().arrays["weights"] / training.averaged_epochs

    def apply(self, history: Sequence[EpochMetrics]) -> None:
        """Put them into the scorer.

        If no epoch had a validation loss there is no best one, and the last weights stay.
        """
        if not self.arrays or (self._training.patience and best_epoch(history) is None):
            return
        state = self._engine.lent_state()
        state.arrays |= {_STANDS_FOR[name]: array for name, array in self.arrays.items()}
        self._engine.load_state(state)
