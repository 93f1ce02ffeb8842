"""Choosing the search that the options ask for, and checking that it suits the model."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqtrain.model.model import Model
from seqtrain.model.tuning import FILES, WEIGHTS
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.ctc_search import CtcSearch, PrefixSearch
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.options import BEAM_OPTIONS, SearchOptions
from seqtrain.search.protocol import Search
from seqtrain.search.transducer_search import TransducerSearch
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.errors import InputError, flag, located

log = logging.getLogger(__name__)

_OF_A_GRAPH = "lm", "old_lm", "adapt", "transition_model", "blank_margin"


def with_tuning(model: Model[ScorerWeights], options: SearchOptions) -> SearchOptions:
    """Fill in what `tune` has stored. Another graph takes only the weights, and another kind of search nothing."""
    if model.tuning is None:
        return options
    stored: dict[str, Any] = model.tuning.options()
    graph = stored.get("graph")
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


def open_search(
    model: Model[ScorerWeights], options: SearchOptions, *, lattices: bool = False, graph: DecodingGraph | None = None
) -> Search:
    """With `lattices`, each result has one. A `graph` in memory stands in for the file that the options name."""
    outputs = model.outputs
    check_options(outputs, options, lattices)
    if options.graph:
        return GraphSearch(graph or DecodingGraph.read(outputs, options), model, options, lattices)
    if outputs.joint:
        return TransducerSearch(model, options)
    if not outputs.has_blank:
        raise InputError(f"{outputs.origin} is no CTC model, so it needs --graph")
    return PrefixSearch(outputs, options) if options.beam_size else CtcSearch(outputs, options)


def check_options(outputs: Outputs, options: SearchOptions, lattices: bool = False) -> None:
    if outputs.joint and (options.graph or lattices):
        raise InputError(f"{outputs.origin} is a transducer, which takes no graph and gives no lattices")
    if not options.graph and (needless := options.given(*BEAM_OPTIONS, *_OF_A_GRAPH)):
        raise InputError(f"{flag(next(iter(needless)))} needs --graph")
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
