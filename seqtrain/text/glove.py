"""GloVe (Pennington, Socher and Manning, 2014), with AdaGrad.

    loss = sum over pairs of f(count) / 2 * (word . context + word's bias + context's bias - log count)^2
    f(count) = min(1, count / x_max)^0.75

A word's row is [vector, bias, 1] and a context's [vector, 1, bias], so the biases are part of one dot product.

With N workers, a batch is cut into N x N jobs by word and context, modulo N. Jobs that run at once share no row, so
any number of workers learn as one does. A rank sends the changes of the rows that it touched, and all ranks add them.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.kernels.draws import generator, uniform
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.vector import LANES, lane_sum, load, prefetch, splat, square_root, store
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team, even_parts
from seqtrain.text.cooccurrence import PAIR, cooccurrences
from seqtrain.text.corpus import Text, spooled
from seqtrain.util.arrays import Floats, Ints, aligned_empty, offsets_of
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Count, Natural, Positive, Settings

_EXAMPLE = np.dtype([("word", np.int32), ("context", np.int32), ("target", np.float32), ("weight", np.float32)])
_AHEAD = 8  # examples whose rows are on their way into the cache


class GloveSettings(Settings, frozen=True):
    dim: Annotated[int, Meta(ge=1, le=10_000)] = 50
    window: Annotated[int, Meta(ge=1, le=1000)] = 10
    min_count: Count = 5
    x_max: Positive = 10.0
    epochs: Count = 15
    learning_rate: Positive = 0.05
    megabytes: Count = 256  # for counting and shuffling
    seed: Natural = 0


class Glove:
    """Every rank must have the same number of threads."""

    def __init__(self, text: Text, settings: GloveSettings, team: Team, ranks: Ranks) -> None:
        self._settings = settings
        self._team = team
        self._ranks = ranks
        self._words = len(text.words)
        self._workers = team.size * ranks.count
        self._state = generator(settings.seed)
        self._sizes: list[Ints] = []
        self._examples = spooled(self._batches(text), _EXAMPLE)
        self._first = offsets_of(np.concatenate(self._sizes))  # of each job of each batch
        self.num_pairs = len(self._examples)

        dim = settings.dim
        width = -(-(settings.dim + 2) // LANES) * LANES
        self._table = aligned_empty(2 * self._words, 2, width)  # each row's values, and its sums of squared steps
        self._table[:, 0] = 0
        self._table[:, 1] = 1
        self._table[:, 0, :dim] = (
            np.random.default_rng(settings.seed).random((2 * self._words, dim), np.float32) - 0.5
        ) / dim
        self._table[: self._words, 0, dim + 1] = self._table[self._words :, 0, dim] = 1
        self._rates = np.zeros((2, width), np.float32)
        self._rates[:, :dim] = settings.learning_rate
        self._rates[0, dim] = self._rates[1, dim + 1] = 1.0  # biases have far to go, and AdaGrad soon slows them

    def _batches(self, text: Text) -> Iterator[np.ndarray]:
        """Yield batches. Each takes an equal share of every shuffled slice, and is shuffled again."""
        budget = self._settings.megabytes << 20
        sizes = []

        def slices() -> Iterator[np.ndarray]:
            for pairs in cooccurrences(text, self._settings.window, budget):
                _shuffle(pairs, self._state)
                sizes.append(len(pairs))
                yield pairs

        counted = spooled(slices(), PAIR)
        if len(counted) == 0:
            raise InputError("no two words stand on one line")
        by_slice = np.split(counted, np.cumsum(sizes)[:-1])
        batches = -(-len(counted) * 4 * _EXAMPLE.itemsize // budget)
        parts = [[each[part] for part in even_parts(len(each), batches)] for each in by_slice]
        for batch in zip(*parts, strict=True):
            pairs = np.concatenate(batch)
            _shuffle(pairs, self._state)
            job = pairs["word"] % self._workers * self._workers + pairs["context"] % self._workers
            self._sizes.append(np.bincount(job, minlength=self._workers**2))
            examples = np.empty(len(pairs), _EXAMPLE)
            _as_examples(pairs, job, offsets_of(self._sizes[-1]), self._settings.x_max, examples)
            yield examples

    def epoch(self) -> float:
        """Train for one epoch, and return the mean loss."""
        workers = self._workers
        loss = np.zeros(1)
        own = range(workers)[even_parts(workers, self._ranks.count)[self._ranks.index]]
        for batch in range(len(self._sizes)):
            for turn in range(workers):
                numbers = [(batch * workers + worker) * workers + (worker + turn) % workers for worker in own]
                loss += self._run([self._examples[self._first[i] : self._first[i + 1]] for i in numbers])
        self._ranks.sum(loss)
        if not np.isfinite(loss[0]):
            raise InputError("training has diverged; lower --learning-rate")
        return float(loss[0]) / self.num_pairs

    def _run(self, jobs: list[np.ndarray]) -> float:
        def work() -> float:
            return sum(self._team.each(lambda job: _train(job, self._words, self._rates, self._table), jobs))

        if self._ranks.count == 1:
            return work()
        is_touched = np.zeros((2, self._words), bool)
        for job in jobs:
            is_touched[0, job["word"]] = is_touched[1, job["context"]] = True
        before = self._table[rows := np.flatnonzero(is_touched)]
        loss = work()
        changes = self._table[rows] - before
        self._table[rows] = before
        for their_rows, their_changes in zip(*map(self._ranks.gather_arrays, (rows, changes)), strict=True):
            self._table[their_rows] += their_changes
        return loss

    def vectors(self) -> Floats:
        """Add up each word's two vectors."""
        return self._table[:, 0, : self._settings.dim].reshape(2, self._words, -1).sum(axis=0)


