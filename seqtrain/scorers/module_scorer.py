"""Any `nn.Module` as the scorer. Its trained parameters are views of one flat tensor, as a built-in scorer's are."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.runtime.device import Array, on_host, sent_to
from seqtrain.scorers.modules import build_module, declared_subsampling, forward_takes, weights_to_come
from seqtrain.scorers.network import Network
from seqtrain.scorers.recurrence import keep_recurrence_in_float32
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.scorers.torch_joint import TorchJoint
from seqtrain.scorers.torch_network import TorchNetwork
from seqtrain.scorers.torch_state import buffer_bytes, load_buffer_bytes, persistent_buffers, shared_tensor
from seqtrain.streams.chunk import Chunk
from seqtrain.transducer.joint import PREFIX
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
        if gpu is not None:
            keep_recurrence_in_float32(module, gpu)
        self._takes_lengths = forward_takes(module, "lengths")
        self.takes_length_list = not settings.is_users_code and forward_takes(module, "length_list")
        with located(self._name):
            self.subsampling = declared_subsampling(module)

        self.joint = TorchJoint(settings.joint, self.is_on_host).to(gpu or "cpu") if settings.joint else None
        self._parameters = dict(module.named_parameters())
        if self.joint and any(name.startswith(PREFIX) for name in self._parameters):
            raise InputError(f"{self._name}: the name `joint` is kept for the transducer's own")
        self._parameters |= self.joint.named_parameters("joint") if self.joint else ()
        self._trained: list[nn.Parameter] = []  # once they lie in the flat weights
        self._weight_views: list[Tensor] = []
        self._gradient_views: Sequence[Tensor | None] = []
        if not any(each.requires_grad for each in module.parameters()):
            raise InputError(f"{self._name}: it has no parameters to train")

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
        with blamed_on(f"scorer {settings.name}"), _seeded(seed, gpu):
            return cls(build_module(settings, inputs, outputs, output_names), settings, inputs, outputs, gpu)

    @classmethod
    def from_stored(
        cls,
        stored: StoredModule,
        settings: ScorerSettings,
        gpu: torch.device | None,
        output_names: Sequence[str] | None = None,
    ) -> "ModuleScorer":
        with weights_to_come(settings):
            scorer = cls.from_factory(settings, stored.inputs, stored.outputs, 0, gpu, output_names)
        if scorer.subsampling != stored.subsampling:
            raise InputError(f"scorer {settings.name} has {scorer.subsampling}, and the model {stored.subsampling}")
        parameters = scorer._parameters
        own_shapes = {(name, tuple(each.shape)) for name, each in parameters.items()}
        stored_shapes = {(name, each.shape) for name, each in stored.arrays.items()}
        misfits = sorted({name for name, _ in own_shapes ^ stored_shapes})
        if misfits or sum(scorer._buffer_sizes.values()) != len(stored.buffers):
            names = examples(misfits or ["its buffers"])
            raise InputError(f"scorer {settings.name} does not fit the stored weights: {names}")
        for name, parameter in parameters.items():
            if settings.imported and gpu is None:  # what learns is copied later, into the flat weights
                parameter.data = shared_tensor(stored.arrays[name])
            else:
                parameter.detach().copy_(shared_tensor(stored.arrays[name]))
        scorer.load_buffers(stored.buffers)
        return scorer

    @classmethod
    def from_network(cls, network: Network, gpu: torch.device) -> "ModuleScorer":
        scorer = cls(TorchNetwork(network), network.settings, network.inputs, network.outputs, gpu)
        for name, values in network.arrays.items():
            if name.startswith(PREFIX):
                scorer.values_of(name).copy_(torch.from_numpy(values))
        return scorer

    # The weights and their gradient.

    @cached_property
    def trained_sizes(self) -> dict[str, int]:
        """By parameter, in the order of the flat weights."""
        return {name: each.numel() for name, each in self._parameters.items() if each.requires_grad}

    @cached_property
    def flat_weights(self) -> Tensor:
        """It is made when it is first needed, so that recognition holds a large model only once."""
        self._trained = [self._parameters[name] for name in self.trained_sizes]
        flat = torch.cat([each.detach().reshape(-1) for each in self._trained])
        self._weight_views = self._views_of(flat)
        self._gradient_views = [None] * len(self._trained)
        self._bind()
        return flat

    def values_of(self, name: str) -> Tensor:
        """Give a parameter's values to be changed in place. Before training they may still be those of a file."""
        parameter = self._parameters[name]
        if not self._trained:
            parameter.data = parameter.data.clone()
        return parameter.detach()

    @property
    def weights(self) -> Floats:
        return on_host(self.flat_weights)

    @property
    def arrays(self) -> dict[str, Floats]:
        self._bind()
        return {name: on_host(each) for name, each in self._parameters.items()}

    def copy_from(self, other: "ModuleScorer", names: Collection[str]) -> None:
        """Take over these parameters of one that is done with, and copy each buffer that has the same shape there."""
        for name in names:
            self._parameters[name].data = other._parameters[name].data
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
            if tape.scores.requires_grad:  # it does not where only a joint learns
                tape.scores.backward(torch.as_tensor(d_scores))

    def _score(self, chunk: Chunk) -> Tensor:
        """Run the module on the streams that hold an utterance. An empty one would leave attention nothing to see."""
        device = self._gpu or torch.device("cpu")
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
