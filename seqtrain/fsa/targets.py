"""The label sequences of a batch, as kernels take them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqtrain.util.arrays import Ints


class Targets(NamedTuple):
    """All labels, end to end. Utterance n has `counts[n]` of them, from `starts[n]` on."""

    labels: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def joining(cls, labels: Sequence[Ints]) -> "Targets":
        counts = np.array([len(each) for each in labels])
        return cls(np.concatenate(labels), counts.cumsum() - counts, counts)

    def of(self, utterance: int) -> Ints:
        return self.labels[self.starts[utterance] :][: self.counts[utterance]]
