"""From a sequence of labels to its words."""

from collections.abc import Iterator, Sequence

import numpy as np

from seqtrain.kaldi.symbols import names_of
from seqtrain.search.options import SearchOptions
from seqtrain.supervision.outputs import Outputs


class LabelSpeller:
    """With no units, each label is a word."""

    def __init__(self, outputs: Outputs, options: SearchOptions) -> None:
        self._units = outputs.units
        self._names = {} if outputs.units else names_of(np.arange(1, outputs.count), options.words, "the model")

    def words(self, labels: Sequence[int]) -> list[str]:
        return self._units.decode(labels) if self._units else [self._names[each] for each in labels]

    def text_of(self, label: int) -> str:
        return self._units.text_of(label) if self._units else f" {self._names[label]} "

    def places(self, labels: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Yield the places of each word's first and last label."""
        first = None
        for place, text in enumerate(map(self.text_of, labels)):
            if first is not None and text.startswith(" "):
                yield first, place - 1
                first = None
            if first is None and text != " ":
                first = place
            if first is not None and text.endswith(" "):
                yield first, place
                first = None
        if first is not None:
            yield first, len(labels) - 1
