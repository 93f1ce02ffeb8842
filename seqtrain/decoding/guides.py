"""Building a guide from a model's labels, phrases and a language model. `kernels/guide.py` says what it adds."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from seqtrain.decoding.letter_trees import as_numbers, keys_of, letters_of, tree_of
from seqtrain.kaldi.transcripts import END, START
from seqtrain.kernels.guide import (
    EDGE,
    NOWHERE,
    ROOT,
    Guide,
    Phrases,
    State,
    Tree,
    Words,
    after_label,
    final_gain,
    next_node,
)
from seqtrain.kernels.jit import kernel
from seqtrain.lm.ngram import NgramModel, Order
from seqtrain.lm.vocabulary import is_special
from seqtrain.util.arrays import Floats, Ints

SHORT_WORD = 2.0  # letters

# In log10, for a word that the model lacks.
UNKNOWN = -2.0
UNKNOWN_LETTER = -1.0


def phrases_of(bonuses: Mapping[str, float]) -> Phrases:
    """Take each phrase's keys with spaces between them, and its bonus for a letter.

    The first few letters earn less. A short word fits by chance in too many places.
    """
    tree, parent, ends = tree_of([f" {phrase} " for phrase in bonuses])
    return Phrases(tree, *_link(tree, parent, ends, np.array(list(bonuses.values()), float), SHORT_WORD))


@kernel
def _link(tree: Tree, parent: Ints, ends: Ints, rates: Floats, short_word: float) -> tuple[Ints, Floats, Floats]:
    nodes = len(parent)
    shorter = np.zeros(nodes, np.int64)
    length = np.zeros(nodes)
    for node in range(1, nodes):
        length[node] = length[parent[node]] + (tree.letter[node] != EDGE)
        if parent[node] != ROOT:
            shorter[node] = next_node(tree, shorter, shorter[parent[node]], tree.letter[node])
    length = np.maximum(length - short_word, length / 3)

    bonus = np.zeros(nodes)
    rate_from = np.zeros(nodes)  # the best of the phrases that end here or further on
    for phrase, node in enumerate(ends):
        bonus[node] = rates[phrase] * length[node]
        rate_from[node] = rates[phrase]
    promise = np.zeros(nodes)
    for node in range(nodes - 1, 0, -1):
        rate_from[parent[node]] = max(rate_from[parent[node]], rate_from[node])
        promise[parent[node]] = max(promise[parent[node]], rate_from[node] * length[parent[node]])
    for node in range(1, nodes):
        bonus[node] += bonus[shorter[node]]
        promise[node] = max(promise[node], promise[shorter[node]])
    return shorter, bonus, promise


class WordModel:
    """An n-gram model whose words are found by their letters. Of several that fold alike, the likeliest stands."""

    def __init__(self, model: NgramModel) -> None:
        unigrams = model.ngrams.probability[model.span(1)]
        ids = {}
        for word in np.argsort(unigrams, kind="stable").tolist():
            spelling = model.vocabulary[word]
            if not is_special(spelling) and len(keys := keys_of(spelling)) == 1:
                ids[keys[0]] = word
        self.keys = ids.keys()
        self.start = model.start
        tree, parent, ends = tree_of(list(ids))
        words = np.full(len(parent), NOWHERE)
        words[ends] = list(ids.values())
        best = _best_below(parent, np.where(words == NOWHERE, -np.inf, unigrams[words].astype(float)))
        self._words = Words(tree, words, best, model.ngrams, model.word_ids[END], 0.0, 0.0, UNKNOWN, UNKNOWN_LETTER)

    def weighted(self, weight: float, word_gain: float) -> Words:
        return self._words._replace(weight=weight * math.log(10), word_gain=float(word_gain))


@kernel
def _best_below(parent: Ints, own: Floats) -> Floats:
    for node in range(len(parent) - 1, 0, -1):
        own[parent[node]] = max(own[parent[node]], own[node])
    return own


@cache
def no_words() -> Words:
    marks = Order(np.arange(2), np.zeros(2, np.float32), np.zeros(2, np.float32))
    return WordModel(NgramModel.of([END, START], [marks])).weighted(0.0, 0.0)


class LabelGuide:
    """A guide with the state that it starts in, for the searches that go label by label."""

    reach = 10.0  # how far below the best a label's own score may be, and still be worth asking about

    def __init__(
        self, texts: Sequence[str], phrases: Phrases | None = None, words: Words | None = None, history: int = 0
    ) -> None:
        """`texts` are what each label writes, from the blank on."""
        phrases = phrases or phrases_of({})
        self.tables = Guide(*as_numbers([letters_of(text) for text in texts]), phrases, words or no_words())
        self.start: State = int(len(phrases.bonus) > 1), ROOT, history, 0  # node 1 is that of the first edge

    def successors(self, state: State, labels: Ints) -> tuple[Floats, Sequence[State]]:
        gains, states = _successors(self.tables, state, labels)
        return gains, list(map(tuple, states.tolist()))

    def final_gain(self, state: State) -> float:
        return _final_gain(self.tables, state)


@kernel
def _successors(guide: Guide, state: State, labels: Ints) -> tuple[Floats, Ints]:
    gains = np.empty(len(labels))
    states = np.empty((len(labels), len(state)), np.int64)
    for place, label in enumerate(labels):
        states[place], gains[place] = after_label(guide, state, label)
    return gains, states


@kernel
def _final_gain(guide: Guide, state: State) -> float:
    return final_gain(guide, state)
