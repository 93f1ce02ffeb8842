"""A joint on the host, one label at a time, as a search needs it. It takes no PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from seqtrain.transducer.settings import BLANK, JointSettings
from seqtrain.transducer.tiles import Head
from seqtrain.util.arrays import Floats

Products: TypeAlias = Mapping[str, Callable[[Floats], Floats]]  # by matrix, a faster way to compute x @ its transpose


class Prediction(NamedTuple):
    vector: Floats
    memory: np.ndarray  # the last labels, newest first; or an LSTM's [layers, (output, cell), width]


class SteppingJoint:
    def __init__(self, settings: JointSettings, arrays: Mapping[str, Floats], products: Products | None = None) -> None:
        self.settings = settings
        self.head = Head(arrays["head.weight"], arrays["head.bias"])
        self.arrays = arrays
        self._products = products or {}

    def start(self) -> Prediction:
        settings = self.settings
        if settings.lstm_layers:
            memory: np.ndarray = np.zeros((settings.lstm_layers, 2, settings.width), np.float32)
        else:
            memory = np.full(settings.context, BLANK)
        return self.after([Prediction(np.zeros(0, np.float32), memory)], [BLANK])[0]

    def after(self, before: Sequence[Prediction], labels: Sequence[int]) -> list[Prediction]:
        memories = np.array([each.memory for each in before])
        step = self._lstm_step if self.settings.lstm_layers else self._stateless_step
        return list(map(Prediction, *step(memories, labels)))

    def logits(self, encoded: Floats, predicted: Floats) -> Floats:
        return self._affine(np.maximum(encoded + predicted, 0), "head.weight")

    def _affine(self, x: Floats, name: str) -> Floats:
        y = self._products[name](x) if name in self._products else x @ self.arrays[name].T
        y += self.arrays[name.replace("weight", "bias")]
        return y

    def _stateless_step(self, memories: np.ndarray, labels: Sequence[int]) -> tuple[Floats, np.ndarray]:
        contexts = np.column_stack([labels, memories[:, :-1]])
        return self.arrays["embeddings"][np.arange(self.settings.context), contexts].sum(axis=1), contexts

    def _lstm_step(self, memories: np.ndarray, labels: Sequence[int]) -> tuple[Floats, np.ndarray]:
        x = self.arrays["embedding.weight"][list(labels)]
        for layer in range(self.settings.lstm_layers):
            gates = self._affine(x, f"lstm.weight_ih_l{layer}")
            gates += self._affine(memories[:, layer, 0], f"lstm.weight_hh_l{layer}")
            admit, forget, candidate, reveal = np.split(gates, 4, axis=1)
            cell = _sigmoid(forget) * memories[:, layer, 1] + _sigmoid(admit) * np.tanh(candidate)
            x = _sigmoid(reveal) * np.tanh(cell)
            memories[:, layer, 0] = x
            memories[:, layer, 1] = cell
        return self._affine(x, "projection.weight"), memories


def parameter_shapes(settings: JointSettings) -> dict[str, tuple[int, ...]]:
    """Name a joint's parameters, in the order of the flat weights."""
    width = settings.width
    head = {"head.weight": (settings.logits, width), "head.bias": (settings.logits,)}
    if not settings.lstm_layers:
        return {"embeddings": (settings.context, settings.labels, width), **head}
    shapes: dict[str, tuple[int, ...]] = {"embedding.weight": (settings.labels, width)}
    for layer in range(settings.lstm_layers):
        shapes |= {f"lstm.weight_{side}_l{layer}": (4 * width, width) for side in ("ih", "hh")}
        shapes |= {f"lstm.bias_{side}_l{layer}": (4 * width,) for side in ("ih", "hh")}
    return shapes | {"projection.weight": (width, width), "projection.bias": (width,)} | head


def _sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)
