"""What hotwords and a language model add to a sequence of labels, inside a kernel.

A label is the letters that it writes, in one case, with any space or punctuation as a word's edge. So neither the cut
into pieces nor a model's style matters. The whole gain of a sequence is:

- for each place where a listed phrase stands between two edges, that phrase's bonus;
- for each word, its weighted log-probability. One that the model lacks pays for being unknown, and for each letter.

A search must feel both before a word has ended. So each node of the two trees has a promise, which is given on the way
in and taken back on the way out.
"""

from typing import NamedTuple, TypeAlias

from seqtrain.kernels.jit import inline
from seqtrain.kernels.ngrams import EMPTY, Ngrams, as_history, longest_match
from seqtrain.util.arrays import Floats, Ints

EDGE = 0  # as a letter
ROOT = 0
NOWHERE = -1

# The node of the phrases, the node of the vocabulary, the model's history, and the letters of this word so far.
State: TypeAlias = tuple[int, int, int, int]


class Tree(NamedTuple):
    """Node n's children are `[first[n], first[n + 1])`, sorted by their letters."""

    first: Ints
    letter: Ints


class Phrases(NamedTuple):
    """The automaton of Aho and Corasick (1975)."""

    tree: Tree
    shorter: Ints  # the node of the longest ending of this one's letters
    bonus: Floats  # of the phrases that end here
    promise: Floats


class Words(NamedTuple):
    tree: Tree
    word: Ints  # by node: that of the model, or NOWHERE
    promise: Floats  # the best log10 unigram from here on
    ngrams: Ngrams
    end: int
    weight: float  # of a log10; with 0 there is no model
    word_gain: float
    unknown: float  # log10, and the next for each letter
    unknown_letter: float


class Guide(NamedTuple):
    first: Ints  # by label
    letters: Ints
    phrases: Phrases
    words: Words


@inline
def child(tree: Tree, node: int, letter: int) -> int:
    low = tree.first[node]
    high = end = tree.first[node + 1]
    while low < high:
        middle = (low + high) // 2
        if tree.letter[middle] < letter:
            low = middle + 1
        else:
            high = middle
    return low if low < end and tree.letter[low] == letter else NOWHERE


@inline
def next_node(tree: Tree, shorter: Ints, node: int, letter: int) -> int:
    found = child(tree, node, letter)
    while found == NOWHERE and node != ROOT:
        node = shorter[node]
        found = child(tree, node, letter)
    return max(found, ROOT)


@inline
def _word_promise(words: Words, node: int, length: int) -> float:
    as_unknown = words.unknown + length * words.unknown_letter
    return 0.0 if length == 0 else as_unknown if node == NOWHERE else max(words.promise[node], as_unknown)


@inline
def after_letter(phrases: Phrases, words: Words, state: State, letter: int) -> tuple[State, float]:
    place, node, history, length = state
    if length == 0 and (letter == EDGE or letter == 39):  # an apostrophe starts no word
        return state, 0.0
    reached = next_node(phrases.tree, phrases.shorter, place, letter)
    gain = phrases.bonus[reached] + phrases.promise[reached] - phrases.promise[place]
    if words.weight == 0:
        return (reached, node, history, 0 if letter == EDGE else 1), gain
    promised = _word_promise(words, node, length)
    if letter != EDGE:
        node = NOWHERE if node == NOWHERE else child(words.tree, node, letter)
        gain += words.weight * (_word_promise(words, node, length + 1) - promised)
        return (reached, node, history, length + 1), gain
    if node == NOWHERE or words.word[node] == NOWHERE:
        score = words.unknown + length * words.unknown_letter
        history = EMPTY
    else:
        ngram, score = longest_match(words.ngrams, history, words.word[node])
        history = as_history(words.ngrams, ngram)
    return (reached, ROOT, history, 0), gain + words.weight * (score - promised) + words.word_gain


@inline
def after_label(guide: Guide, state: State, label: int) -> tuple[State, float]:
    total = 0.0
    for place in range(guide.first[label], guide.first[label + 1]):
        state, gain = after_letter(guide.phrases, guide.words, state, guide.letters[place])
        total += gain
    return state, total


@inline
def final_gain(guide: Guide, state: State) -> float:
    """End the last word and the sentence, and take back what is still promised."""
    (place, _, history, _), gain = after_letter(guide.phrases, guide.words, state, EDGE)
    words = guide.words
    ending = words.weight * longest_match(words.ngrams, history, words.end)[1] if words.weight else 0.0
    return gain - guide.phrases.promise[place] + ending
