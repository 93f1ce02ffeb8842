"""The times and the posteriors of the words that a graph search has chosen.

A graph writes a word anywhere between its start and the next one's, so the words are aligned again. The last ones
wait for more frames, since the search has stopped in the middle of the speech.
"""

import math

import numpy as np

from seqtrain.decoding.alignment import align
from seqtrain.fsa.lattice import Lattice
from seqtrain.fsa.lattice_sum import sum_paths
from seqtrain.graphs.compiler import training_graph
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.positions import without_position
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.protocol import TimedWord
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip

# In seconds.
_TOLERANCE = 0.1
_UNSETTLED = 2
_LONGEST_WORD = 30


class WordTimer:
    """It replaces its arrays and never changes them, so a shallow copy goes on by itself."""

    def __init__(self, graph: DecodingGraph, model: Model[ScorerWeights], acoustic_scale: float) -> None:
        self._lang = graph.lang
        self._spellings = ["", *graph.lang.lexicon] if graph.lang else []
        self._columns = graph.columns
        self._names = graph.names
        self._scale = acoustic_scale
        self._frame_seconds = model.frame_seconds
        self._has_phones = model.outputs.units is None or model.outputs.units.kind == "phone"
        self._scores = np.zeros((0, model.outputs.count), np.float32)
        self._frames = np.zeros(0, int)  # of those rows; sure blanks are left out
        self._rows = 0  # the first so many hold `_words`, and the others are still being searched
        self._words = np.zeros((0, 2), int)  # each with the frame at which it was written
        self._arcs = np.zeros((0, 3))  # each that writes a word: that word, its frame and its posterior

    @property
    def unsettled_scores(self) -> Floats:
        return self._scores[self._rows :]

    def add_scores(self, scores: Floats, frames: Ints) -> None:
        self._scores = np.concatenate([self._scores, scores])
        self._frames = np.concatenate([self._frames, frames])

    def settle(self, words: Ints, rows: Ints, lattice: Lattice, is_end: bool) -> list[TimedWord]:
        """Take the words of the next rows, with their raw lattice, and give those whose times are now sure."""
        frames = self._frames[self._rows : self._rows + lattice.num_frames]
        frames = np.r_[frames, frames[-1] + 1]
        written = np.flatnonzero(lattice.word)
        posterior = sum_paths(lattice, lattice.scores(self._scale)).posterior[written]
        arcs = lattice.word[written], frames[lattice.state_times()[lattice.source[written]]], posterior
        self._arcs = np.concatenate([self._arcs, np.column_stack(arcs)])
        self._words = np.concatenate([self._words, np.column_stack([words, frames[rows]])])
        self._rows += lattice.num_frames

        timed = self._with_posteriors(self._aligned(), frames[-1]) if len(self._words) else []
        margin = _UNSETTLED / self._frame_seconds
        horizon = math.inf if is_end else frames[-1] - margin
        oldest = horizon - _LONGEST_WORD / self._frame_seconds
        count = sum(word.end <= horizon or word.start < oldest for word in timed)
        following = timed[count].start if count < len(timed) else frames[-1]
        self._drop(count, max(timed[count - 1].end if count else 0, following - margin))
        return timed[:count]

    def _drop(self, words: int, before: float) -> None:
        rows = min(int(np.searchsorted(self._frames, before)), self._rows)
        self._scores = self._scores[rows:]
        self._frames = self._frames[rows:]
        self._rows -= rows
        self._words = self._words[words:]
        self._arcs = self._arcs[self._arcs[:, 1] >= before]

    def _aligned(self) -> list[TimedWord]:
        names = [self._names[word] for word in self._words[:, 0].tolist()]
        found = self._forced(self._lang, names) if self._lang else None
        if found is not None:
            return found
        # With no lexicon, a word lasts from its label to the next, and at least a frame.
        order = np.arange(len(names))
        limit = self._frames[self._rows - 1] + 1
        latest = max(self._frames[0], limit - len(names))
        starts = np.clip(np.maximum.accumulate(self._words[:, 1] - order), self._frames[0], latest) + order
        ends = np.r_[starts[1:], max(limit, starts[-1] + 1)]
        return [TimedWord(*each, 1.0) for each in zip(names, starts.tolist(), ends.tolist(), strict=True)]

    def _forced(self, lang: Lang, names: list[str]) -> list[TimedWord] | None:
        graph = training_graph(lang, [self._spellings[word] for word in self._words[:, 0]])
        found = align(graph, self._columns, lang.is_pause, self._scores[: self._rows], self._scale)
        if isinstance(found, Skip):
            return None
        frames = self._frames.tolist()
        words = []
        for name, (_, start, end) in zip(names, found.words, strict=True):
            phones = lang.phone_started[found.ids[start:end]]
            starts = [frames[start + row] for row in np.flatnonzero(phones)] if self._has_phones else []
            ends = [*starts[1:], frames[end - 1] + 1]
            shown = zip(
                (without_position(lang.phones[phone - 1]) for phone in phones[phones != 0]), starts, ends, strict=False
            )
            words.append(TimedWord(name, frames[start], ends[-1], 1.0, tuple(shown)))
        return words

    def _with_posteriors(self, timed: list[TimedWord], limit: int) -> list[TimedWord]:
        """Sum the arcs that write each word near its time."""
        words = self._words[:, 0]
        starts = np.array([word.start for word in timed])
        limits = np.r_[starts[1:], limit]
        totals = np.zeros(len(words))
        for word in np.unique(words):
            _, time, posterior = self._arcs[self._arcs[:, 0] == word].T
            places = np.flatnonzero(words == word)
            distance = np.maximum(starts[places] - time[:, None], time[:, None] + 1 - limits[places])
            is_near = distance.min(axis=1) <= round(_TOLERANCE / self._frame_seconds)
            np.add.at(totals, places[distance.argmin(axis=1)][is_near], posterior[is_near])
        return [word._replace(confidence=min(total, 1.0)) for word, total in zip(timed, totals.tolist(), strict=True)]
