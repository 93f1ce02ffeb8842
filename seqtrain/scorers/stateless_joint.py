"""A built-in scorer's joint. Its predictor adds a vector for each of the last few labels."""

from collections.abc import Sequence

import numpy as np

from seqtrain.scorers.layer import Parameter
from seqtrain.transducer.joint import JointGradient
from seqtrain.transducer.settings import BLANK, JointSettings
from seqtrain.transducer.stepping import SteppingJoint, parameter_shapes
from seqtrain.transducer.tiles import Head, add_rows
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

EMBEDDING_BOUND = 0.1  # small, so that the encoder learns before the predictor can do without it


def contexts_of(labels: Ints, size: int) -> Ints:
    """Give the `[size, U + 1]` labels that each place follows, newest first. Blanks come before the first."""
    padded = np.concatenate([np.full(size, BLANK), labels])
    return np.array([padded[size - 1 - age :][: len(labels) + 1] for age in range(size)])


class StatelessJoint:
    def __init__(self, settings: JointSettings) -> None:
        if settings.lstm_layers:
            raise InputError("a built-in scorer's predictor cannot be an LSTM")
        self.settings = settings
        self.parameters = {
            name: Parameter(shape, EMBEDDING_BOUND if name == "embeddings" else settings.width**-0.5)
            for name, shape in parameter_shapes(settings).items()
        }
        self._embeddings, self._weights, self._bias = self.parameters.values()

    @property
    def head(self) -> Head:
        return Head(self._weights.value, self._bias.value)

    def predict(self, labels: Sequence[Ints]) -> list[Floats]:
        ages = np.arange(self.settings.context)[:, None]
        return [self._embeddings.value[ages, contexts_of(each, len(ages))].sum(axis=0) for each in labels]

    def backward(self, gradients: Sequence[JointGradient]) -> None:
        for each in gradients:
            weight = np.float32(each.weight)
            self._weights.grad += weight * each.head.weights
            self._bias.grad += weight * each.head.bias
            for labels, d_predicted in zip(each.labels, each.predicted, strict=True):
                for grad, context in zip(
                    self._embeddings.grad, contexts_of(labels, self.settings.context), strict=True
                ):
                    add_rows(grad, context, weight * d_predicted)

    def stepping(self) -> SteppingJoint:
        return SteppingJoint(self.settings, {name: each.value for name, each in self.parameters.items()})
