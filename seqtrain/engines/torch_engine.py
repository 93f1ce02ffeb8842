"""The engine of PyTorch modules, and of every scorer on a GPU. Weights, gradient and optimiser stay on the device."""

from collections.abc import Sequence

import torch

from seqtrain.criteria.objective import Objective
from seqtrain.engines.engine import Backward, Engine, EngineState, OutOfGpuMemory
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.settings import EngineSettings
from seqtrain.engines.torch_optimiser import TorchOptimiser
from seqtrain.engines.window import Utterance, Window
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.torch_ranks import TensorSum
from seqtrain.scorers.module_scorer import ModuleScorer
from seqtrain.util.errors import InputError


class TorchEngine(Engine):
    def __init__(self, scorer: ModuleScorer, objective: Objective, settings: EngineSettings) -> None:
        super().__init__(objective, settings)
        self._scorer = scorer
        self._gradient = scorer.attach_gradient()
        self._optimiser = TorchOptimiser(settings.optimiser, scorer.flat_weights, self._gradient, settings.groups)
        self._tensor_sum: TensorSum | None = None
        self._tensors = {"weights": scorer.flat_weights, **self._optimiser.moments}

    def state(self) -> EngineState:
        return self._state(is_copied=True)

    def lent_state(self) -> EngineState:
        return self._state(is_copied=False)

    def _state(self, is_copied: bool) -> EngineState:
        arrays = {name: tensor.to("cpu", copy=is_copied).numpy() for name, tensor in self._tensors.items()}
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
            self._scorer.freeze_parts(self._optimiser.frozen_parts)
        if not utterances:
            return Outcome()

        def backward_leaving_buffers(window: Window) -> None:
            assert backward is not None
            after_forward = self._scorer.copy_buffers()
            backward(window)
            self._scorer.restore_buffers(after_forward)

        before = self._scorer.copy_buffers()
        window = Window(self._scorer, utterances, settings.streams, settings.chunk_frames, settings.tape_bytes)
        try:
            outcome = self._pass_through(window, backward_leaving_buffers if backward else None)
        except (InputError, torch.cuda.OutOfMemoryError) as error:
            if not isinstance(error.__cause__ or error, torch.cuda.OutOfMemoryError):
                raise
            self._scorer.restore_buffers(before)
            raise OutOfGpuMemory(self._advice_on_memory(window)) from None
        if outcome.not_finite or not backward:
            self._scorer.restore_buffers(before)
        return outcome

    def _advice_on_memory(self, window: Window) -> str:
        streams = window.layout.num_streams
        if streams > 1:
            fewer = streams // 2 * self._settings.ranks_sharing
            return f"the GPU ran out of memory. Run the same command with --streams {fewer}, and it resumes"
        if self._settings.tape_bytes and window.layout.num_chunks > 1:
            return "the GPU ran out of memory. Set training.activation_megabytes to 0, and the same command resumes"
        longest = max(window.utterances, key=lambda each: len(each.inputs))
        return (
            f"the GPU ran out of memory on {longest.key} alone. Start again with shorter utterances, "
            "with --precision bf16, or with --freeze on the lower layers"
        )

    def _sum_over(self, ranks: Ranks) -> None:
        self._tensor_sum = self._tensor_sum or TensorSum(ranks, self._gradient.device)
        self._tensor_sum(self._gradient)
        buffers = self._scorer.buffers
        ranks.copy_first(buffers)
        self._scorer.load_buffers(buffers)

    def _update(self, frames: int, progress: float) -> bool:
        return self._optimiser.update(frames, progress)

    def _clear_gradient(self) -> None:
        self._gradient.zero_()

    def _wait(self) -> None:
        if self._gradient.is_cuda:
            torch.cuda.synchronize(self._gradient.device)
