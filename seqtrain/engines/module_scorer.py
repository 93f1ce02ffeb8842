"""Any `nn.Module` as the scorer. Its trained parameters are views of one flat tensor, as a built-in scorer's are."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.model.stored_module import StoredModule
from seqtrain.runtime.device import Array, on_host
from seqtrain.scorers.network import Network
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.scorers.torch_network import TorchNetwork
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats
from seqtrain.util.checksums import checksum
from seqtrain.util.errors import InputError, examples
from seqtrain.util.plugins import blamed_on, named_object


@dataclass
class _Tape:
    scores: Tensor
    nbytes: int  # of the activations that autograd has saved


class ModuleScorer:
    """With a `gpu`, the module and its scores stay there. Without one, the scores are numpy arrays."""

    can_be_chunked = False

    def __init__(
        self, module: nn.Module, settings: ScorerSettings, inputs: int, outputs: int, gpu: torch.device | None
    ) -> None:
        self.settings = settings
        self.inputs = inputs
        self.outputs = outputs
        self.delay = settings.delay
        self.autocasts = False  # to bf16
        self._name = f"scorer {settings.name}"
        self._gpu = gpu
        self._module = module.float().to(gpu or "cpu")
        self._takes_lengths = "lengths" in inspect.signature(_unwrapped(module).forward).parameters

        self._trained = [each for each in module.parameters() if each.requires_grad]
        if not self._trained:
            raise InputError(f"{self._name}: it has no parameters to train")
        self.flat_weights = torch.cat([each.detach().reshape(-1) for each in self._trained])
        self._weight_views = self._views_of(self.flat_weights)
        self._gradient_views: list[Tensor | None] = [None] * len(self._trained)
        self._bind()

        persistent = module.state_dict().keys()
        self._buffer_sizes = {name: each.nbytes for name, each in module.named_buffers() if name in persistent}

    @classmethod
    def from_factory(
        cls, settings: ScorerSettings, inputs: int, outputs: int, seed: int, gpu: torch.device | None
    ) -> "ModuleScorer":
        """Import and call the factory that `settings` names, so the name must come from the user."""
        with blamed_on(f"scorer {settings.name}"):
            factory = named_object(settings.name)
            with _seeded(seed, gpu):
                module = factory(inputs, outputs, **(settings.options or {}))
            if not isinstance(module, nn.Module):
                raise InputError(f"scorer {settings.name}: it must return an nn.Module, not a {type(module).__name__}")
            return cls(module, settings, inputs, outputs, gpu)

    @classmethod
    def from_stored(cls, stored: StoredModule, settings: ScorerSettings, gpu: torch.device | None) -> "ModuleScorer":
        scorer = cls.from_factory(settings, stored.inputs, stored.outputs, 0, gpu)
        parameters = dict(scorer._module.named_parameters())
        own_shapes = {(name, tuple(each.shape)) for name, each in parameters.items()}
        stored_shapes = {(name, each.shape) for name, each in stored.arrays.items()}
        misfits = sorted({name for name, _ in own_shapes ^ stored_shapes})
        if misfits or sum(scorer._buffer_sizes.values()) != len(stored.buffers):
            names = examples(misfits or ["its buffers"])
            raise InputError(f"scorer {settings.name} does not fit the stored weights: {names}")
        for name, parameter in parameters.items():
            parameter.detach().copy_(torch.tensor(stored.arrays[name]))
        scorer.load_buffers(stored.buffers)
        return scorer

    @classmethod
    def from_network(cls, network: Network, gpu: torch.device) -> "ModuleScorer":
        return cls(TorchNetwork(network), network.settings, network.inputs, network.outputs, gpu)

    # The weights and their gradient.

    @property
    def weights(self) -> Floats:
        return on_host(self.flat_weights)

    @property
    def arrays(self) -> dict[str, Floats]:
        self._bind()
        return {name: on_host(each) for name, each in self._module.named_parameters()}

    def attach_gradient(self) -> Tensor:
        """Make the flat tensor that `backward` adds to."""
        gradient = torch.zeros_like(self.flat_weights)
        self._gradient_views = list(self._views_of(gradient))
        return gradient

    def _views_of(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([each.numel() for each in self._trained])
        return [part.view(each.shape) for part, each in zip(parts, self._trained, strict=True)]

    def _bind(self) -> None:
        """Point the parameters at the flat tensors, again and again: an RNN's `flatten_parameters` moves them."""
        for parameter, values, grad in zip(self._trained, self._weight_views, self._gradient_views, strict=True):
            parameter.data = values
            parameter.grad = grad

    # The persistent buffers, such as BatchNorm's statistics.

    @property
    def buffers(self) -> np.ndarray:
        pieces = (on_host(each.contiguous().view(-1).view(torch.uint8)) for each in self._buffer_tensors())
        return np.concatenate([np.zeros(0, np.uint8), *pieces])

    def load_buffers(self, data: np.ndarray) -> None:
        start = 0
        for buffer in self._buffer_tensors():
            stop = start + buffer.nbytes
            buffer.copy_(torch.tensor(data[start:stop]).view(buffer.dtype).view(buffer.shape))
            start = stop

    def copy_buffers(self) -> list[Tensor]:
        return [each.clone() for each in self._buffer_tensors()]

    def restore_buffers(self, copies: list[Tensor]) -> None:
        for buffer, copy in zip(self._buffer_tensors(), copies, strict=True):
            buffer.copy_(copy)

    def _buffer_tensors(self) -> list[Tensor]:
        tensors = [self._module.get_buffer(name).detach() for name in self._buffer_sizes]
        if [each.nbytes for each in tensors] != list(self._buffer_sizes.values()):
            raise InputError(f"{self._name}: a buffer changed its size; register it with persistent=False")
        return tensors

    # The two passes.

    def initial_state(self, streams: int) -> None:
        return None

    def forward(self, chunk: Chunk, state: None, *, record: bool) -> tuple[Array, None, _Tape]:
        """Score a chunk of whole utterances.

        In training, the chunk's noise seeds PyTorch, so that a replay or a resumed run drops the same units.
        """
        saved_bytes = 0

        def count(tensor: Tensor) -> Tensor:
            nonlocal saved_bytes
            saved_bytes += tensor.nbytes
            return tensor.detach()

        self._bind()
        self._module.train(chunk.noise is not None)
        seeding = nullcontext() if chunk.noise is None else _seeded(checksum(chunk.noise[0]), self._gpu)
        counting = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
        with blamed_on(self._name), seeding, counting, torch.set_grad_enabled(record):
            scores = self._score(chunk)
        return on_host(scores) if self._gpu is None else scores.detach(), None, _Tape(scores, saved_bytes)

    def backward(self, tape: _Tape, d_scores: Array, d_state: None) -> None:
        with blamed_on(self._name):
            tape.scores.backward(torch.as_tensor(d_scores))

    def _score(self, chunk: Chunk) -> Tensor:
        """Run the module on the streams that hold an utterance. An empty one would leave attention nothing to see."""
        device = self.flat_weights.device
        frames, streams, _ = chunk.inputs.shape
        filled = np.flatnonzero(chunk.lengths)
        rows = slice(None) if len(filled) == streams else torch.from_numpy(filled).to(device)
        x = torch.from_numpy(chunk.inputs).to(device).transpose(0, 1)[rows].contiguous()
        keywords = {"lengths": torch.from_numpy(chunk.lengths[filled]).to(device)} if self._takes_lengths else {}
        with torch.autocast(device.type, torch.bfloat16, enabled=self.autocasts):
            y = self._module(x, **keywords)

        expected = len(filled), frames, self.outputs
        shape = getattr(y, "shape", type(y).__name__)
        if shape != expected:
            raise InputError(f"{self._name}: expected scores of shape {expected}, got {shape}")
        if len(filled) == streams:
            return y.float().transpose(0, 1)
        scores = x.new_zeros(streams, frames, self.outputs)
        scores[rows] = y.float()
        return scores.transpose(0, 1)


def _unwrapped(module: nn.Module) -> nn.Module:
    """Find the module inside `torch.compile` and `DataParallel`, whose own `forward` takes any arguments."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return module if compiled is None else _unwrapped(compiled)


@contextmanager
def _seeded(seed: int, gpu: torch.device | None) -> Iterator[None]:
    """Seed PyTorch's generators for a while, and then give the caller its own back."""
    gpus = [gpu.index] if gpu is not None and gpu.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield
