"""What a network is made of."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats

LayerTape = Any  # each kind of layer has its own


@dataclass(eq=False)
class Parameter:
    """It starts uniform within `bound` of zero. `value` and `grad` are views into the network's flat arrays."""

    shape: tuple[int, ...]
    bound: float
    value: Floats = field(init=False)
    grad: Floats = field(init=False)


class Layer(ABC):
    """Arrays are [T, S, D]. A layer may carry a state of [frames, S, width] from one chunk to the next."""

    parameters: dict[str, Parameter]
    state_size = 0, 0  # frames and width

    @abstractmethod
    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, LayerTape]:
        """Return the output, the next state, and what `backward` will need."""

    @abstractmethod
    def backward(self, tape: LayerTape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        """Add to the parameters' gradients, and return those of the input and the state.

        Without `to_input` nobody reads the gradient of the input, or of a state that only repeats it.
        """


def flat(x: Floats) -> Floats:
    """View [T, S, D] as [T * S, D]."""
    return x.reshape(-1, x.shape[-1])
