"""The built-in scorers: a stack of layers whose parameters lie in one flat array."""

import math
from typing import Annotated, Any

import numpy as np
from msgspec import UNSET, Meta, UnsetType

from seqtrain.scorers.activation import Activation, ActivationName
from seqtrain.scorers.convolution import Convolution
from seqtrain.scorers.dense import Dense
from seqtrain.scorers.layer import Layer, Parameter, flat
from seqtrain.scorers.lstm import Lstm
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.settings import BelowOne, Count, Settings

BUILT_IN = "dnn", "tdnn", "lstm", "blstm"
MAX_PARAMETERS = 1 << 30
_FEW_ROWS = 0.8  # below this share, picking them out costs less than it saves

State = list[Floats]
Tape = tuple[Chunk, list[Any]]

_Dilation = Annotated[int, Meta(ge=1, le=100)]


class ScorerSettings(Settings, frozen=True):
    """`width`, `activation` and `dilation` take one value for all hidden layers, or a list."""

    name: str = "tdnn"  # or module:factory, for PyTorch
    layers: Annotated[int, Meta(ge=0, le=100)] = 5
    width: Count | tuple[Count, ...] = 256
    activation: ActivationName | tuple[ActivationName, ...] = "relu"  # dnn, tdnn
    layer_norm: bool = True
    residual: bool = True  # tdnn, lstm, blstm
    dropout: BelowOne = 0.1
    dilation: _Dilation | tuple[_Dilation, ...] | None = None  # tdnn; by default 1, 1, 2, 2, 3, ...
    lookahead: Annotated[int, Meta(ge=0, le=100)] = 5  # lstm
    options: dict[str, Any] | UnsetType = UNSET  # the keywords of a factory

    def __post_init__(self) -> None:
        if self.name not in BUILT_IN and not self.is_module:
            raise ValueError(f"unknown scorer {self.name}: use one of {', '.join(BUILT_IN)}, or module:factory")

    @property
    def is_module(self) -> bool:
        return ":" in self.name

    def by_layer(self, setting: str) -> tuple[Any, ...]:
        value = getattr(self, setting)
        if value is None:
            return tuple(1 + depth // 2 for depth in range(self.layers))
        if isinstance(value, tuple) and len(value) != self.layers:
            raise InputError(f"scorer.{setting} has {len(value)} values, but there are {self.layers} layers")
        return value if isinstance(value, tuple) else (value,) * self.layers


def _layers(settings: ScorerSettings, inputs: int, outputs: int) -> list[Layer]:
    layers: list[Layer] = []
    recurrent = settings.name.endswith("lstm")
    shapes = zip(*map(settings.by_layer, ("width", "activation", "dilation")), strict=True)
    for depth, (width, name, dilation) in enumerate(shapes):
        produced = 2 * width if settings.name == "blstm" else width
        activation = Activation(produced, "linear" if recurrent else name, settings.layer_norm, settings.dropout, depth)
        residual = settings.residual and depth > 0 and inputs == produced
        if settings.name == "dnn":
            layers.append(Dense(inputs, width, activation))
        elif settings.name == "tdnn":
            layers.append(Convolution(inputs, width, dilation, activation, residual))
        else:
            layers.append(Lstm(inputs, width, activation, residual, bidirectional=settings.name == "blstm"))
        inputs = produced
    output = Dense(inputs, outputs, Activation(outputs, "linear", False, 0.0, len(layers)))
    output.parameters["weights"].bound /= 4  # scores start close to flat
    return [*layers, output]


class Network:
    """`backward` adds to `gradient`, which is laid out like `weights`. Replicas may run at the same time."""

    def __init__(self, settings: ScorerSettings, inputs: int, outputs: int, weights: Floats | None = None) -> None:
        self.settings = settings
        self.inputs = inputs
        self.outputs = outputs
        self._layers = _layers(settings, inputs, outputs)
        self.can_be_chunked = settings.name != "blstm"
        self.delay = {"tdnn": sum(settings.by_layer("dilation")), "lstm": settings.lookahead}.get(settings.name, 0)
        self.parameters: dict[str, Parameter] = {
            f"{depth}.{name}": parameter
            for depth, layer in enumerate(self._layers)
            for name, parameter in layer.parameters.items()
        }
        size = sum(math.prod(parameter.shape) for parameter in self.parameters.values())
        if size > MAX_PARAMETERS:
            raise InputError(f"the scorer would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}")
        self.weights = np.zeros(size, np.float32) if weights is None else weights
        self.gradient = np.zeros(size, self.weights.dtype)
        self.buffers = np.zeros(0, np.uint8)  # it has no state but its weights
        start = 0
        for parameter in self.parameters.values():
            place = slice(start, start := start + math.prod(parameter.shape))
            parameter.value = self.weights[place].reshape(parameter.shape)
            parameter.grad = self.gradient[place].reshape(parameter.shape)

    def randomise(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for parameter in self.parameters.values():
            parameter.value[...] = rng.uniform(-parameter.bound, parameter.bound, parameter.shape)

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: parameter.value for name, parameter in self.parameters.items()}

    def begin(self) -> None:
        self.gradient[:] = 0

    def collect(self) -> None:
        """The gradient is where it should be already."""

    def replica(self) -> "Network":
        return Network(self.settings, self.inputs, self.outputs, self.weights)

    def initial_state(self, streams: int) -> State:
        sizes = (layer.state_size for layer in self._layers)
        return [np.zeros((frames, streams, width), self.weights.dtype) for frames, width in sizes]

    def forward(self, chunk: Chunk, state: State, *, record: bool) -> tuple[Floats, State, Tape | None]:
        """The `[T, S, outputs]` scores, which lag the input by `delay`. A tape serves one `backward`."""
        x = chunk.inputs
        next_state = []
        tapes = []
        for layer, carried in zip(self._layers, _reset(state, chunk), strict=True):
            x, carried, tape = layer.forward(x, chunk, carried)
            next_state.append(carried)
            tapes.append(tape if record else None)
        return x, next_state, (chunk, tapes) if record else None

    def backward(self, tape: Tape, d_scores: Floats, d_state: State | None) -> State:
        """From the gradient of the state that this chunk left, to that of the state that it started from."""
        chunk, tapes = tape
        d_state = list(d_state or self.initial_state(len(chunk.reset)))
        dy = d_scores
        if self.settings.name == "dnn":  # on lattices most frames have no rival, and so no gradient
            rows = np.flatnonzero(flat(dy).any(axis=1))
            if len(rows) < _FEW_ROWS * len(flat(dy)):
                dy = flat(dy)[rows]
                tapes = [Dense.tape_of_rows(each, rows) for each in tapes]
        for depth, layer in reversed(list(enumerate(self._layers))):
            dy, d_state[depth] = layer.backward(tapes.pop(), dy, d_state[depth], to_input=depth > 0)
        return _reset(d_state, chunk)


def _reset(state: State, chunk: Chunk) -> State:
    return [np.where(chunk.reset[:, None], 0, each) for each in state]
