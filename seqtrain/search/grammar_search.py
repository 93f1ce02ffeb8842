"""The search for one sentence of a grammar, which gives no words where the speech is something else.

The best sentence is set beside what the model would hear with no grammar. If it scores much worse, it is rejected.
"""

import math
from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqtrain.decoding.beam_search import BeamSearch, BestPath, SearchSettings
from seqtrain.decoding.letter_trees import keys_of, letters_of
from seqtrain.features.audio_file import UnusableAudio
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.commands import Commands
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.lang import Lang, load_lang
from seqtrain.graphs.new_words import pronounced
from seqtrain.graphs.phone_set import PhoneSet, unit_names
from seqtrain.graphs.prefix_trees import spelled
from seqtrain.graphs.units import Units
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.guidance import alphabet_of, label_texts, spelling_units
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import AsTyped, Phrase, in_alphabet
from seqtrain.search.protocol import Decoded, Search, SearchState, TimedWord
from seqtrain.search.sentence_guide import SentenceGuide
from seqtrain.search.transducer_search import TransducerSearch
from seqtrain.supervision.outputs import Outputs
from seqtrain.transducer.decoding import BeamDecoder
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.text import normalised

LONGEST = 60  # seconds

# The most doubt that a sentence may have, chosen on AN4's training speakers.
CTC_LIMIT = 6.0
PHONES_LIMIT = 3.5
TRANSDUCER_LIMIT = 3.0

_WIDE_BEAM = 200.0
_TRANSDUCER_MARGIN = 30.0
_HYPOTHESES = 16


class GrammarSearch(Search):
    """A whole recording is one sentence."""

    limit: float

    def __init__(self, model: Model[ScorerWeights], options: SearchOptions) -> None:
        self.most_frames = round(LONGEST / model.frame_seconds)
        self._strictness = options.strictness or 1.0

    @abstractmethod
    def closest(self, scores: Floats) -> tuple[list[TimedWord], float]:
        """Find the best sentence, and its doubt: the score that the grammar costs, over the root of its letters."""

    def sentence(self, scores: Floats) -> list[TimedWord]:
        words, doubt = self.closest(scores)
        return words if doubt * self._strictness <= self.limit else []

    def best(self, scores: Floats) -> Decoded | Skip:
        try:
            return Decoded([each.word for each in self.start(0).advance(scores, is_end=True)])
        except UnusableAudio as error:
            return error.skip

    def start(self, piece: int) -> SearchState:
        return _WholeRecording(self)


class _WholeRecording:
    def __init__(self, search: GrammarSearch) -> None:
        self._search = search
        self._pieces: tuple[Floats, ...] = ()

    def advance(self, scores: Floats, is_end: bool) -> list[TimedWord]:
        self._pieces += (scores,)
        frames = sum(map(len, self._pieces))
        if frames > self._search.most_frames:
            raise UnusableAudio("too long", f"with --grammar a recording is one sentence, of at most {LONGEST} s")
        return self._search.sentence(np.concatenate(self._pieces)) if is_end and frames else []


def _doubt(cost: float, words: Sequence[TimedWord]) -> float:
    return cost / math.sqrt(sum(len(key) for each in words for key in keys_of(each.word)))


class _InAGraph(GrammarSearch):
    def __init__(self, model: Model[ScorerWeights], options: SearchOptions, commands: Commands) -> None:
        super().__init__(model, options)
        outputs = model.outputs
        lang = _lang_for(commands, outputs, options)
        self.limit = CTC_LIMIT if outputs.has_blank else PHONES_LIMIT
        self._columns = outputs.columns_for(lang, options.graph)
        self._scale = outputs.acoustic_scale
        fst = expand(spelled(commands.graph, lang), lang.topology, may_add_epsilons=True)
        graph = DecodingGraph.of(fst, lang, self._columns)
        plain = SearchOptions("grammar", beam=_WIDE_BEAM, insertion_penalty=0.0, blank_penalty=0.0)
        self._search = GraphSearch(
            graph, model, plain if outputs.has_blank else replace(plain, blank_penalty=None), False
        )
        settings = SearchSettings(self._scale)
        self._any_phones = None if outputs.has_blank else BeamSearch(_phone_loop(lang), self._columns, settings)

    def closest(self, scores: Floats) -> tuple[list[TimedWord], float]:
        path = self._search.beam_search.decode(scores)
        if isinstance(path, Skip) or not path.is_final:
            return [], math.inf
        free = self._any_phones.decode(scores) if self._any_phones else None
        best = self._score_of(free, scores) if isinstance(free, BestPath) else float(scores.max(axis=1).sum())
        words = list(self._search.timed([scores]))
        return words, _doubt(self._scale * (best - self._score_of(path, scores)), words)

    def _score_of(self, path: BestPath, scores: Floats) -> float:
        return float(scores[np.arange(len(scores)), self._columns[path.labels[path.labels != 0]]].sum())


