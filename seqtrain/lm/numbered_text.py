"""Sentences as one array of word numbers, which takes four bytes a word."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from seqtrain.kaldi.transcripts import END, START
from seqtrain.util.arrays import Ints


class NumberedText(NamedTuple):
    vocabulary: list[str]
    tokens: Ints  # each sentence lies between its two marks

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]], left_out: Iterable[str] = ()) -> "NumberedText":
        ids: dict[str, int] = defaultdict(count().__next__, dict.fromkeys(left_out, -1))
        numbers = array("i")
        for sentence in sentences:
            numbers.extend(map(ids.__getitem__, (START, *sentence, END)))
        tokens = np.frombuffer(numbers, np.int32)
        return cls([word for word, number in ids.items() if number >= 0], tokens[tokens >= 0])

    @property
    def num_sentences(self) -> int:
        return int(np.count_nonzero(self.tokens == self.vocabulary.index(END)))

    def commonest(self, limit: int, unknown: str) -> list[str]:
        """List so many words, besides the marks and the unknown word. Of equally common words, the first come first."""
        ranked = (self.vocabulary[i] for i in np.argsort(-np.bincount(self.tokens), kind="stable"))
        return [word for word in ranked if word not in (START, END, unknown)][:limit]

    def in_vocabulary(self, words: Iterable[str], unknown: str) -> "NumberedText":
        """Number the text by these words, in sorted order. `unknown` joins them if it must stand for others."""
        chosen = {START, END, *words}
        if not chosen.issuperset(self.vocabulary):
            chosen.add(unknown)
        vocabulary = sorted(chosen)
        ids = {word: i for i, word in enumerate(vocabulary)}
        renumbered = np.array([ids[word if word in ids else unknown] for word in self.vocabulary], np.int32)
        return NumberedText(vocabulary, renumbered[self.tokens])
