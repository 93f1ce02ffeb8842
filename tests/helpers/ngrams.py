"""Language models as plain dictionaries, to check the arrays against."""

import gzip
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np


def random_sentences(seed, words, count):
    """Text in which each word has followers of its own, so that longer n-grams matter."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(len(words) + 1, 0.3), len(words) + 1)
    sentences = []
    for _ in range(count):
        sentence = [len(words)]
        while len(sentence) < 9 and (word := rng.choice(len(words) + 1, p=chances[sentence[-1]])) < len(words):
            sentence.append(word)
        sentences += [[words[i] for i in sentence[1:]]] * (len(sentence) > 1)
    return sentences


def write_sentences(name, sentences):
    Path(name).write_text("".join(f"u{i} {' '.join(words)}\n" for i, words in enumerate(sentences)))


class PlainModel:
    def __init__(self, name):
        data = Path(name).read_bytes()
        rows = [line.split("\t") for line in (gzip.decompress(data) if data[0] == 31 else data).decode().splitlines()]
        self.probability = {tuple(row[1].split()): float(row[0]) for row in rows if len(row) > 1}
        self.backoff = {tuple(row[1].split()): float(row[2]) for row in rows if len(row) > 2}
        self.order = max(map(len, self.probability))
        self.words = [ngram[0] for ngram in self.probability if len(ngram) == 1 and ngram != ("<s>",)]

    def log10(self, history, word):
        history = tuple(history)[max(0, len(history) + 1 - self.order) :]
        if (*history, word) in self.probability:
            return self.probability[*history, word]
        return self.backoff.get(history, 0) + self.log10(history[1:], word)

    def sentence(self, words):
        marked = ["<s>", *words, "</s>"]
        return sum(self.log10(marked[:i], marked[i]) for i in range(1, len(marked)))

    def best_path(self, words, history=("<s>",)):
        """A graph may back off wherever it likes."""
        history = history[max(0, len(history) + 1 - self.order) :]
        ngram = (*history, words[0] if words else "</s>")
        ways = [self.backoff.get(history, 0) + self.best_path(words, history[1:])] if history else []
        if ngram in self.probability:
            ways.append(self.probability[ngram] + (self.best_path(words[1:], ngram) if words else 0))
        return max(ways)


def textbook_kneser_ney(sentences, order):
    """Chen and Goodman's interpolated, modified Kneser-Ney: the probability of each n-gram of the text."""
    seen = Counter()
    for sentence in sentences:
        marked = ("<s>", *sentence, "</s>")
        seen.update(marked[i : i + n] for n in range(1, order + 1) for i in range(len(marked) - n + 1))
    del seen["<s>",]
    words_before = Counter(ngram[1:] for ngram in seen)
    counts = {g: seen[g] if len(g) == order or g[0] == "<s>" else words_before[g] for g in seen}
    result = {(): 1 / sum(len(ngram) == 1 for ngram in seen)}
    for n in range(1, order + 1):
        own = {ngram: count for ngram, count in counts.items() if len(ngram) == n}
        often = Counter(own.values())
        y = often[1] / (often[1] + 2 * often[2])
        discount = {k: k - (k + 1) * y * often[k + 1] / often[k] for k in (1, 2, 3)}
        total = defaultdict(float)
        freed = defaultdict(float)
        for ngram, count in own.items():
            total[ngram[:-1]] += count
            freed[ngram[:-1]] += discount[min(count, 3)]
        for ngram, count in own.items():
            history = ngram[:-1]
            result[ngram] = (count - discount[min(count, 3)] + freed[history] * result[ngram[1:]]) / total[history]
    del result[()]
    return result
