"""Any `nn.Module` as the scorer.

The weights live in one flat array on the host, as a built-in scorer's do, so optimisers, checkpoints and MPI are the
same. On the CPU the module's parameters are views of it. A GPU gets a copy before each window.
"""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.model.stored_module import StoredModule
from seqtrain.scorers.network import Network, ScorerSettings
from seqtrain.scorers.products import threads_of_a_product
from seqtrain.scorers.torch_network import TorchNetwork
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats, checksum
from seqtrain.util.errors import InputError, examples
from seqtrain.util.plugins import blamed_on, named_object


@dataclass
class _Tape:
    scores: Tensor
    nbytes: int


class ModuleScorer:
    can_be_chunked = False
    delay = 0

    def __init__(self, module: torch.nn.Module, settings: ScorerSettings, inputs: int, outputs: int) -> None:
        self.settings = settings
        self.inputs = inputs
        self.outputs = outputs
        self._module = module.float().cpu()
        self._blame = f"scorer {settings.name}"
        self._trained = [each for each in module.parameters() if each.requires_grad]
        if not self._trained:
            raise InputError(f"{self._blame}: it has no parameters to train")
        self._takes_lengths = "lengths" in inspect.signature(module.forward).parameters
        self._gpu: torch.device | None = None
        self._lay_out(torch.device("cpu"))
        self.weights = self._weights.numpy()
        self.gradient = self._gradient.numpy()
        self.buffers = self._buffer_bytes()

    @classmethod
    def built(cls, settings: ScorerSettings, inputs: int, outputs: int, seed: int) -> "ModuleScorer":
        """This imports the module that `settings` names, so the name must come from the user."""
        with blamed_on(f"scorer {settings.name}"):
            factory = named_object(settings.name)
            torch.manual_seed(seed)
            module = factory(inputs, outputs, **(settings.options or {}))
            if not isinstance(module, torch.nn.Module):
                raise InputError(f"scorer {settings.name}: it must return an nn.Module, not a {type(module).__name__}")
            return cls(module, settings, inputs, outputs)

    @classmethod
    def restored(cls, stored: StoredModule, settings: ScorerSettings) -> "ModuleScorer":
        scorer = cls.built(settings, stored.inputs, stored.outputs, 0)
        own = scorer.arrays
        misfits = {(name, each.shape) for name, each in own.items()} ^ {(k, v.shape) for k, v in stored.arrays.items()}
        if misfits or scorer.buffers.shape != stored.buffers.shape:
            names = examples(sorted({name for name, _ in misfits}) or ["its buffers"])
            raise InputError(f"scorer {settings.name} does not fit the stored weights: {names}")
        for name, each in own.items():
            each[...] = stored.arrays[name]
        scorer.buffers[:] = stored.buffers
        scorer.begin()
        return scorer

    @classmethod
    def on_gpu(cls, host: "Network | ModuleScorer", gpu: torch.device) -> "ModuleScorer":
        """It shares the host's arrays, and its scores stay on the GPU."""
        module = TorchNetwork(host) if isinstance(host, Network) else cls.restored(host.stored(), host.settings)._module
        twin = cls(module, host.settings, host.inputs, host.outputs)
        twin._module.zero_grad()
        twin._module.to(gpu)
        twin._lay_out(gpu)
        twin.weights = host.weights
        twin.gradient = host.gradient
        twin.buffers = host.buffers
        twin.delay = host.delay
        twin._gpu = gpu
        twin.begin()
        return twin

    def _lay_out(self, device: torch.device) -> None:
        self._weights = torch.cat([each.detach().reshape(-1) for each in self._trained]).to(device)
        self._gradient = torch.zeros_like(self._weights)
        sizes = [each.numel() for each in self._trained]
        self._grads = [
            part.view(each.shape) for part, each in zip(self._gradient.split(sizes), self._trained, strict=True)
        ]
        self._values = [
            part.view(each.shape) for part, each in zip(self._weights.split(sizes), self._trained, strict=True)
        ]
        self._bind()

    def _bind(self) -> None:
        """Again before each window, since an RNN's `flatten_parameters` moves its weights elsewhere."""
        for each, value, grad in zip(self._trained, self._values, self._grads, strict=True):
            each.data = value
            each.grad = grad

    def _buffers(self) -> list[Tensor]:
        kept = self._module.state_dict().keys()
        return [each for name, each in self._module.named_buffers() if name in kept]

    def _buffer_bytes(self) -> np.ndarray:
        pieces = (each.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy() for each in self._buffers())
        return np.concatenate([np.zeros(0, np.uint8), *pieces])

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: each.detach().numpy() for name, each in self._module.named_parameters()}

    def stored(self) -> StoredModule:
        return StoredModule(self.settings, self.inputs, self.outputs, self.arrays, self.buffers)

    def begin(self) -> None:
        """Take the host's present weights and buffers, and clear the gradient."""
        self._gradient.zero_()
        self._bind()
        if self._gpu is not None:
            self._weights.copy_(torch.from_numpy(self.weights))
        start = 0
        for each in self._buffers():
            values = torch.tensor(self.buffers[start : (start := start + each.nbytes)])
            each.detach().copy_(values.view(each.dtype).view(each.shape))

    def collect(self) -> None:
        """Give the host the gradient and the buffers."""
        if self._gpu is not None:
            torch.from_numpy(self.gradient).copy_(self._gradient)
        if (buffers := self._buffer_bytes()).shape != self.buffers.shape:
            raise InputError(f"{self._blame}: a buffer changed its size; register it with persistent=False")
        self.buffers[:] = buffers

    def initial_state(self, streams: int) -> None:
        return None

    def forward(self, chunk: Chunk, state: None, *, record: bool) -> tuple[Any, None, _Tape | None]:
        device = self._weights.device
        saved = []
        x = torch.from_numpy(chunk.inputs).to(device).transpose(0, 1).contiguous()
        streams = np.flatnonzero(chunk.lengths)  # an empty one would leave attention nothing to attend to
        given = {"lengths": torch.from_numpy(chunk.lengths[streams]).to(device)} if self._takes_lengths else {}
        torch.set_num_threads(threads_of_a_product())
        if chunk.noise is not None:
            torch.manual_seed(checksum(chunk.noise[0]))  # so that a second pass, or a resumed run, drops the same units

        def note(tensor: Tensor) -> Tensor:
            saved.append(tensor.nbytes)
            return tensor.detach()

        hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
        with blamed_on(self._blame), torch.set_grad_enabled(record), hooks:
            y = self._module.train(chunk.noise is not None)(x[streams], **given)
            if (shape := getattr(y, "shape", type(y).__name__)) != (
                expected := (len(streams), x.shape[1], self.outputs)
            ):
                raise InputError(f"{self._blame}: expected scores of shape {expected}, got {shape}")
            scores = x.new_zeros(len(x), *expected[1:])
            scores[streams] = y.float()
            scores = scores.transpose(0, 1)
        return scores.detach() if self._gpu is not None else scores.numpy(force=True), None, _Tape(scores, sum(saved))

    def backward(self, tape: _Tape, d_scores: Any, d_state: None) -> None:
        with blamed_on(self._blame):
            tape.scores.backward(torch.as_tensor(d_scores))
