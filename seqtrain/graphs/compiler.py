"""Decoding, numerator and denominator graphs. They read transition-ids and write words, except the denominator."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.grammar import compare_vocabularies, grammar
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_model import phone_model
from seqtrain.graphs.prefix_trees import spelled
from seqtrain.graphs.sentence import sentence_graph
from seqtrain.lm.ngram import NgramModel
from seqtrain.util.errors import InputError

log = logging.getLogger(__name__)

_DRAWS = 20_000  # of spoken forms, for the phone model: at least 3 and at most 50 for each transcript


def training_graph(lang: Lang, words: list[str]) -> Graph:
    """Build every way to say these words of the lexicon. A word's label is on its first frame."""
    return expand(sentence_graph(lang, words), lang.topology)


def denominator_graph(lang: Lang, transcripts: Sequence[list[str]], order: int) -> Graph:
    """Build LF-MMI's denominator graph, whose labels are pdf + 1."""
    if not any(transcripts):
        raise InputError("the transcripts hold no words")
    lang.topology.check_pairs_fit()
    draws = int(np.clip(_DRAWS // len(transcripts), 3, 50))
    graph = expand(phone_model(lang, transcripts, order, draws), lang.topology)
    label = lang.topology.pdf_of_id[graph.label] + 1
    return replace(graph, label=label, word=label)


def weak_graph(lang: Lang, model: NgramModel) -> Graph:
    """Build the decoding graph of a small model that has only words of the lexicon, with nothing to report."""
    return expand(spelled(grammar(model, lang), lang), lang.topology, may_add_epsilons=True)


def decoding_graph(lang: Lang, model: NgramModel) -> Graph:
    compare_vocabularies(model, lang)
    graph = grammar(model, lang)
    log.info("step 1 of 3: the grammar has %d states and %d arcs", graph.num_states, graph.num_arcs)
    graph = spelled(graph, lang)
    log.info("step 2 of 3: spelled in phones, it has %d states and %d arcs", graph.num_states, graph.num_arcs)
    graph = expand(graph, lang.topology, may_add_epsilons=True)
    log.info("step 3 of 3: in frames, it has %d states and %d arcs", graph.num_states, graph.num_arcs)
    return graph
