"""A trained topic model, and its file. docs/formats.md describes that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.text.corpus import find_word, numbered
from seqtrain.text.shards import Shard
from seqtrain.util.array_file import ArrayFile
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Settings

FORMAT_VERSION = 1

Topics = Annotated[int, Meta(ge=1, le=1 << 20)]
Prior = Annotated[float, Meta(ge=1e-9, le=1e6)]

_FILE = ArrayFile("topics", FORMAT_VERSION, hint="; `seqtrain topics train` makes one")
TOPIC_MODEL = _FILE.trained_kind


class _Header(Settings, frozen=True):
    format_version: int
    topics: Topics
    alpha: Prior
    beta: Prior
    words: Annotated[list[str], Meta(min_length=1)]


@dataclass(frozen=True)
class TopicModel:
    topics: int
    alpha: float
    beta: float
    words: list[str]
    counts: Shard  # of all words

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return numbered(self.words)

    @cached_property
    def _word_of_entry(self) -> Ints:
        return np.repeat(np.arange(len(self.words)), np.diff(self.counts.first))

    @cached_property
    def totals(self) -> Ints:
        """The tokens of each topic."""
        return np.bincount(self.counts.topic, self.counts.tokens, self.topics).astype(np.int64)

    @cached_property
    def frequency(self) -> Ints:
        """The tokens of each word."""
        return np.bincount(self._word_of_entry, self.counts.tokens, len(self.words)).astype(np.int64)

    def find(self, word: str) -> int | None:
        return find_word(self._numbers, word)

    def probabilities(self, mixture: Floats, words: Ints) -> Floats:
        """Compute the probabilities of these words, in a document with this mixture of topics."""
        share = mixture / (self.totals + len(self.words) * self.beta)
        own = self.counts.of_words(words)
        word_of_entry = np.repeat(np.arange(len(words)), np.diff(own.first))
        return np.bincount(word_of_entry, own.tokens * share[own.topic], len(words)) + self.beta * share.sum()

    def top_words(self, count: int) -> Iterator[list[str]]:
        """Yield the words for each topic, commonest first."""
        order = np.lexsort((-self.counts.tokens, self.counts.topic))
        for entries in np.split(order, np.cumsum(np.bincount(self.counts.topic, minlength=self.topics))[:-1]):
            yield [self.words[i] for i in self._word_of_entry[entries[:count]]]

    def save(self, path: Path) -> None:
        arrays = {"first": self.counts.first, "topic": self.counts.topic, "tokens": self.counts.tokens}
        _FILE.write(path, TOPIC_MODEL, _Header(FORMAT_VERSION, self.topics, self.alpha, self.beta, self.words), arrays)

    @classmethod
    def load(cls, path: Path) -> "TopicModel":
        with _FILE.read(path) as contents:
            header = contents.header(_Header)
            first = contents.array("first", np.int64, len(header.words) + 1).copy()
            topic, tokens = (contents.array(name, np.int32, int(first[-1])).copy() for name in ("topic", "tokens"))
            sizes = np.diff(first)
            is_sound = first[0] == 0 and 0 <= sizes.min() <= sizes.max() <= header.topics and len(topic)
            if not (is_sound and 0 <= topic.min() <= topic.max() < header.topics and tokens.min() > 0):
                raise InputError("damaged: its counts do not fit its words and topics")
        return cls(header.topics, header.alpha, header.beta, header.words, Shard(0, first, topic, tokens))
