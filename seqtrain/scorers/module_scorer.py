"""Any `nn.Module` as the scorer. Its trained parameters are views of one flat tensor, as a built-in scorer's are."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.runtime.device import Array, on_host, sent_to
from seqtrain.scorers.modules import build_module, declared_subsampling, forward_takes
from seqtrain.scorers.network import Network
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.scorers.torch_network import TorchNetwork
from seqtrain.scorers.torch_state import buffer_bytes, load_buffer_bytes, persistent_buffers
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats
from seqtrain.util.checksums import checksum
from seqtrain.util.errors import InputError, examples, located
from seqtrain.util.plugins import blamed_on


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
        self.is_on_host = gpu is None
        self._name = f"scorer {settings.name}"
        self._gpu = gpu
        self.module = module.float().to(gpu or "cpu")
        self._takes_lengths = forward_takes(module, "lengths")
        self.takes_length_list = not settings.is_users_code and forward_takes(module, "length_list")
        with located(self._name):
            self.subsampling = declared_subsampling(module)

        self.trained_sizes = {name: each.numel() for name, each in module.named_parameters() if each.requires_grad}
        self._trained = list(map(module.get_parameter, self.trained_sizes))
        if not self._trained:
            raise InputError(f"{self._name}: it has no parameters to train")
        self.flat_weights = torch.cat([each.detach().reshape(-1) for each in self._trained])
        self._weight_views = self._views_of(self.flat_weights)
        self._gradient_views: list[Tensor | None] = [None] * len(self._trained)
        self._bind()

        self._buffer_sizes = {name: each.nbytes for name, each in persistent_buffers(module).items()}

    @classmethod
    def from_factory(
        cls,
        settings: ScorerSettings,
        inputs: int,
        outputs: int,
        seed: int,
        gpu: torch.device | None,
        output_names: Sequence[str] | None = None,
    ) -> "ModuleScorer":
        with blamed_on(f"scorer {settings.name}"):
            with _seeded(seed, gpu):
                module = build_module(settings, inputs, outputs, output_names)
            return cls(module, settings, inputs, outputs, gpu)

    @classmethod
    def from_stored(
        cls,
        stored: StoredModule,
        settings: ScorerSettings,
        gpu: torch.device | None,
        output_names: Sequence[str] | None = None,
    ) -> "ModuleScorer":
        scorer = cls.from_factory(settings, stored.inputs, stored.outputs, 0, gpu, output_names)
        if scorer.subsampling != stored.subsampling:
            raise InputError(f"scorer {settings.name} has {scorer.subsampling}, and the model {stored.subsampling}")
        parameters = dict(scorer.module.named_parameters())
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
        return {name: on_host(each) for name, each in self.module.named_parameters()}

    def copy_from(self, other: "ModuleScorer", names: Collection[str]) -> None:
        """Take these parameters of another, and each buffer that has the same shape there."""
        for name in names:
            self.module.get_parameter(name).detach().copy_(other.module.get_parameter(name))
        others = other._buffer_tensors()
        for name, buffer in self._buffer_tensors().items():
            if name in others and others[name].shape == buffer.shape:
                buffer.copy_(others[name])

    def freeze_parts(self, parts: Sequence[slice]) -> None:
        """Compute no gradient for these stretches of the flat weights, which spares their backward pass."""
        start = 0
        for parameter in self._trained:
            parameter.requires_grad_(not any(part.start <= start < part.stop for part in parts))
            start += parameter.numel()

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
        return buffer_bytes(self._buffer_tensors())

    def load_buffers(self, data: np.ndarray) -> None:
        load_buffer_bytes(self._buffer_tensors(), data)

    def copy_buffers(self) -> list[Tensor]:
        return [each.clone() for each in self._buffer_tensors().values()]

    def restore_buffers(self, copies: list[Tensor]) -> None:
        for buffer, copy in zip(self._buffer_tensors().values(), copies, strict=True):
            buffer.copy_(copy)

    def _buffer_tensors(self) -> dict[str, Tensor]:
        tensors = {name: self.module.get_buffer(name).detach() for name in self._buffer_sizes}
        if [each.nbytes for each in tensors.values()] != list(self._buffer_sizes.values()):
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
        self.module.train(chunk.noise is not None)
        seeding = nullcontext() if chunk.noise is None else _seeded(checksum(chunk.noise[0]), self._gpu)
        counting = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
        with blamed_on(self._name), seeding, counting, torch.set_grad_enabled(record):
            scores = self._score(chunk)
        return on_host(scores) if self.is_on_host else scores.detach(), None, _Tape(scores, saved_bytes)

    def backward(self, tape: _Tape, d_scores: Array, d_state: None) -> None:
        with blamed_on(self._name):
            tape.scores.backward(torch.as_tensor(d_scores))

    def _score(self, chunk: Chunk) -> Tensor:
        """Run the module on the streams that hold an utterance. An empty one would leave attention nothing to see."""
        device = self.flat_weights.device
        length, streams, _ = chunk.inputs.shape
        filled = np.flatnonzero(chunk.lengths)
        rows = slice(None) if len(filled) == streams else sent_to(device, filled)
        x = sent_to(device, chunk.inputs).transpose(0, 1)[rows].contiguous()
        keywords = {"lengths": sent_to(device, chunk.lengths[filled])} if self._takes_lengths else {}
        if self.takes_length_list:  # to read a tensor's values, the host would have to wait for the GPU
            keywords["length_list"] = chunk.lengths[filled].tolist()
        with torch.autocast(device.type, torch.bfloat16, enabled=self.autocasts):
            y = self.module(x, **keywords)

        frames = self.subsampling.output_frames(length)
        expected = len(filled), frames, self.outputs
        shape = getattr(y, "shape", type(y).__name__)
        if shape != expected:
            is_of_other_length = isinstance(y, Tensor) and y.ndim == 3 and y.shape[1] != frames
            hint = f". For {length} inputs, its attribute `subsampling = (stride, span)` must give the frames"
            raise InputError(
                f"{self._name}: expected scores of shape {expected}, got {shape}{hint if is_of_other_length else ''}"
            )
        if len(filled) == streams:
            return y.float().transpose(0, 1)
        scores = x.new_zeros(streams, frames, self.outputs)
        scores[rows] = y.float()
        return scores.transpose(0, 1)


@contextmanager
def _seeded(seed: int, gpu: torch.device | None) -> Iterator[None]:
    """Seed PyTorch's generators for a while, and then give the caller its own back."""
    gpus = [gpu.index] if gpu is not None and gpu.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield
