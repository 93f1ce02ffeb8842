"""Choosing the search that the options ask for, and checking that it suits the model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seqtrain.decoding.guides import WordModel
from seqtrain.model.model import Model
from seqtrain.model.tuning import FILES, WEIGHTS
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.ctc_search import CtcSearch, GuidedSearch, PrefixSearch
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.grammar_search import grammar_search
from seqtrain.search.graph_hotwords import with_hotwords
from seqtrain.search.graph_search import GraphSearch, usual_weights
from seqtrain.search.guidance import alphabet_of, guide_for, read_word_model, usual_lm_weights
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import AsTyped, Phrase, check_usable, in_alphabet, read_hotwords
from seqtrain.search.protocol import Search
from seqtrain.search.transducer_search import TransducerSearch
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.errors import InputError, flag, located

log = logging.getLogger(__name__)

_OF_A_GRAPH = "beam", "max_active", "lattice_beam", "old_lm", "adapt", "transition_model", "blank_margin"


def with_tuning(model: Model[ScorerWeights], options: SearchOptions) -> SearchOptions:
    """Fill in what `tune` has stored. Another graph takes only the weights, and another kind of search nothing."""
    if model.tuning is None:
        return options
    stored: dict[str, Any] = model.tuning.options()
    graph = stored.get("graph")
    if options.grammar:  # it needs only the graph's lexicon
        return replace(options, graph=options.graph or (None if options.beam_size else graph))
    if (graph and options.beam_size) or (options.graph and not graph):
        return options
    if options.graph:
        if Path(options.graph).resolve() != graph:
            log.info("the model's weights were tuned with %s; `seqtrain tune` finds them for this graph", graph)
        stored = {name: stored[name] for name in WEIGHTS if name in stored}
    stored = {name: value for name, value in stored.items() if name not in options.given()}
    for name in FILES:
        if name in stored and not stored[name].exists():
            raise InputError(f"{model.outputs.origin} was tuned with {stored[name]}, which is gone; give --graph")
    with located(model.outputs.origin):
        return replace(options, **stored)


class Searches:
    """Opens a model's search as often as is needed. Its graph and its language model are read only once."""

    def __init__(self, model: Model[ScorerWeights], options: SearchOptions, graph: DecodingGraph | None = None) -> None:
        """A `graph` in memory stands in for the file that the options name."""
        self._model = model
        self._options = options
        self._given_graph = graph

    @cached_property
    def graph(self) -> DecodingGraph:
        return self._given_graph or DecodingGraph.read(self._model.outputs, self._options)

    @cached_property
    def hotwords(self) -> tuple[Phrase, ...]:
        return read_hotwords(Path(self._options.hotwords)) if self._options.hotwords else ()

    @cached_property
    def _word_model(self) -> WordModel | None:
        return read_word_model(self._options.lm, self._model.outputs) if self._options.lm else None

    def usual_weights(self) -> dict[str, float]:
        """Give the weights that this search has, at their values for a model that has not been tuned."""
        if self._options.graph:
            return usual_weights(self._model, self.graph)
        return {"blank_penalty": 0.0, **(usual_lm_weights(self._model.outputs) if self._options.lm else {})}

    def open(
        self, weights: Mapping[str, Any] | None = None, hotwords: Sequence[Phrase] | None = None, lattices: bool = False
    ) -> Search:
        """`weights` and `hotwords` take the place of the options' own. With `lattices`, each result has one."""
        model = self._model
        options = replace(self._options, **weights or {})
        phrases = self.hotwords if hotwords is None else hotwords
        check_options(model.outputs, options, lattices)
        if options.grammar:
            if phrases:
                raise InputError("hotwords do not go with a grammar")
            return grammar_search(model, options)
        if options.graph:
            graph, phrases = with_hotwords(self.graph, phrases) if phrases else (self.graph, [])
            search: Search = GraphSearch(graph, model, options, lattices)
        else:
            alphabet = alphabet_of(model.outputs) if phrases else set()
            phrases = check_usable(phrases, [in_alphabet(each, alphabet) for each in phrases])
            search = self._with_no_graph(options, phrases)
        return AsTyped(search, phrases) if phrases else search

    def _with_no_graph(self, options: SearchOptions, phrases: Sequence[Phrase]) -> Search:
        outputs = self._model.outputs
        guide = guide_for(outputs, options, phrases, self._word_model) if phrases or options.lm else None
        if outputs.joint:
            return TransducerSearch(self._model, options, guide)
        if not outputs.has_blank:
            raise InputError(f"{outputs.origin} is no CTC model, so it needs --graph")
        if guide:
            return GuidedSearch(outputs, options, guide)
        return PrefixSearch(outputs, options) if options.beam_size else CtcSearch(outputs, options)


def open_search(model: Model[ScorerWeights], options: SearchOptions, *, graph: DecodingGraph | None = None) -> Search:
    return Searches(model, options, graph).open()


def check_options(outputs: Outputs, options: SearchOptions, lattices: bool = False) -> None:
    if outputs.joint and (options.graph or lattices):
        raise InputError(f"{outputs.origin} is a transducer, which takes no graph and gives no lattices")
    if not options.graph and (needless := options.given(*_OF_A_GRAPH)):
        raise InputError(f"{flag(next(iter(needless)))} needs --graph")
    if not (options.graph or options.lm) and (needless := options.given("acoustic_scale", "insertion_penalty")):
        raise InputError(f"{flag(next(iter(needless)))} needs --graph or --lm")
    if lattices and (options.hotwords or options.grammar):
        raise InputError("`decode --lattices` does not go with --hotwords or --grammar, whose words no graph has")
    if options.old_lm and not options.lm:
        raise InputError("--old-lm needs --lm")
    if lattices and not options.graph:
        raise InputError("`decode --lattices` needs --graph")
    if options.lattice_beam and not (lattices or options.lm):
        raise InputError("--lattice-beam needs --lm, or `decode --lattices`")
    if options.blank_margin and (lattices or not outputs.has_blank):
        raise InputError("--blank-margin needs a CTC model, and does not go with `decode --lattices`")
    if options.blank_penalty and not outputs.spells_labels:
        raise InputError("--blank-penalty needs a CTC model or a transducer")
    if options.words and outputs.units and not options.graph:
        raise InputError("--words needs --graph: this model knows its own units")
