"""The built-in scorers: a stack of layers whose parameters lie in one flat array."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from seqtrain.kernels.tiles import Tile
from seqtrain.runtime.threads import Team
from seqtrain.scorers.activation import Activation
from seqtrain.scorers.conv2d import Conv2d
from seqtrain.scorers.convolution import Convolution
from seqtrain.scorers.dense import Dense
from seqtrain.scorers.layer import Layer, LayerTape, Parameter, flat
from seqtrain.scorers.layer_settings import Conv2dLayer, DenseLayer, LayerSettings, LstmLayer, TdnnLayer
from seqtrain.scorers.lstm import Lstm
from seqtrain.scorers.products import Weights
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.scorers.stateless_joint import StatelessJoint
from seqtrain.streams.chunk import Chunk
from seqtrain.streams.subsampling import NO_SUBSAMPLING
from seqtrain.transducer.joint import PREFIX
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError

MAX_PARAMETERS = 1 << 30
_FEW_ROWS = 0.8  # below this share, picking them out costs less than it saves

State = list[Floats]  # by layer, [frames, S, width]


class Tape(NamedTuple):
    chunk: Chunk
    by_layer: list[LayerTape]


_LAYERS: Mapping[type[LayerSettings], Callable[..., Layer]] = {
    DenseLayer: Dense,
    TdnnLayer: Convolution,
    Conv2dLayer: Conv2d,
    LstmLayer: Lstm,
}


def _build_layers(settings: ScorerSettings, inputs: int, outputs: int) -> list[Layer]:
    layers = []
    for depth, hidden in enumerate(settings.hidden_layers()):
        layers.append(_LAYERS[type(hidden)](hidden, inputs, Activation(hidden, settings.dropout, depth)))
        inputs = hidden.outputs
    last = DenseLayer(outputs, "linear", layer_norm=False, residual=False)
    output = Dense(last, inputs, Activation(last, dropout=0.0, depth=len(layers)))
    output.parameters["weights"].bound /= 4  # scores start close to flat
    return [*layers, output]


class Network:
    """`backward` adds to `gradient`, which is laid out like `weights`. Replicas may run at the same time."""

    def __init__(self, settings: ScorerSettings, inputs: int, outputs: int, weights: Floats | None = None) -> None:
        self.settings = settings
        self.inputs = inputs
        self.outputs = outputs
        self.can_be_chunked = settings.is_causal
        self.delay = settings.delay
        self.subsampling = NO_SUBSAMPLING
        self._layers = _build_layers(settings, inputs, outputs)
        self.parameters: dict[str, Parameter] = {
            f"{depth}.{name}": parameter
            for depth, layer in enumerate(self._layers)
            for name, parameter in layer.parameters.items()
        }
        self.joint = StatelessJoint(settings.joint) if settings.joint else None
        if self.joint:
            self.parameters |= {PREFIX + name: parameter for name, parameter in self.joint.parameters.items()}
        size = sum(math.prod(parameter.shape) for parameter in self.parameters.values())
        if size > MAX_PARAMETERS:
            raise InputError(f"the scorer would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}")
        self.weights = np.zeros(size, np.float32) if weights is None else weights
        self.gradient = np.zeros(size, self.weights.dtype)
        self.buffers = np.zeros(0, np.uint8)  # it has no state but its weights
        self._give_parameters_their_views()

    def _give_parameters_their_views(self) -> None:
        start = 0
        for parameter in self.parameters.values():
            stop = start + math.prod(parameter.shape)
            parameter.value = self.weights[start:stop].reshape(parameter.shape)
            parameter.grad = self.gradient[start:stop].reshape(parameter.shape)
            start = stop

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: parameter.value for name, parameter in self.parameters.items()}

    @property
    def trained_sizes(self) -> dict[str, int]:
        """By parameter, in the order of the flat weights."""
        return {name: values.size for name, values in self.arrays.items()}

    def randomise(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for parameter in self.parameters.values():
            parameter.value[...] = rng.uniform(-parameter.bound, parameter.bound, parameter.shape)

    def replica(self) -> "Network":
        """Make a network with the same array of weights, and a gradient of its own."""
        replica = Network(self.settings, self.inputs, self.outputs, self.weights)
        for own, other in zip(self._matrices, replica._matrices, strict=True):
            other.tile = own.tile
            other.kept_panels = own.kept_panels
        return replica

    @contextmanager
    def packed_once(self, team: Team, goes_backward: bool) -> Iterator[None]:
        """Pack the weights for all replicas, with all threads. They must not change meanwhile."""
        matrices = self._matrices
        jobs = [(matrix, False) for matrix in matrices]
        jobs += [(matrix, True) for matrix in matrices[1:] if goes_backward]
        try:
            team.take_turns(lambda job: job[0].keep_packed(job[1]), sorted(jobs, key=lambda job: -job[0].value.size))
            yield
        finally:
            for matrix in matrices:
                matrix.kept_panels.clear()

    def compute_with(self, tile: Tile) -> None:
        """Set the precision of the matrix products."""
        for matrix in self._matrices:
            matrix.tile = tile

    def freeze(self) -> None:
        """Promise that neither the weights nor the precision will change, so that they are packed only once."""
        for matrix in self._matrices:
            matrix.is_frozen = True

    @property
    def _matrices(self) -> list[Weights]:
        return [parameter for parameter in self.parameters.values() if isinstance(parameter, Weights)]

    def initial_state(self, streams: int) -> State:
        sizes = (layer.state_size for layer in self._layers)
        return [np.zeros((frames, streams, width), self.weights.dtype) for frames, width in sizes]

    def forward(self, chunk: Chunk, state: State, *, record: bool) -> tuple[Floats, State, Tape | None]:
        """Compute the `[T, S, outputs]` scores, which lag the input by `delay`. A tape serves one `backward`."""
        x = chunk.inputs
        next_state = []
        tapes = []
        for layer, carried in zip(self._layers, _reset(state, chunk), strict=True):
            x, carried, tape = layer.forward(x, chunk, carried)
            next_state.append(carried)
            if record:
                tapes.append(tape)
        return x, next_state, Tape(chunk, tapes) if record else None

    def backward(self, tape: Tape, d_scores: Floats, d_state: State | None) -> State:
        """Go from the gradient of the state that this chunk left, to that of the state that it started from."""
        chunk, tapes = tape
        d_state = list(d_state or self.initial_state(len(chunk.reset)))
        dy = d_scores
        if all(isinstance(layer, Dense) for layer in self._layers):  # on lattices most frames have no gradient
            rows = np.flatnonzero(flat(dy).any(axis=1))
            if len(rows) < _FEW_ROWS * len(flat(dy)):
                dy = flat(dy)[rows]
                tapes = [each.of_rows(rows) for each in tapes]
        for depth, layer in reversed(list(enumerate(self._layers))):
            dy, d_state[depth] = layer.backward(tapes.pop(), dy, d_state[depth], to_input=depth > 0)
        return _reset(d_state, chunk)


def _reset(state: State, chunk: Chunk) -> State:
    """Clear the streams in which a new utterance starts."""
    return [np.where(chunk.reset[:, None], 0, each) for each in state]
