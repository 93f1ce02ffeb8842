"""The beam search through a graph, and then perhaps through its lattice with a larger language model."""

from copy import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import is_sure_blank
from seqtrain.decoding.trellis import Piece
from seqtrain.features.audio_file import UnusableAudio
from seqtrain.fsa.lattice import Lattice, joined
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.options import BEAM_OPTIONS, SearchOptions
from seqtrain.search.protocol import Decoded, Search, TimedWord, with_blank_penalty
from seqtrain.search.word_times import WordTimer
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip, located
from seqtrain.util.settings import convert

T = TypeVar("T")

_BLANK_MARGIN = 10.0
_FEW_WORDS = 1000
_CTC_ON_FEW_WORDS = {"insertion_penalty": -3.0, "blank_penalty": 2.0}  # chosen on held-out speakers of AN4
_CTC_ON_MANY_WORDS = {"blank_penalty": 3.0}  # and on the dev set of Mini LibriSpeech
_LONGEST_HISTORY = 9  # words


def usual_weights(model: Model[ScorerWeights], graph: DecodingGraph) -> dict[str, float]:
    """Give the weights of a model that has not been tuned.

    A small CTC model falls back on blank when in doubt, and a graph's costs would then make it drop words. Where the
    words are few it has also learnt how often each occurs, which the graph would count again.
    """
    weights = {"acoustic_scale": model.outputs.acoustic_scale, "insertion_penalty": 0.0}
    if not model.outputs.has_blank:
        return weights
    if model.scorer.settings.imported:
        return weights | {"blank_penalty": 0.0}
    return weights | (_CTC_ON_FEW_WORDS if len(graph.names) < _FEW_WORDS else _CTC_ON_MANY_WORDS)


class GraphSearch(Search):
    def __init__(
        self, graph: DecodingGraph, model: Model[ScorerWeights], options: SearchOptions, lattices: bool
    ) -> None:
        given: dict[str, Any] = {**usual_weights(model, graph), **options.given(*BEAM_OPTIONS, "blank_penalty")}
        self._blank_penalty: float | None = given.pop("blank_penalty", None)
        self.settings = convert(given, SearchSettings)
        with located(graph.name):
            self.beam_search = BeamSearch(graph.fst, graph.columns, self.settings)
        self.graph = graph
        self.swap = graph.swap
        self.timer = WordTimer(graph, model, self.settings.acoustic_scale)
        self._names = graph.names
        self._gives_lattices = lattices
        skips_blanks = model.outputs.has_blank and not lattices  # a written lattice must have every frame
        self._blank_margin = (options.blank_margin or _BLANK_MARGIN) if skips_blanks else None

    def first_pass(self) -> "GraphSearch":
        """Give the same search with the graph's own language model, and no lattices."""
        twin = copy(self)
        twin.swap = None
        twin._gives_lattices = False
        return twin

    def telling_frames(self, scores: Floats, follows_sure_blank: bool = False) -> tuple[Floats, Ints, bool]:
        """Keep only the first of each run of sure blanks, which still separates repeats.

        Give the penalised scores of the frames that are kept, their numbers, and whether the last is such a blank.
        """
        scores = with_blank_penalty(scores, self._blank_penalty)
        if self._blank_margin is None:
            return scores, np.arange(len(scores)), False
        is_sure = np.r_[follows_sure_blank, is_sure_blank(scores, self._blank_margin)]
        kept = np.flatnonzero(~(is_sure[1:] & is_sure[:-1]))
        return scores[kept], kept, bool(is_sure[-1])

    def best(self, scores: Floats) -> Decoded | Skip:
        settings = self.settings
        found = self.beam_search.decode(self.telling_frames(scores)[0], lattice=self._gives_lattices or bool(self.swap))
        if isinstance(found, Skip):
            return found
        warnings = [] if found.is_final else ["no path reached a final state, so the best partial one is written"]
        if found.lattice and found.lattice_beam < settings.lattice_beam:
            warnings.append(f"its lattice grew too large, so in places the beam is only {found.lattice_beam:.1f}")
        words = found.words
        lattice = found.lattice
        if self.swap and lattice:
            score = lattice.scores(settings.acoustic_scale)
            arcs = self.swap.best_arcs(lattice, score)
            if isinstance(arcs, Skip):
                return arcs
            words = [word for word in lattice.word[arcs].tolist() if word]
            lattice = _usable(self.swap.apply(lattice, score, settings.lattice_beam)) if self._gives_lattices else None
        return Decoded([self._names[word] for word in words], lattice, tuple(warnings))

    def start(self, piece: int) -> "_GraphState":
        return _GraphState(self, piece)


