"""Viterbi beam search over a graph: the best path, and the lattice around it."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.decoding.token_passing import Arcs, Pruning, Trellis, links_within, search, trace_back
from seqtrain.fsa.determinise import determinise
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.settings import Count, Positive, Settings

MAX_TOKENS = 100_000_000  # in one utterance, at 20 bytes each

Penalty = Annotated[float, Meta(ge=-1e6, le=1e6)]


class SearchSettings(Settings, frozen=True):
    acoustic_scale: Positive = 1.0
    beam: Positive = 16.0
    max_active: Count = 7000
    insertion_penalty: Penalty = 0.0
    lattice_beam: Positive = 8.0


@dataclass(frozen=True)
class Hypothesis:
    arcs: Ints  # of the graph, in order
    words: list[int]
    score: float
    is_final: bool  # if not, no token reached a final state and this is the best of the others
    lattice: Lattice | None


class BeamSearch:
    """Several threads may search at once."""

    def __init__(self, graph: Graph, column_of_label: Ints, settings: SearchSettings) -> None:
        self._graph = graph
        self._settings = settings
        self._score = graph.score - settings.insertion_penalty * (graph.word != 0)
        self._column = column_of_label[graph.label].astype(np.int32)
        self._emitting = self._arcs(graph.label != 0)
        self._epsilon = self._arcs(graph.label == 0)
        self._num_columns = int(self._emitting.column.max(initial=0)) + 1
        _refuse_cycles(graph.source[graph.label == 0], self._epsilon.target, graph.num_states)

    def _arcs(self, chosen: np.ndarray) -> Arcs:
        graph = self._graph
        number = np.flatnonzero(chosen).astype(np.int32)
        first = offsets_of(np.bincount(graph.source[number], minlength=graph.num_states))
        return Arcs(first, graph.target[number], self._column[number], self._score[number], number)

    def decode(self, scores: Floats, *, lattice: bool = False) -> Hypothesis | Skip:
        if scores.shape[1] < self._num_columns:
            raise InputError(f"the graph needs {self._num_columns} columns of scores, but there are {scores.shape[1]}")
        graph = self._graph
        settings = self._settings
        x = np.ascontiguousarray(scores * settings.acoustic_scale, np.float32)
        min_active = 200 if lattice else 20  # as in Kaldi's two decoders
        pruning = Pruning(settings.beam, min_active, settings.max_active, MAX_TOKENS)
        trellis = search(graph.start, self._emitting, self._epsilon, x, pruning)
        if trellis.first[-1] < 0:
            return Skip("too long to search", f"it needs over {MAX_TOKENS:,} tokens; cut it into segments")
        last = slice(*trellis.first[-2:])
        if last.start == last.stop:
            return Skip("no path", f"the graph has none of {len(scores)} frames")
        ending = graph.final[trellis.state[last]]
        is_final = bool(ending.max() > -math.inf)
        ending = ending if is_final else np.zeros_like(ending)
        totals = trellis.score[last] + ending
        arcs = trace_back(trellis, last.start + int(totals.argmax()))[::-1]
        best = float(totals.max())
        words = graph.word[arcs]
        around = self._lattice(trellis, scores, x, ending, best) if lattice else None
        return (
            around if isinstance(around, Skip) else Hypothesis(arcs, words[words != 0].tolist(), best, is_final, around)
        )

    def _lattice(self, trellis: Trellis, scores: Floats, x: Floats, ending: Floats, best: float) -> Lattice | Skip:
        """Build the lattice around the best path.

        Acoustic scores are stored unscaled, as in Kaldi. Graph scores include the insertion penalty.
        """
        graph = self._graph
        settings = self._settings
        end = int(trellis.first[-1])
        links = links_within(trellis, self._emitting, self._epsilon, x, ending, best - settings.lattice_beam - 1e-6)
        source, target, arc, frame = links.T
        emits = graph.label[arc] != 0
        finals = np.zeros(len(ending), np.int32)
        both = np.zeros((len(arc) + len(ending), 2))
        both[:, 0] = np.r_[self._score[arc], ending]
        both[np.flatnonzero(emits), 1] = scores[frame[emits], self._column[arc[emits]]]
        start = int(np.flatnonzero(trellis.before[: trellis.first[1]] < 0)[0])
        source = np.r_[source, np.arange(end - len(ending), end)]
        target = np.r_[target, finals + end]
        word = np.r_[graph.word[arc], finals]
        first_label = offsets_of(np.r_[emits, finals])
        source = source.astype(np.int32)
        target = target.astype(np.int32)
        raw = build_lattice(start, end, source, target, word, both, first_label, graph.label[arc[emits]])
        if isinstance(raw, Skip):
            return raw
        return determinise(raw, raw.graph_score + settings.acoustic_scale * raw.acoustic_score, settings.lattice_beam)


def _refuse_cycles(source: Ints, target: Ints, states: int) -> None:
    """Peel off the arcs that no other leads into, until none is left."""
    while len(source):
        entered = np.bincount(target, minlength=states)[source] > 0
        if entered.all():
            raise InputError("the graph has an epsilon cycle")
        source = source[entered]
        target = target[entered]
