"""The label sequences of a batch, as kernels take them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqtrain.util.arrays import Ints, offsets_of


class Targets(NamedTuple):
    """All labels, end to end. Utterance n has `counts[n]` of them, from `starts[n]` on."""

    labels: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def cutting(cls, labels: Ints, counts: Ints) -> "Targets":
        return cls(labels, offsets_of(counts)[:-1], counts)

    @classmethod
    def joining(cls, labels: Sequence[Ints]) -> "Targets":
        return cls.cutting(np.concatenate(labels), np.array([len(each) for each in labels]))

    def of(self, utterance: int) -> Ints:
        return self.labels[self.starts[utterance] :][: self.counts[utterance]]
