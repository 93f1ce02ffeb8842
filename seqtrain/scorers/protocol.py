"""What a scorer is."""

from typing import Any, Protocol

import numpy as np

from seqtrain.runtime.device import Array
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.streams.chunk import Chunk
from seqtrain.streams.subsampling import Subsampling
from seqtrain.transducer.joint import PREFIX, Joint
from seqtrain.transducer.stepping import SteppingJoint
from seqtrain.util.arrays import Floats

# Each kind of scorer has its own. The window step only hands them back to it.
State = Any
Tape = Any


class ScorerWeights(Protocol):
    """All that a model file holds of a scorer, on the host."""

    @property
    def settings(self) -> ScorerSettings: ...

    @property
    def inputs(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    @property
    def subsampling(self) -> Subsampling: ...

    @property
    def arrays(self) -> dict[str, Floats]:
        """The parameters by name."""

    @property
    def weights(self) -> Floats:
        """The parameters end to end."""

    @property
    def buffers(self) -> np.ndarray:
        """The bytes of the rest of its state, such as BatchNorm's statistics."""


class Scorer(ScorerWeights, Protocol):
    """A network that can run."""

    delay: int  # frames by which its scores lag its input
    can_be_chunked: bool  # if not, each stream of a chunk holds a whole utterance

    @property
    def joint(self) -> Joint | None: ...

    def initial_state(self, streams: int) -> State: ...

    def forward(self, chunk: Chunk, state: State, *, record: bool) -> tuple[Array, State, Tape]:
        """Return the `[T, S, outputs]` scores, the next chunk's state, and with `record` a tape for `backward`."""

    def backward(self, tape: Tape, d_scores: Array, d_state: State) -> State:
        """Add to the gradient of the weights, and return that of the state that the chunk started from."""


def stepping_joint(scorer: ScorerWeights) -> SteppingJoint:
    """Give a transducer's joint as a search takes it, whether or not the scorer can run."""
    assert scorer.settings.joint
    if joint := getattr(scorer, "joint", None):
        return joint.stepping()
    arrays = {name.removeprefix(PREFIX): values for name, values in scorer.arrays.items() if name.startswith(PREFIX)}
    return SteppingJoint(scorer.settings.joint, arrays)


def count_parameters(scorer: ScorerWeights) -> int:
    return sum(values.size for values in scorer.arrays.values())
