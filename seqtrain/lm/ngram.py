"""Back-off n-gram models: scoring, and a small estimator."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from seqtrain.kaldi.transcripts import END, START
from seqtrain.util.errors import InputError

Words = tuple[str, ...]

NEVER = -99.0  # ARPA's log10 of zero


@dataclass(frozen=True)
class NgramModel:
    """Probabilities and back-off weights are log10, as in ARPA files."""

    order: int
    probabilities: dict[Words, float]
    backoffs: dict[Words, float]

    def step(self, history: Words, word: str) -> tuple[float, Words]:
        """Return the natural log of p(word | history), -inf for an unknown word, and the history that follows."""
        penalty = 0.0
        while (*history, word) not in self.probabilities:
            if not history:
                return -math.inf, ()
            penalty += self.backoffs.get(history, 0.0)
            history = history[1:]
        ngram = (*history, word)
        return (penalty + self.probabilities[ngram]) * math.log(10), ngram[len(ngram) == self.order :]

    @property
    def words(self) -> list[str]:
        return [ngram[0] for ngram in self.probabilities if len(ngram) == 1 and ngram[0] not in (START, END)]

    @property
    def sizes(self) -> Counter[int]:
        """The number of n-grams of each order."""
        return Counter(map(len, self.probabilities))

    @property
    def start(self) -> Words:
        return (START,)[: self.order - 1]


def count_ngrams(sentences: Iterable[Sequence[str]], order: int) -> Counter[Words]:
    """Count each word and each sentence end, with the `order - 1` words before it, or as many as there are."""
    counts: Counter[Words] = Counter()
    for sentence in sentences:
        words = (START, *sentence, END)
        counts.update(words[max(0, end - order) : end] for end in range(2, len(words) + 1))
    return counts


def estimate(sentences: Iterable[Sequence[str]], order: int, vocabulary: Iterable[str] = ()) -> NgramModel:
    """Estimate interpolated Kneser-Ney, with one discount for each order.

    Unseen words of `vocabulary` share in the rest.
    """
    by_order: list[Counter[Words]] = [Counter() for _ in range(order + 1)]
    for ngram, count in count_ngrams(sentences, order).items():
        by_order[len(ngram)][ngram] = count
    for n in range(order, 1, -1):
        by_order[n - 1].update(ngram[1:] for ngram in by_order[n])  # how many different words come before
    if len(by_order[1]) < 2:
        raise InputError("it holds no words")
    by_order[1].update({(word,): 0 for word in vocabulary})

    linear: dict[Words, float] = {(): 1 / len(by_order[1])}
    left_over: dict[Words, float] = defaultdict(float)
    for counts in by_order[1:]:
        sizes = Counter(counts.values())
        totals = Counter[Words]()
        discount = min(sizes[1] / (sizes[1] + 2 * sizes[2]), 0.9) if sizes[1] else 0.5
        for ngram, count in counts.items():
            totals[ngram[:-1]] += count
        for ngram, count in counts.items():
            left_over[ngram[:-1]] += min(count, discount) / totals[ngram[:-1]]
        for ngram, count in counts.items():
            history = ngram[:-1]
            linear[ngram] = max(count - discount, 0) / totals[history] + left_over[history] * linear[ngram[1:]]
    probabilities = {(START,): NEVER} | {ngram: math.log10(p) for ngram, p in linear.items() if ngram}
    return NgramModel(order, probabilities, {history: math.log10(p) for history, p in left_over.items() if history})
