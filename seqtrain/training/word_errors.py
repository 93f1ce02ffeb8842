"""Validation's word errors, by the same search as `decode`."""

from collections.abc import Callable, Sequence

from seqtrain.criteria.protocol import ErrorCount
from seqtrain.criteria.term import Term
from seqtrain.decoding.error_rate import word_errors
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.opening import open_search
from seqtrain.search.options import SearchOptions
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

WordErrorCounter = Callable[[str, Floats], ErrorCount]  # of a key, and the scorer's outputs


def word_error_counter(model: Model[ScorerWeights], sources: Sources, terms: Sequence[Term]) -> WordErrorCounter | None:
    """Search the weak graph of `--graph`, or spell greedily. A criterion that refines counts in its own search."""
    outputs = model.outputs
    if terms[0].criterion.refines or not sources.has_read_words:
        return None
    if folder := sources.settings.graph:
        space = sources.search_space
        graph = DecodingGraph.of(space.graph, space.lang, outputs.columns_for(space.lang, folder))
        search = open_search(model, SearchOptions(folder, beam=12.0, max_active=2000), graph=graph)
    elif outputs.has_blank and outputs.units and outputs.units.kind in ("char", "bpe"):
        search = open_search(model, SearchOptions())
    else:
        return None

    def count(key: str, scores: Floats) -> ErrorCount:
        reference = sources.words(key)
        decoded = search.best(outputs.log_likelihoods(scores))
        return ErrorCount(
            "word", word_errors(reference, [] if isinstance(decoded, Skip) else decoded.words), len(reference)
        )

    return count
