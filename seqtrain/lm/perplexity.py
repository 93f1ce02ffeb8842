"""How well a model predicts a text."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.transcripts import END
from seqtrain.lm.ngram import NgramModel
from seqtrain.util.errors import InputError


class Perplexity(NamedTuple):
    """Sentence ends are predicted too. Words that the model lacks are not, as in SRILM."""

    value: float
    sentences: int
    words: int
    unknown_words: int

    def __str__(self) -> str:
        scored = f"{self.sentences} sentences and {self.words} words"
        return f"perplexity {self.value:.2f} on {scored}, leaving out {self.unknown_words} that the model lacks"


def perplexity(model: NgramModel, sentences: Iterable[Sequence[str]]) -> Perplexity:
    ids = model.word_ids
    words = np.fromiter((ids.get(word, -1) for sentence in sentences for word in (*sentence, END)), np.int64)
    ends = int(np.sum(words == ids[END]))
    unknown = int(np.sum(words < 0))
    if len(words) == ends + unknown:
        raise InputError("it has no word that the model knows")
    return Perplexity(10 ** -float(np.nanmean(model.scores_along(words))), ends, len(words) - ends, unknown)
