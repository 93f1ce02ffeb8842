"""Aligning a short stretch of loose text, with room for what is unspoken, unwritten or unknown.

The graph reads columns of scores. Besides the model's own there are four. Two are the best of those that stand for a
pause: between words, and inside a word that the lexicon lacks, such as a number. Two match any speech at a price: that
which the text lacks, and that of such a word.

Before each word there are two states. In one the text follows the speech. The other is lost: there words pass
unspoken and speech passes unwritten. Changing between the two has a cost, which is lower where a sentence ends.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.positions import without_position
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.protocol import TimedWord
from seqtrain.util.arrays import Flags, Floats, Ints
from seqtrain.util.errors import Skip

_ANY_SPEECH_COST = 2.0  # for each frame
_UNKNOWN_WORD_COST = 2.1
_INNER_PAUSE_COST = 0.02
_CHANGE_COST = 10.0
_CHANGE_COST_BETWEEN_SENTENCES = 4.0
_SECONDS_FOR_A_LETTER = 0.03  # the least that an unknown word takes
_MOST_LETTERS = 20
_NO_PRUNING = SearchSettings(beam=1e30, max_active=1 << 30)


class Written(NamedTuple):
    word: str  # as the lexicon has it, if it does
    is_known: bool = True
    starts_sentence: bool = False


class Aligned(NamedTuple):
    words: dict[int, TimedWord]  # by place in the text
    is_unwritten: Flags  # by frame: speech that the text lacks


class _Arcs:
    def __init__(self, states: int) -> None:
        self.states = states
        self.rows: list[tuple[int, int, int, int, float]] = []
        self.phones: list[tuple[int, str]] = [(-1, "")]  # by output label: the word's place, and the phone that starts

    def new_state(self) -> int:
        self.states += 1
        return self.states - 1

    def add(self, source: int, target: int, column: int = -1, cost: float = 0.0, output: int = 0) -> None:
        self.rows.append((source, target, column + 1, output, -cost))

    def new_phone(self, place: int, phone: str) -> int:
        self.phones.append((place, phone))
        return len(self.phones) - 1


class WordAligner:
    def __init__(self, model: Model[ScorerWeights], lang: Lang, folder: object, acoustic_scale: float | None) -> None:
        topology = lang.topology
        units = model.outputs.units
        self.model = model
        self.lang = lang
        self.columns = columns = model.outputs.columns_for(lang, folder)
        self.acoustic_scale = acoustic_scale or model.outputs.acoustic_scale
        self._has_phones = units is None or units.kind == "phone"
        self._pause_columns = np.unique(columns[lang.is_pause])
        self._blank = int(columns[topology.phone_of_id == topology.blank][0]) if topology.blank else None
        count = model.outputs.count
        self._pause, self._inner_pause, self._any_speech, self._unknown = range(count, count + 4)

    def match(self, words: Sequence[Written], scores: Floats) -> Aligned:
        count = len(words)
        arcs = _Arcs(2 * (count + 1))
        for place in range(count + 1):
            arcs.add(place, place, self._pause)
        for place, written in enumerate(words):
            if written.is_known:
                self._add_word(arcs, place, written.word, words[place - 1] if place else None)
            else:
                self._add_unknown(arcs, place, written.word)
        self._add_lost_states(arcs, words)
        final = np.full(arcs.states, -math.inf)
        final[count] = 0
        source, target, label, output, score = zip(*arcs.rows, strict=True)
        graph = Graph.of(0, source, target, label, output, score, final)

        relative = self._relative_scores(scores)
        columns = np.arange(-1, relative.shape[1])
        path = BeamSearch(graph, columns, _NO_PRUNING).decode(relative)
        assert not isinstance(path, Skip)
        emits = path.labels != 0
        return self._read_path(words, arcs.phones, path.labels[emits] - 1, path.outputs[emits], relative)

    def _relative_scores(self, scores: Floats) -> Floats:
        """Score each column against its frame's best, and add the four that the model lacks."""
        relative = self.acoustic_scale * (scores - scores.max(axis=1, keepdims=True))
        pause = relative[:, self._pause_columns].max(axis=1, initial=-1e4)
        prices = np.broadcast_to([-_ANY_SPEECH_COST, -_UNKNOWN_WORD_COST], (len(scores), 2))
        return np.column_stack([relative, pause, pause - _INNER_PAUSE_COST, prices]).astype(np.float32)

    # The graph. State p is before word p, and its lost twin is that many states after the last of those.

    def _add_word(self, arcs: _Arcs, place: int, word: str, previous: Written | None) -> None:
        lang = self.lang
        before_first = {lang.phone_ids.get(lang.silence or "", 0)}
        if previous and previous.is_known:
            before_first |= {lang.phone_ids[phones[-1]] for phones in lang.lexicon[previous.word]}
        for phones in lang.lexicon[word]:
            ways_in = [place]
            lefts = before_first
            for index, phone in enumerate(phones):
                number = lang.phone_ids[phone]
                if self._blank is not None and index:
                    blank = self._add_stay(arcs, ways_in, self._blank, self._blank)
                    ways_in = [blank] if phone == phones[index - 1] else [*ways_in, blank]
                ways_in = self._add_phone(arcs, ways_in, number, lefts, arcs.new_phone(place, phone))
                lefts = {number}
            for state in ways_in:
                arcs.add(state, place + 1)

    def _add_phone(self, arcs: _Arcs, ways_in: list[int], phone: int, lefts: set[int], output: int) -> list[int]:
        """Add the phone as it sounds after each of `lefts`, and return the states in which it may end."""
        topology = self.lang.topology
        ends = []
        for context in sorted({left % topology.contexts for left in lefts}):
            sources = ways_in
            for state, emitter in enumerate(topology.emitter_of[phone - 1, :, context].tolist()):
                stay, enter = self.columns[2 * emitter + 1 : 2 * emitter + 3].tolist()
                sources = [self._add_stay(arcs, sources, enter, stay, 0 if state else output)]
            ends += sources
        return ends

    def _add_unknown(self, arcs: _Arcs, place: int, word: str) -> None:
        state = place
        for frame in range(self._shortest_unknown(word)):
            output = 0 if frame else arcs.new_phone(place, "")
            state = self._add_stay(arcs, [state], self._unknown, self._unknown, output)
            arcs.add(state, state, self._inner_pause)
        arcs.add(state, place + 1)

    def _shortest_unknown(self, word: str) -> int:
        """CTC speaks in a few frames, and is blank in between."""
        seconds = _SECONDS_FOR_A_LETTER * min(len(word), _MOST_LETTERS)
        return 1 if self._blank is not None else max(1, round(seconds / self.model.frame_seconds))

    def _add_lost_states(self, arcs: _Arcs, words: Sequence[Written]) -> None:
        """The way in takes a frame or passes a word, since a search allows no cycle of epsilons."""
        count = len(words)
        for place in range(count + 1):
            lost = count + 1 + place
            is_break = place == count or words[place].starts_sentence
            cost = _CHANGE_COST_BETWEEN_SENTENCES if is_break else _CHANGE_COST
            for column in self._any_speech, self._pause:
                arcs.add(lost, lost, column)
            arcs.add(place, lost, self._any_speech, cost)
            arcs.add(lost, place, cost=cost)
            if place < count:
                arcs.add(place, lost + 1, cost=cost)
                arcs.add(lost, lost + 1)

    @staticmethod
    def _add_stay(arcs: _Arcs, sources: list[int], enter: int, stay: int, output: int = 0) -> int:
        state = arcs.new_state()
        for source in sources:
            arcs.add(source, state, enter, output=output)
        arcs.add(state, state, stay)
        return state

    # The best path.

    def _read_path(
        self, words: Sequence[Written], phones: list[tuple[int, str]], columns: Ints, outputs: Ints, relative: Floats
    ) -> Aligned:
        """Both `columns` and `outputs` are by frame."""
        is_between = (columns == self._pause) | (columns == self._any_speech)
        by_place: dict[int, list[tuple[str, int, int]]] = {}
        for start, limit in pairwise([*np.flatnonzero(outputs).tolist(), len(columns)]):
            place, phone = phones[outputs[start]]
            end = start + int(np.argmax(np.r_[is_between[start:limit], True]))
            by_place.setdefault(place, []).append((without_position(phone), start, end))

        fit = relative[np.arange(len(columns)), columns]
        found = {}
        for place, own in by_place.items():
            start = own[0][1]
            end = own[-1][2]
            shown = tuple(own) if self._has_phones and words[place].is_known else ()
            found[place] = TimedWord(words[place].word, start, end, math.exp(fit[start:end].mean()), shown)
        return Aligned(found, columns == self._any_speech)
