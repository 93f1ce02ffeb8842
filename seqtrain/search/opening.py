"""Choosing the search that the options ask for, and checking that it suits the model."""

from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.ctc_search import CtcSearch, PrefixSearch
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import Search
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.errors import InputError


def open_search(
    model: Model[ScorerWeights], options: SearchOptions, *, lattices: bool = False, graph: DecodingGraph | None = None
) -> Search:
    """With `lattices`, each result has one. A `graph` in memory stands in for the file that the options name."""
    outputs = model.outputs
    check_options(outputs, options, lattices)
    if options.graph:
        return GraphSearch(graph or DecodingGraph.read(outputs, options), model, options, lattices)
    if not outputs.has_blank:
        raise InputError(f"{outputs.origin} is no CTC model, so it needs --graph")
    return PrefixSearch(outputs, options) if options.beam_size else CtcSearch(outputs, options)


def check_options(outputs: Outputs, options: SearchOptions, lattices: bool = False) -> None:
    if lattices and not options.graph:
        raise InputError("`decode --lattices` needs --graph")
    if options.lattice_beam and not (lattices or options.lm):
        raise InputError("--lattice-beam needs --lm, or `decode --lattices`")
    if options.blank_margin and (lattices or not outputs.has_blank):
        raise InputError("--blank-margin needs a CTC model, and does not go with `decode --lattices`")
    if options.blank_penalty and not outputs.has_blank:
        raise InputError("--blank-penalty needs a CTC model")
    if options.words and outputs.units and not options.graph:
        raise InputError("--words needs --graph: this model knows its own units")
