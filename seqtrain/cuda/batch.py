"""Utterances laid end to end in one tensor, as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqtrain.runtime.device import on_host
from seqtrain.util.arrays import Ints, offsets_of


@dataclass(frozen=True)
class Batch:
    scores: Tensor  # [rows, V], float32
    frames: Ints  # of each utterance

    @classmethod
    def of(cls, scores: Sequence[Tensor]) -> "Batch":
        return cls(torch.cat(list(scores)).float(), np.array([len(each) for each in scores]))

    @property
    def first_rows(self) -> Ints:
        return offsets_of(self.frames)[:-1]

    def split(self, by_row: Tensor) -> Sequence[Tensor]:
        """Cut a `[rows, ...]` tensor into a view for each utterance."""
        return by_row.split(self.frames.tolist())

    def sums(self, by_row: Tensor) -> list[float]:
        """Add up a `[rows]` tensor over each utterance, on the host."""
        return [float(each.sum(dtype=np.float64)) for each in np.split(on_host(by_row), self.first_rows[1:])]
