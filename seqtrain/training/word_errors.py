"""Validation's word errors, by the same search as `decode`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from seqtrain.criteria.protocol import ErrorCount
from seqtrain.criteria.term import Term
from seqtrain.decoding.error_rate import word_errors
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.opening import open_search
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import Search
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.text import plain_words

WordErrorCounter = Callable[[str, Floats], ErrorCount]  # of a key, and the scorer's outputs


def word_error_counter(model: Model[ScorerWeights], sources: Sources, terms: Sequence[Term]) -> WordErrorCounter | None:
    """Search a unigram of the transcripts, or spell greedily. With no words to find, there is nothing to count."""
    outputs = model.outputs
    if terms[0].criterion.refines and not sources.settings.lattices:
        return None  # it counts in its own search
    search = None
    with nullcontext() if sources.settings.graph else suppress(InputError):  # training itself may need no text
        search = _search_of(model, sources)
    if search is None:
        return None

    def count(key: str, scores: Floats) -> ErrorCount:
        decoded = search.best(outputs.log_likelihoods(scores))
        reference = sources.words(key)
        heard = [] if isinstance(decoded, Skip) else decoded.words
        if model.scorer.settings.imported:  # it has a style of its own
            reference, heard = plain_words(reference), plain_words(heard)
        return ErrorCount("word", word_errors(reference, heard), len(reference))

    return count


def _search_of(model: Model[ScorerWeights], sources: Sources) -> Search | None:
    outputs = model.outputs
    if space := sources.words_to_search():
        graph = DecodingGraph.of(space.graph, space.lang, outputs.columns_for(space.lang, space.folder))
        return open_search(model, SearchOptions(str(space.folder), beam=12.0, max_active=2000), graph=graph)
    spells_words = outputs.spells_labels and outputs.units and outputs.units.kind in ("char", "bpe")
    return open_search(model, SearchOptions()) if spells_words and sources.has_read_words else None
