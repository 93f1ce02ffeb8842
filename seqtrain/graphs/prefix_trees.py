"""A grammar spelled in phones. It is what determinising and minimising the lexicon composed with it would give.

1. The words that leave a state of the grammar form a tree of their pronunciations. Each arc carries the share of the
   probability that lies beyond it, so the search feels the LM early.
2. Where one pronunciation is left, the word is written. Its remaining phones are shared with all others that end
   in the same way, and in the same state of the grammar.
3. A pronunciation that two words share, or that starts another, writes its word on an epsilon arc.

Of G states in the grammar, state g is the root of its tree, and G + g comes after a word, where a pause may follow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_set import SPACE
from seqtrain.kernels.arc_table import ArcColumns, ArcTable, add_arc, columns_of, new_table
from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.kernels.numbering import new_numbering, number_of
from seqtrain.util.arrays import Floats, Ints, offsets_of, ranges


class _Spellings(NamedTuple):
    """Pronunciations in sorted order, end to end. Each is followed by a 0."""

    first: Ints
    word: Ints
    phone: Ints
    ending: Ints  # beside each phone: a number for the rest of its pronunciation from there


class _Branches(NamedTuple):
    """The word arcs of the grammar, once for each pronunciation. They are sorted by source, and then by that."""

    first: Ints  # by state
    spelling: Ints
    target: Ints
    score: Floats


def spelled(grammar: Graph, lang: Lang) -> Graph:
    """Build a transducer from phones to words."""
    spellings = _spellings(lang, np.unique(grammar.word[grammar.word != 0]))
    columns, states = _grow_trees(_branches(grammar, spellings), spellings)
    backs_off = grammar.word == 0
    whole = grammar.source, grammar.target, grammar.label, grammar.word, grammar.score
    backoffs = tuple(column[backs_off] for column in whole)
    return _with_pauses(_together(columns, backoffs), states, grammar, lang)


def _together(*parts: Sequence[ArrayLike]) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _spellings(lang: Lang, words: Ints) -> _Spellings:
    variants = list(lang.lexicon.values())
    ids = lang.phone_ids
    entries = sorted({(*map(ids.__getitem__, each), 0, word) for word in words.tolist() for each in variants[word - 1]})
    first = offsets_of(np.array([len(entry) - 1 for entry in entries]))
    phone = np.fromiter((phone for entry in entries for phone in entry[:-1]), np.int32)
    return _Spellings(first, np.array([entry[-1] for entry in entries]), phone, _number_endings(phone))


@kernel
def _number_endings(phone: Ints) -> Ints:
    ending = np.zeros(len(phone), np.int64)
    endings = new_numbering()
    for place in range(len(phone) - 1, -1, -1):
        if phone[place]:
            ending[place] = 1 + number_of(endings, ending[place + 1] << 32 | phone[place])
    return ending


def _branches(grammar: Graph, spellings: _Spellings) -> _Branches:
    variants = np.bincount(spellings.word)
    by_word = np.argsort(spellings.word, kind="stable")
    spelling = by_word[ranges(offsets_of(variants)[grammar.word], variants[grammar.word])]
    arc = np.repeat(np.arange(grammar.num_arcs), variants[grammar.word])
    order = np.lexsort((spelling, grammar.source[arc]))
    arc = arc[order]
    first = offsets_of(np.bincount(grammar.source[arc], minlength=grammar.num_states))
    return _Branches(first, spelling[order], grammar.target[arc], grammar.score[arc])


def _with_pauses(arcs: list[np.ndarray], states: int, grammar: Graph, lang: Lang) -> Graph:
    """Give the states after words their arcs: a pause, or else those of the root."""
    roots = np.arange(grammar.num_states)
    after_words = roots + grammar.num_states
    final = np.full(states + 1, -math.inf)
    none = np.zeros_like(roots)
    parts: list[Sequence[ArrayLike]] = [arcs, ([states], [after_words[grammar.start]], [0], [0], [0.0])]
    if lang.silence == SPACE:  # at least one between two words, and any number at the ends
        pause = 1.0
        final[after_words] = _best_endings(grammar)
        parts.append(([states], [grammar.start], [0], [0], [0.0]))
        parts.append((after_words, after_words, none + lang.phone_ids[SPACE], none, none))
    else:
        pause = lang.silence_probability if lang.silence else 0.0
        final[roots] = grammar.final
        final[after_words] = grammar.final + math.log(1 - pause)

    if pause > 0:
        parts.append((after_words, roots, none + lang.phone_ids[str(lang.silence)], none, none + math.log(pause)))
    if pause < 1:
        leaves_root = arcs[0] < grammar.num_states
        source, target, label, word, score = (column[leaves_root] for column in arcs)
        parts.append((source + grammar.num_states, target, label, word, score + math.log(1 - pause)))
    source, target, label, word, score = _together(*parts)
    return Graph.of(states, source, target, label, word, score, final)


def _best_endings(grammar: Graph) -> Floats:
    """Compute the best score with which a sentence can end at each state, by backing off or not."""
    backs_off = grammar.word == 0
    source, target, score = (each[backs_off] for each in (grammar.source, grammar.target, grammar.score))
    final = grammar.final.copy()
    while (is_better := score + final[target] > final[source]).any():
        final[source[is_better]] = (score + final[target])[is_better]
    return final


class _Growing(NamedTuple):
    arcs: ArcTable
    tails: dict[int, int]  # the state before an ending, by that and the grammar's state after it
    states: Ints  # how many there are, in an array so that helpers can change it


@inline
def _new_state(new: _Growing) -> int:
    new.states[0] += 1
    return new.states[0] - 1


@inline
def _phone_at(branches: _Branches, spellings: _Spellings, branch: int, depth: int) -> int:
    return spellings.phone[spellings.first[branches.spelling[branch]] + depth]


@inline
def _log_sum(scores: Floats) -> float:
    best = -math.inf
    for score in scores:
        best = max(best, score)
    total = 0.0
    for score in scores:
        total += math.exp(score - best)
    return best + math.log(total)


@helper
def _tail(new: _Growing, spellings: _Spellings, place: int, after_word: int) -> int:
    """Find or make the state from which the phones from `place` on lead to `after_word`."""
    last = place
    while spellings.phone[last]:
        last += 1
    state = after_word
    for i in range(last - 1, place - 1, -1):
        key = spellings.ending[i] << 32 | after_word
        if key not in new.tails:
            new.tails[key] = _new_state(new)
            add_arc(new.arcs, new.tails[key], state, spellings.phone[i], 0, 0.0)
        state = new.tails[key]
    return state


@kernel
def _grow_trees(branches: _Branches, spellings: _Spellings) -> tuple[ArcColumns, int]:
    roots = len(branches.first) - 1
    new = _Growing(new_table(), {-1: -1}, np.full(1, 2 * roots))
    for root in range(roots):
        # A node is its state, its depth, its range of branches, and the score on the way to it.
        nodes = [(root, 0, branches.first[root], branches.first[root + 1], 0.0)]
        while nodes:
            state, depth, first, last, paid = nodes.pop()
            while first < last:
                phone = _phone_at(branches, spellings, first, depth)
                stop = first + 1
                while phone and stop < last and _phone_at(branches, spellings, stop, depth) == phone:
                    stop += 1
                if stop > first + 1:
                    total = _log_sum(branches.score[first:stop])
                    child = _new_state(new)
                    add_arc(new.arcs, state, child, phone, 0, total - paid)
                    nodes.append((child, depth + 1, first, stop, total))
                else:
                    spelling = branches.spelling[first]
                    rest = spellings.first[spelling] + depth + (phone != 0)
                    target = _tail(new, spellings, rest, roots + branches.target[first])
                    add_arc(new.arcs, state, target, phone, spellings.word[spelling], branches.score[first] - paid)
                first = stop
    return columns_of(new.arcs), new.states[0]
