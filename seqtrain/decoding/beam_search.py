"""Viterbi beam search over a decoding graph, by token passing."""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.arrays import Floats, Ints, offsets_of
from seqtrain.errors import InputError, Skip
from seqtrain.fsa.graph import Graph
from seqtrain.kernels.jit import inline, kernel
from seqtrain.settings import Count, Positive, Settings

_MIN_ACTIVE = 20  # tokens that survive whatever the beam, as in Kaldi
_NO_WORDS, _NO_PATH, _ENDLESS = -1, -2, -3


class SearchSettings(Settings, frozen=True):
    acoustic_scale: Positive = 1.0
    beam: Positive = 16.0
    max_active: Count = 7000
    insertion_penalty: float = 0.0


class BestPath(NamedTuple):
    words: list[int]
    score: float
    is_final: bool  # if not, no token reached a final state and this is the best of the others


class _Arcs(NamedTuple):
    first: Ints
    target: Ints
    column: Ints
    word: Ints
    score: Floats


class _Tokens(NamedTuple):
    """At most one token in each state. `score` is -inf where there is none."""

    score: Floats
    history: Ints  # index of its last word
    active: Ints  # the states that have one
    size: Ints  # how many those are, in an array so that helpers can change it


class BeamSearch:
    def __init__(self, graph: Graph, column_of_label: Ints, settings: SearchSettings) -> None:
        if not math.isfinite(settings.insertion_penalty):
            raise InputError("the insertion penalty must be a finite number")
        self._graph, self._settings = graph, settings
        score, column = graph.score - settings.insertion_penalty * (graph.word != 0), column_of_label[graph.label]

        def arcs(chosen: Ints) -> _Arcs:
            first = offsets_of(np.bincount(graph.source[chosen], minlength=graph.num_states))
            return _Arcs(
                first, graph.target[chosen], column[chosen].astype(np.int32), graph.word[chosen], score[chosen]
            )

        self._emitting, self._epsilon = arcs(np.flatnonzero(graph.label)), arcs(np.flatnonzero(graph.label == 0))
        self._num_columns = int(self._emitting.column.max(initial=0)) + 1

    def best_path(self, scores: Floats) -> BestPath | Skip:
        if scores.shape[1] < self._num_columns:
            raise InputError(f"the graph needs {self._num_columns} columns of scores, but there are {scores.shape[1]}")
        graph, settings = self._graph, self._settings
        scaled = np.ascontiguousarray(scores * settings.acoustic_scale, np.float32)
        last, score, is_final, history = _search(
            graph.start, self._emitting, self._epsilon, graph.final, scaled, settings.beam, settings.max_active
        )
        if last == _ENDLESS:
            raise InputError("the graph has an epsilon cycle of negative cost")
        if last == _NO_PATH:
            return Skip("no path", f"the graph has none of {len(scores)} frames")
        words = []
        while last != _NO_WORDS:
            last, word = history[last].tolist()
            words.append(word)
        return BestPath(words[::-1], score, is_final)


_History = list[tuple[int, int]]  # the index of the word before, and a word


@inline
def _no_tokens(states: int) -> _Tokens:
    return _Tokens(
        np.full(states, -math.inf), np.empty(states, np.int64), np.empty(states, np.int64), np.zeros(1, np.int64)
    )


@inline
def _place(tokens: _Tokens, state: int, score: float, before: int, word: int, history: _History) -> None:
    if tokens.score[state] == -math.inf:
        tokens.active[tokens.size[0]] = state
        tokens.size[0] += 1
    tokens.score[state], tokens.history[state] = score, len(history) if word else before
    if word:
        history.append((before, word + 0))


@inline
def _count_from(tokens: _Tokens, cutoff: float) -> int:
    kept = 0
    for s in tokens.active[: tokens.size[0]]:
        kept += tokens.score[s] >= cutoff
    return kept


@kernel
def _cutoff(tokens: _Tokens, beam: float, max_active: int) -> float:
    """The lowest score that survives: by the beam, unless that keeps too many tokens or too few."""
    high, low = -math.inf, math.inf
    for s in tokens.active[: tokens.size[0]]:
        high, low = max(high, tokens.score[s]), min(low, tokens.score[s])
    in_beam = _count_from(tokens, high - beam)
    wanted = min(max(in_beam, _MIN_ACTIVE), max_active, tokens.size[0])
    if wanted == in_beam:
        return high - beam
    for _ in range(30):
        middle = (low + high) / 2
        kept = _count_from(tokens, middle)
        if kept == wanted:
            return middle
        low, high = (middle, high) if kept > wanted else (low, middle)
    return low


@kernel
def _follow_epsilons(arcs: _Arcs, tokens: _Tokens, history: _History) -> bool:
    """False if it would never end."""
    queue = [(s, 0) for s in tokens.active[: tokens.size[0]] if arcs.first[s] < arcs.first[s + 1]]
    for s, hops in queue:  # grows as it is read
        if hops > len(tokens.score):
            return False
        for a in range(arcs.first[s], arcs.first[s + 1]):
            score, target = tokens.score[s] + arcs.score[a], np.int64(arcs.target[a])
            if score > tokens.score[target] + 1e-9:
                _place(tokens, int(target), score, tokens.history[s], arcs.word[a], history)
                queue.append((target, hops + 1))
    return True


@kernel
def _search(
    start: int, emitting: _Arcs, epsilon: _Arcs, final: Floats, x: Floats, beam: float, max_active: int
) -> tuple[int, float, bool, Ints]:
    history: _History = [(_NO_WORDS, 0)]
    tokens, onward = _no_tokens(len(final)), _no_tokens(len(final))
    _place(tokens, start, 0.0, _NO_WORDS, 0, history)
    ends = _follow_epsilons(epsilon, tokens, history)
    for t in range(len(x)):
        cutoff = _cutoff(tokens, beam, max_active)
        for s in tokens.active[: tokens.size[0]]:
            if ends and tokens.score[s] >= cutoff:
                for a in range(emitting.first[s], emitting.first[s + 1]):
                    score = tokens.score[s] + emitting.score[a] + x[t, emitting.column[a]]
                    if score > onward.score[emitting.target[a]]:
                        _place(onward, emitting.target[a], score, tokens.history[s], emitting.word[a], history)
            tokens.score[s] = -math.inf
        tokens.size[0] = 0
        tokens, onward = onward, tokens
        ends = ends and _follow_epsilons(epsilon, tokens, history)

    last, best, is_final = _NO_PATH if ends else _ENDLESS, -math.inf, False
    for s in tokens.active[: tokens.size[0] * ends]:
        can_end = final[s] > -math.inf
        score = tokens.score[s] + (final[s] if can_end else 0.0)
        if (can_end, score) > (is_final, best):
            last, best, is_final = tokens.history[s], score, can_end
    return last, best, is_final, np.array(history)
