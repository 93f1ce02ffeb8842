"""Writing an ONNX graph as expressions. A value is its name in the graph."""

from itertools import count
from typing import TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 18

Operand: TypeAlias = str | int | float | list[int] | np.ndarray


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = count()

    def op(self, kind: str, *operands: Operand, output: str | None = None, **attributes: object) -> str:
        """Add a node. Whole numbers become int64 constants, and all others float32."""
        output = output or f"{kind}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(kind, list(map(self._named, operands)), [output], **attributes))
        return output

    def as_floats(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def length_of(self, x: str) -> str:
        """Give the second dimension, as a scalar."""
        return self.op("Gather", self.op("Shape", x), 1)

    def frames(self, x: str, positions: str, lengths: str) -> str:
        """Take these frames of each `[N, T, D]` utterance. Its first and last ones repeat beyond its ends."""
        last = self.op("Unsqueeze", self.op("Sub", lengths, 1), [1])
        clipped = self.op("Max", self.op("Min", self.op("Unsqueeze", positions, [0]), last), 0)
        return self.op("GatherND", x, self.op("Unsqueeze", clipped, [2]), batch_dims=1)

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand)
        name = f"constant_{next(self._numbers)}"
        self.constants.append(
            numpy_helper.from_array(values.astype(np.int64 if values.dtype.kind == "i" else np.float32), name)
        )
        return name
