"""The engine of PyTorch modules, and of every scorer on a GPU. Weights, gradient and optimiser stay on the device."""

from collections.abc import Sequence

import torch

from seqtrain.criteria.objective import Objective
from seqtrain.engines.engine import Backward, Engine, EngineState
from seqtrain.engines.module_scorer import ModuleScorer
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.settings import EngineSettings
from seqtrain.engines.torch_optimiser import TorchOptimiser
from seqtrain.engines.window import Utterance, Window
from seqtrain.runtime.device import on_host
from seqtrain.runtime.ranks import Ranks


class TorchEngine(Engine):
    def __init__(self, scorer: ModuleScorer, objective: Objective, settings: EngineSettings) -> None:
        super().__init__(objective, settings)
        self._scorer = scorer
        self._gradient = scorer.attach_gradient()
        self._optimiser = TorchOptimiser(settings.optimiser, scorer.flat_weights, self._gradient)
        self._tensors = {"weights": scorer.flat_weights, **self._optimiser.moments}

    def state(self) -> EngineState:
        arrays = {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self._tensors.items()}
        if len(buffers := self._scorer.buffers):
            arrays["buffers"] = buffers
        return EngineState(arrays, self._optimiser.steps)

    def load_state(self, state: EngineState) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.from_numpy(state.arrays[name]))
        if "buffers" in state.arrays:
            self._scorer.load_buffers(state.arrays["buffers"])
        self._optimiser.steps = state.optimiser_steps

    def _run(self, utterances: Sequence[Utterance], backward: Backward | None) -> Outcome:
        """Run one window. The buffers keep only what one sound forward pass in training does to them."""
        settings = self._settings
        if backward:
            self._clear_gradient()
        if not utterances:
            return Outcome()

        def backward_leaving_buffers(window: Window) -> None:
            assert backward is not None
            after_forward = self._scorer.copy_buffers()
            backward(window)
            self._scorer.restore_buffers(after_forward)

        before = self._scorer.copy_buffers()
        window = Window(self._scorer, utterances, settings.streams, settings.chunk_frames, settings.tape_bytes)
        outcome = self._pass_through(window, backward_leaving_buffers if backward else None)
        if outcome.not_finite or not backward:
            self._scorer.restore_buffers(before)
        return outcome

    def _sum_over(self, ranks: Ranks) -> None:
        gradient = on_host(self._gradient)
        ranks.sum(gradient)
        if not self._gradient.is_cpu:
            self._gradient.copy_(torch.from_numpy(gradient))
        buffers = self._scorer.buffers
        ranks.copy_first(buffers)
        self._scorer.load_buffers(buffers)

    def _update(self, frames: int, progress: float) -> bool:
        return self._optimiser.update(frames, progress)

    def _clear_gradient(self) -> None:
        self._gradient.zero_()
