"""CTC's searches with no graph. The scores remember nothing across a blank, so a long recording is cut at sure ones."""

import math
from typing import TypeAlias

import numpy as np

from seqtrain.criteria.ctc import BLANK
from seqtrain.criteria.ctc_loss import utterance_loss
from seqtrain.decoding.alignment import align
from seqtrain.decoding.beam_search import LATTICE_PIECE
from seqtrain.decoding.guided_search import best_guided_path
from seqtrain.decoding.guides import LabelGuide
from seqtrain.decoding.prefix_search import best_prefixes
from seqtrain.decoding.trellis import PIECES_IN_DOUBT
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.topology import Topology
from seqtrain.kernels.guide import State
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import Decoded, Search, TimedWord, with_blank_penalty
from seqtrain.search.spelling import LabelSpeller
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip

Memory: TypeAlias = State | None  # a guide's, from one part to the next

_GUIDED_TOKENS = 32
_GUIDED_BEAM = 15.0


class CtcSearch(Search):
    """Takes the best output of each frame."""

    def __init__(self, outputs: Outputs, options: SearchOptions) -> None:
        self.options = options
        self.columns = outputs.count
        self._speller = LabelSpeller(outputs, options)

    def path(self, scores: Floats, memory: Memory, is_end: bool) -> tuple[Ints, Memory]:
        """Give the output of each frame of a part."""
        return scores.argmax(axis=1), memory

    def best(self, scores: Floats) -> Decoded:
        parts = _cut_at_blanks(with_blank_penalty(scores, self.options.blank_penalty), LATTICE_PIECE)
        memory = None
        paths = []
        for part in parts:
            path, memory = self.path(part, memory, part is parts[-1])
            paths.append(path)
        whole = np.concatenate(paths)
        return Decoded(self._speller.words(whole[_label_starts(whole)].tolist()))

    def start(self, piece: int) -> "_CtcState":
        return _CtcState(self, piece)

    def words_on(self, path: Ints, scores: Floats) -> list[TimedWord]:
        """A word's confidence is that of its spelling, over all its alignments between its neighbours."""
        is_label = path != BLANK
        starts = _label_starts(path)
        ends = np.flatnonzero(is_label & (np.diff(path, append=BLANK) != 0)) + 1
        labels = path[starts].astype(np.int32)
        places = list(self._speller.places(labels.tolist()))

        words = []
        for index, (first, last) in enumerate(places):
            before = places[index - 1][1] + 1 if index else 0  # the labels between two words belong to both
            after = places[index + 1][0] if index + 1 < len(places) else len(labels)
            frames = slice(ends[before - 1] if before else 0, starts[after] if after < len(labels) else len(scores))
            loss, _ = utterance_loss(np.ascontiguousarray(scores[frames], np.float32), labels[before:after], BLANK)
            own = slice(first, last + 1)
            if spelling := "".join(self._speller.words(labels[own].tolist())):
                word = TimedWord(spelling, int(starts[first]), int(ends[last]), min(1.0, math.exp(-loss)))
                words.append(word.in_pieces(map(self._speller.text_of, labels[own].tolist()), starts[own], ends[own]))
        return words


class PrefixSearch(CtcSearch):
    """Finds the labels that are likeliest over all their alignments."""

    def __init__(self, outputs: Outputs, options: SearchOptions) -> None:
        super().__init__(outputs, options)
        self._topology = Topology("ctc", "monophone", outputs.count - 1)

    def path(self, scores: Floats, memory: Memory, is_end: bool) -> tuple[Ints, Memory]:
        labels = best_prefixes(scores, self.options.beam_size or 1)[0]
        states = np.arange(len(labels) + 1)
        chain = Graph.of(
            0, states[:-1], states[1:], labels, labels, 0 * labels, np.where(states == len(labels), 0, -np.inf)
        )
        columns = self._topology.pdf_of_id
        found = align(expand(chain, self._topology), columns, columns == BLANK, scores, 1.0)
        assert not isinstance(found, Skip)
        return columns[found.ids], memory


class GuidedSearch(CtcSearch):
    """Finds the best path with the gains of hotwords or of a language model."""

    def __init__(self, outputs: Outputs, options: SearchOptions, guide: LabelGuide) -> None:
        super().__init__(outputs, options)
        self._guide = guide

    def path(self, scores: Floats, memory: Memory, is_end: bool) -> tuple[Ints, Memory]:
        size = self.options.beam_size or _GUIDED_TOKENS
        return best_guided_path(scores, size, _GUIDED_BEAM, self._guide, memory or self._guide.start, is_end)


class _CtcState:
    """It replaces its arrays and never changes them, so a shallow copy goes on by itself."""

    def __init__(self, search: CtcSearch, piece: int) -> None:
        self._search = search
        self._piece = piece
        self._memory: Memory = None
        self._start = 0  # the frame of the first score
        self._scores = np.zeros((0, search.columns), np.float32)
        self._path = np.zeros(0, int)  # of the first so many scores

    def advance(self, scores: Floats, is_end: bool) -> list[TimedWord]:
        search = self._search
        self._scores = np.concatenate([self._scores, with_blank_penalty(scores, search.options.blank_penalty)])
        parts = _cut_at_blanks(self._scores[len(self._path) :], self._piece)
        paths = []
        for part in filter(len, parts if is_end else parts[:-1]):
            path, self._memory = search.path(part, self._memory, part is parts[-1])
            paths.append(path)
        if not (paths or is_end):
            return []
        self._path = np.concatenate([self._path, *paths])
        words = search.words_on(self._path, self._scores[: len(self._path)])
        may_go_on = not is_end and words and words[-1].start > len(self._path) - PIECES_IN_DOUBT * self._piece
        settled = [word.shifted(self._start) for word in (words[:-1] if may_go_on else words)]
        cut = (settled[-1].end - self._start if settled else 0) if may_go_on else len(self._path)
        self._start += cut
        self._scores = self._scores[cut:]
        self._path = self._path[cut:]
        return settled


def _label_starts(path: Ints) -> Ints:
    return np.flatnonzero((path != BLANK) & (np.diff(path, prepend=BLANK) != 0))


def _cut_at_blanks(scores: Floats, longest: int) -> list[Floats]:
    """Cut where blank leads most, and never inside a label. Later frames cannot move a cut."""
    parts = []
    while len(scores) > longest:
        window = scores[longest // 2 : longest + 1]
        best = window.argmax(axis=1)
        lead = window[1:, BLANK] - window[1:, 1:].max(axis=1)
        cut = longest // 2 + 1 + int(np.argmax(np.where((best[1:] == best[:-1]) & (best[1:] != BLANK), -np.inf, lead)))
        parts.append(scores[:cut])
        scores = scores[cut:]
    return [*parts, scores]