def _phone_loop(lang: Lang) -> Graph:
    """Build the graph of any phones, each as likely as another."""
    phones = np.arange(1, len(lang.phones) + 1)
    loop = Graph.of(0, 0 * phones, 0 * phones, phones, 0 * phones, np.full(len(phones), -math.log(len(phones))), [0.0])
    return expand(loop, lang.topology)


def _lang_for(commands: Commands, outputs: Outputs, options: SearchOptions) -> Lang:
    """Give a lexicon of the grammar's words, in their order: in a graph folder's phones, or in the model's units."""
    if options.graph:
        lang = load_lang(options.folder)
        phones = lang.phone_set
        lexicon = pronounced(lang, commands.lines)
    else:
        units = spelling_units(outputs)
        phones = PhoneSet.of_units(units)
        lexicon = dict(_spellings(units, commands))
    _check_known(commands, lexicon)
    return Lang.of(phones, {word: lexicon[word] for word in commands.lines})


def _spellings(units: Units, commands: Commands) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    """Spell each word in every case that the model has, with no punctuation."""
    alphabet = set(letters_of("".join(units.symbols)))
    between = (" ",) if units.kind == "char" and " " in units.symbols else ()
    names = dict(zip(units.symbols, unit_names(units), strict=True))
    for word in commands.lines:
        phrase = in_alphabet(Phrase.of(word), alphabet)
        keys = [normalised(key) for key in phrase.keys] if phrase else []
        cases = ([units.spell(case(key)) for key in keys] for case in (str.lower, str.upper, str.capitalize))
        joined = (
            [unit for part in parts for unit in (*between, *(part or ()))] for parts in cases if keys and all(parts)
        )
        if variants := list(dict.fromkeys(tuple(names[unit] for unit in each[len(between) :]) for each in joined)):
            yield word, variants


def _check_known(commands: Commands, known: Container[str]) -> None:
    for word, line in commands.lines.items():
        if word not in known:
            raise InputError(f"line {line}: the model cannot write `{word}`; spell it as it is spoken")


class _ByATransducer(GrammarSearch):
    limit = TRANSDUCER_LIMIT

    def __init__(self, model: Model[ScorerWeights], options: SearchOptions, commands: Commands) -> None:
        super().__init__(model, options)
        alphabet = alphabet_of(model.outputs)
        phrases = {word: phrase for word in commands.lines if (phrase := in_alphabet(Phrase.of(word), alphabet))}
        _check_known(commands, phrases)
        spellings = [" ".join(each.keys) for each in phrases.values()]
        self._guide = SentenceGuide(commands.graph, spellings, label_texts(model.outputs))
        self._search = TransducerSearch(model, SearchOptions(beam_size=options.beam_size or _HYPOTHESES))
        self._as_typed = AsTyped(self._search, phrases.values(), keeps_punctuation=False)

    def closest(self, scores: Floats) -> tuple[list[TimedWord], float]:
        free = self._search.decoder()
        assert isinstance(free, BeamDecoder)
        held = replace(free, margin=_TRANSDUCER_MARGIN, guide=self._guide)
        heard, best = (each.ranked(each.advance(each.start(), scores, 0))[0] for each in (replace(free, size=4), held))
        if best.score == -math.inf:
            return [], math.inf
        found = [each for each in self._search.words_of(best.emissions, 0, len(scores)) if keys_of(each.word)]
        words, _ = self._as_typed.respelled(found, is_end=True)
        return words, _doubt(heard.score - best.score, words)


def grammar_search(model: Model[ScorerWeights], options: SearchOptions) -> GrammarSearch:
    assert options.grammar is not None
    commands = Commands.read(Path(options.grammar))
    with located(options.grammar):
        return (_ByATransducer if model.outputs.joint else _InAGraph)(model, options, commands)