class _Stretch(NamedTuple):
    """Frames that start and end where all paths meet."""

    raw: Lattice
    determinised: Lattice | None
    words: Ints  # on the best path, by the graph's language model
    rows: Ints  # at which it writes them


class _GraphState:
    """A larger language model chooses a stretch's words once it has seen the next, by when it has forgotten them."""

    def __init__(self, search: GraphSearch, piece: int) -> None:
        self._search = search
        lattice_beam = search.settings.lattice_beam
        self._trellis = search.beam_search.start(lattice_beam, piece, is_wide=bool(search.swap))
        self._timer = copy(search.timer)
        self._unsearched: Floats | None = None  # the newest frame, since the last of all is searched with no pruning
        self._follows_sure_blank = False
        self._frames = 0  # so far, kept or not
        self._searched_rows = 0  # the kept frames of all stretches so far
        self._stretches: list[_Stretch] = []  # whose words are not yet chosen
        self._history: list[int] = []

    def __copy__(self) -> "_GraphState":
        twin = object.__new__(_GraphState)
        vars(twin).update(vars(self), _trellis=copy(self._trellis), _timer=copy(self._timer))
        return twin

    def advance(self, scores: Floats, is_end: bool) -> list[TimedWord]:
        search = self._search
        kept, frames, self._follows_sure_blank = search.telling_frames(scores, self._follows_sure_blank)
        self._timer.add_scores(kept, self._frames + frames)
        self._frames += len(scores)
        waiting = kept if self._unsearched is None else np.concatenate([self._unsearched, kept])
        if not len(waiting):
            return []
        self._unsearched = waiting[-1:]
        for piece in self._trellis.search(waiting if is_end else waiting[:-1], search.settings.acoustic_scale, is_end):
            self._stretches = [*self._stretches, self._stretch_of(_usable(piece))]
        ready = len(self._stretches) - (0 if is_end or not search.swap else 1)
        if ready <= 0:
            return []
        words, rows = self._chosen_words(ready)
        raw = joined([each.raw for each in self._stretches[:ready]])
        self._stretches = self._stretches[ready:]
        self._history = [*self._history, *words.tolist()][-_LONGEST_HISTORY:]
        return self._timer.settle(words, rows, raw, is_end)

    def _stretch_of(self, piece: Piece) -> _Stretch:
        beam_search = self._search.beam_search
        scores = self._timer.unsettled_scores[sum(each.raw.num_frames for each in self._stretches) :]
        raw = _usable(beam_search.raw_lattice(piece, scores, self._searched_rows))
        self._searched_rows += raw.num_frames
        determinised = _usable(beam_search.determinised(raw)[0]) if self._search.swap else None
        arcs = piece.best_arcs()
        words = beam_search.graph.word[arcs]
        emits = beam_search.graph.label[arcs] != 0
        return _Stretch(raw, determinised, words[words != 0], (np.cumsum(emits) - emits)[words != 0])

    def _chosen_words(self, count: int) -> tuple[Ints, Ints]:
        """Give the words of the first so many stretches, and the rows at which they are written."""
        chosen = self._stretches[:count]
        if not self._search.swap:
            starts = np.cumsum([0, *(each.raw.num_frames for each in chosen)])
            rows = [each.rows + start for each, start in zip(chosen, starts, strict=False)]
            return np.concatenate([each.words for each in chosen]), np.concatenate(rows)
        lattices = [each.determinised for each in self._stretches if each.determinised]
        whole = joined(lattices)
        arcs = _usable(
            self._search.swap.best_arcs(whole, whole.scores(self._search.settings.acoustic_scale), self._history)
        )
        arcs = arcs[(arcs < sum(len(each.word) for each in lattices[:count])) & (whole.word[arcs] != 0)]
        return whole.word[arcs], whole.state_times()[whole.source[arcs]]


def _usable(result: T | Skip) -> T:
    if isinstance(result, Skip):
        raise UnusableAudio(result.reason, str(result))
    return result
