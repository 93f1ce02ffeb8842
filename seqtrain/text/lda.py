"""Latent Dirichlet allocation by collapsed sampling: training, and the topics of new documents."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from seqtrain.kernels.draws import generator
from seqtrain.kernels.jit import kernel
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team
from seqtrain.text import gibbs, light
from seqtrain.text.corpus import END, Text, slices_within
from seqtrain.text.shards import Shard
from seqtrain.text.sweep import Documents, Priors
from seqtrain.text.topic_model import Prior, TopicModel, Topics
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Count, Natural, Settings

MAX_TOKENS = 2**31 - 1
_MOST_FOR_GIBBS = 4000  # topics; docs/text.md has the measurements


class SamplingSettings(Settings, frozen=True):
    sweeps: Count = 200
    sampler: Literal["auto", "gibbs", "light"] = "auto"
    megabytes: Count = 64  # for the tables of one slice of the vocabulary, in each thread
    seed: Natural = 0


class LdaSettings(SamplingSettings, frozen=True):
    topics: Topics = 100
    alpha: Prior | None = None  # by default 10 / topics
    beta: Prior = 0.01
    min_count: Count = 5
    drop_commonest: Natural = 0
    min_length: Count = 1  # of a document, once words have been left out


class _Sampler:
    """The topics of some documents' tokens. Each thread has a run of the documents."""

    def __init__(
        self, documents: Sequence[Ints], frequency: Ints, topics: int, settings: SamplingSettings, team: Team, rank: int
    ) -> None:
        is_exact = settings.sampler == "gibbs" or (settings.sampler == "auto" and topics <= _MOST_FOR_GIBBS)
        self._method = gibbs if is_exact else light
        self._team = team
        self.slices = list(slices_within(self._method.bytes_by_word(frequency, topics), settings.megabytes << 20))
        first = offsets_of(np.array([len(each) for each in documents], np.int64))
        word = np.concatenate([np.zeros(0, np.int32), *map(np.sort, documents)], dtype=np.int32)
        topic = np.random.default_rng([settings.seed, rank]).integers(topics, size=len(word), dtype=np.int32)
        self.documents = Documents(first, first[:-1].copy(), word, topic)
        edges = [*np.searchsorted(first, np.arange(team.size) * len(word) // team.size), len(documents)]
        self._workers = [
            (
                Documents(first[a : b + 1], self.documents.cursor[a:b], word, topic),
                generator(settings.seed, rank, number),
                np.empty((first[b] - first[a], 3), np.int32),
            )
            for number, (a, b) in enumerate(pairwise(edges))
        ]

    def rewind(self) -> None:
        self.documents.cursor[:] = self.documents.first[:-1]

    def sweep(self, shard: Shard, totals: Ints, priors: Priors) -> Ints:
        """Resample a shard, and return all threads' changes. Shards must come in order."""

        def work(worker: tuple[Documents, Ints, Ints]) -> Ints:
            documents, state, changes = worker
            return changes[: self._method.sweep(shard, documents, totals.copy(), priors, state, changes)]

        return np.concatenate(self._team.each(work, self._workers))


def split_documents(text: Text, min_length: int) -> list[Ints]:
    ends = np.flatnonzero(text.tokens == END).tolist()
    return [text.tokens[a + 1 : b] for a, b in pairwise(ends) if b - a - 1 >= min_length]


class Lda:
    """Each rank keeps the tokens of its share of the documents, and all keep the counts."""

    def __init__(
        self, words: Sequence[str], documents: Sequence[Ints], settings: LdaSettings, team: Team, ranks: Ranks
    ) -> None:
        self.num_tokens = sum(map(len, documents))
        self._ranks = ranks
        self._words = list(words)
        if not 0 < self.num_tokens <= MAX_TOKENS:
            raise InputError(
                f"{self.num_tokens:,} tokens are in documents of at least {settings.min_length}; "
                f"1 to {MAX_TOKENS:,} are possible"
            )
        own = ranks.share(documents)
        alpha = settings.alpha or 10 / settings.topics
        frequency = np.bincount(np.concatenate([np.zeros(0, np.int32), *own]), minlength=len(words))
        ranks.sum(frequency)
        self._priors = Priors(alpha, settings.beta, len(words) * settings.beta, 1)
        self._sampler = _Sampler(own, frequency, settings.topics, settings, team, ranks.index)
        self.documents = self._sampler.documents
        self._totals = np.zeros(settings.topics, np.int64)
        self._shards = [Shard.empty(*each) for each in self._sampler.slices]
        for number, (low, high) in enumerate(self._sampler.slices):
            inside = (low <= self.documents.word) & (self.documents.word < high)
            word = self.documents.word[inside]
            topic = self.documents.topic[inside]
            self._add_up(number, np.column_stack([word, np.full_like(word, -1), topic]))

    def _add_up(self, number: int, changes: Ints) -> None:
        self._shards[number] = self._shards[number].changed(
            np.concatenate(self._ranks.gather_arrays(changes)), self._totals
        )

    def sweep(self) -> None:
        self._sampler.rewind()
        for number, shard in enumerate(self._shards):
            self._add_up(number, self._sampler.sweep(shard, self._totals, self._priors))

    def log_likelihood(self) -> float:
        """Compute log p(words, topics), for each token."""
        alpha, beta, all_beta, _ = self._priors
        first = self.documents.first
        topics = len(self._totals)
        total = np.array(
            [_of_documents(first, self.documents.topic, topics, alpha) - _rising(np.diff(first), topics * alpha)]
        )
        self._ranks.sum(total)
        of_words = sum(_rising(shard.tokens, beta) for shard in self._shards) - _rising(self._totals, all_beta)
        return (float(total[0]) + of_words) / self.num_tokens

    def model(self) -> TopicModel:
        sizes, topic, tokens = (
            np.concatenate(each)
            for each in zip(*((np.diff(s.first), s.topic, s.tokens) for s in self._shards), strict=True)
        )
        counts = Shard(0, offsets_of(sizes), topic, tokens)
        return TopicModel(len(self._totals), self._priors.alpha, self._priors.beta, self._words, counts)


def infer(model: TopicModel, documents: Sequence[Ints], settings: SamplingSettings, team: Team) -> Iterator[Floats]:
    """Estimate each document's mixture of topics, as the mean over the second half of the sweeps."""
    priors = Priors(model.alpha, model.beta, len(model.words) * model.beta, 0)
    at_once = max(1, (1 << 24) // model.topics)
    for start in range(0, len(documents), at_once):
        batch = documents[start : start + at_once]
        used = settings.sweeps - settings.sweeps // 2
        # Only the words that occur get tables.
        present = np.unique(np.concatenate([np.zeros(1, np.int32), *batch]))
        counts = model.counts.of_words(present)
        sampler = _Sampler(
            [np.searchsorted(present, each) for each in batch],
            model.frequency[present],
            model.topics,
            settings,
            team,
            start,
        )
        shards = [counts.part(*each) for each in sampler.slices]
        lengths = np.diff(sampler.documents.first)
        row = np.repeat(np.arange(len(batch)) * model.topics, lengths)
        sums = np.zeros(len(batch) * model.topics, np.float32)
        for sweep in range(settings.sweeps):
            sampler.rewind()
            for shard in shards:
                sampler.sweep(shard, model.totals, priors)
            if sweep >= settings.sweeps - used:
                np.add.at(sums, row + sampler.documents.topic, np.float32(1))
        for length, own in zip(lengths, sums.reshape(len(batch), -1), strict=True):
            yield ((own / used + model.alpha) / (length + model.topics * model.alpha)).astype(np.float32)


@kernel
def _rising(counts: Ints, prior: float) -> float:
    """Compute the sum of log(Gamma(count + prior) / Gamma(prior))."""
    total = -len(counts) * math.lgamma(prior)
    for count in counts:
        total += math.lgamma(count + prior)
    return total


@kernel
def _of_documents(first: Ints, topic: Ints, topics: int, alpha: float) -> float:
    """Do as `_rising`, over each document's count of each topic."""
    total = 0.0
    seen = np.zeros(topics, np.int32)
    for d in range(len(first) - 1):
        for k in topic[first[d] : first[d + 1]]:
            total += math.log(seen[k] + alpha)
            seen[k] += 1
        for k in topic[first[d] : first[d + 1]]:
            seen[k] = 0
    return total
