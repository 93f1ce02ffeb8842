"""Adapting a language model to a recording's topics, by unigram rescaling:

    p(word | history, recording) ~ p(word | history) * (p(word | recording's topics) / p(word))^weight

The factors are scaled to a mean of 1 under the model's own unigrams. A word that the model lacks keeps its probability.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from seqtrain.runtime.threads import Team
from seqtrain.text.lda import SamplingSettings, infer
from seqtrain.text.topic_model import TopicModel
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, examples

_SETTINGS = SamplingSettings(sweeps=60)


class TopicAdaptation:
    """`names` spells the lattices' word numbers, and `heard` holds each recording's first-pass words."""

    def __init__(
        self, model: TopicModel, names: Mapping[int, str], heard: Mapping[str, Sequence[int]], weight: float
    ) -> None:
        self._model = model
        self._weight = weight
        self._all = np.arange(len(model.words))
        self._numbers = {
            word: number for word, name in names.items() if word and (number := model.find(name)) is not None
        }
        if not self._numbers:
            raise InputError(f"it knows none of the lattices' words, such as {examples(names.values())}")
        documents = [
            np.array([self._numbers[w] for w in words if w in self._numbers], np.int32) for words in heard.values()
        ]
        with Team(1) as team:
            self._mixtures = dict(zip(heard, infer(model, documents, _SETTINGS, team), strict=True))
        self._unigram = model.probabilities(model.totals / model.totals.sum(), self._all)
        self._gains = lru_cache(8)(self._gains_of)

    def _gains_of(self, recording: str) -> Floats:
        factors = self._weight * np.log(self._model.probabilities(self._mixtures[recording], self._all) / self._unigram)
        return factors - np.logaddexp.reduce(factors + np.log(self._unigram))

    def gains(self, recording: str, words: Ints) -> Floats:
        """Compute what to add to the graph score of arcs with these words."""
        by_number = self._gains(recording)
        return np.array([by_number[self._numbers[word]] if word in self._numbers else 0.0 for word in words.tolist()])