@kernel
def _shuffle(pairs: np.ndarray, state: Ints) -> None:
    for i in range(len(pairs) - 1, 0, -1):
        a = pairs[i]
        b = pairs[int(uniform(state) * (i + 1))]
        a["word"], b["word"] = b["word"], a["word"]
        a["context"], b["context"] = b["context"], a["context"]
        a["count"], b["count"] = b["count"], a["count"]


@kernel
def _as_examples(pairs: np.ndarray, job: Ints, filled: Ints, x_max: float, examples: np.ndarray) -> None:
    for i, pair in enumerate(pairs):
        example = examples[filled[job[i]]]
        example["word"] = pair["word"]
        example["context"] = pair["context"]
        example["target"] = np.log(pair["count"])
        example["weight"] = min(1.0, pair["count"] / x_max) ** 0.75
        filled[job[i]] += 1


@kernel
def _train(examples: np.ndarray, words: int, rates: Floats, table: Floats) -> float:
    width = table.shape[2]
    loss = 0.0
    for n, example in enumerate(examples):
        later = examples[min(n + _AHEAD, len(examples) - 1)]
        for i in range(0, 2 * width, LANES):
            prefetch(table, 2 * width * later["word"] + i)
            prefetch(table, 2 * width * (words + later["context"]) + i)
        word = 2 * width * example["word"]
        context = 2 * width * (words + example["context"])
        products = splat(0.0)
        for i in range(0, width, LANES):
            products += load(table, word + i) * load(table, context + i)
        error = lane_sum(products) - example["target"]
        slope = example["weight"] * error
        loss += slope * error / 2
        for i in range(0, width, LANES):
            u = load(table, word + i)
            v = load(table, context + i)
            for own, value, step in (
                (word + i, u, v * load(rates, i) * slope),
                (context + i, v, u * load(rates, width + i) * slope),
            ):
                squares = load(table, own + width)
                store(table, own, value - step / square_root(squares))
                store(table, own + width, squares + step * step)
    return loss
