"""What a joint is: the part of a scorer that follows the labels. Its weights lie in the scorer's flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from seqtrain.runtime.device import Array
from seqtrain.transducer.settings import JointSettings
from seqtrain.transducer.stepping import SteppingJoint
from seqtrain.transducer.tiles import Head
from seqtrain.util.arrays import Ints

PREFIX = "joint."  # of the names of its parameters


@dataclass(frozen=True, eq=False)
class JointGradient:
    """One utterance's, as far as a criterion takes it. The joint takes it on through its predictor."""

    head: Head
    labels: Sequence[Ints]
    predicted: Sequence[Array]  # for each of those
    weight: float = 1.0


class Joint(Protocol):
    """Its arrays are of the same kind as its scorer's scores."""

    settings: JointSettings

    @property
    def head(self) -> Head: ...

    def predict(self, labels: Sequence[Ints]) -> list[Array]:
        """Give each sequence's `[U + 1, width]` vectors: before any label, and after each."""

    def backward(self, gradients: Sequence[JointGradient]) -> None:
        """Add to the scorer's gradient."""

    def stepping(self) -> SteppingJoint:
        """Give the present weights as a search takes them."""
