"""Hotwords for a search through a graph, which gets a branch for them in memory.

Every history of the graph's language model backs off to one state, from which any word may follow. The phrases leave
from there, and lead back to it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.new_words import pronounced
from seqtrain.graphs.prefix_trees import spelled
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.phrases import Phrase, check_usable
from seqtrain.util.errors import InputError

# Chosen on the dev set of Mini LibriSpeech.
LIST_SCORE = -2.0  # the log-probability that some listed phrase comes next
FOR_A_WEIGHT = 3.0


def with_hotwords(graph: DecodingGraph, phrases: Sequence[Phrase]) -> tuple[DecodingGraph, list[Phrase]]:
    """Also give the phrases that could be pronounced."""
    lang = graph.lang
    if lang is None or lang.topology.blank or lang.context != "monophone":
        advice = "With a CTC model, give --lm and no --graph"
        raise InputError(f"{graph.name}: --hotwords needs a graph of monophones, as `build` makes. {advice}")
    spoken = [[word for word in each.words if any(map(str.isalnum, word))] for each in phrases]
    lexicon = pronounced(lang, {word: None for words in spoken for word in words})
    is_usable = [all(word in lexicon for word in words) for words in spoken]
    usable = check_usable(phrases, [each if can else None for each, can in zip(phrases, is_usable, strict=True)])

    # They are words of their own even if the lexicon has them, since no language model is to score them again.
    own = {f"<hotword {word}>": variants for word, variants in lexicon.items()}
    ids = {word: number for number, word in enumerate(lexicon, 1)}
    sequences = [[ids[word] for word in words] for words, can in zip(spoken, is_usable, strict=True) if can]
    small = msgspec.structs.replace(lang, lexicon=own, unknown=None)
    branch = expand(spelled(_list_of(sequences, [each.weight for each in usable]), small), lang.topology)

    known = len(lang.lexicon)
    branch = replace(branch, word=np.where(branch.word == 0, 0, branch.word + known))
    names = {known + number: word for word, number in ids.items()}
    swap = graph.swap and graph.swap.leaving(names)
    longer = replace(graph, fst=_spliced(graph.fst, branch), names={**graph.names, **names}, swap=swap)
    return replace(longer, lang=lang.with_words(own)), usable


def _list_of(sequences: Sequence[Sequence[int]], weights: Sequence[float]) -> Graph:
    """Build an acceptor from state 0 to state 1. The phrases share the list's probability."""
    arcs = []
    states = 2
    for words, weight in zip(sequences, weights, strict=True):
        score = min(0.0, LIST_SCORE - math.log(len(sequences)) / 2 + FOR_A_WEIGHT * (weight - 1))
        path = [0, *range(states, states + len(words) - 1), 1]
        states += len(words) - 1
        arcs += [(path[place], path[place + 1], word, 0.0 if place else score) for place, word in enumerate(words)]
    source, target, label, scores = zip(*arcs, strict=True)
    return Graph.of(0, source, target, label, label, scores, np.where(np.arange(states) == 1, 0, -np.inf))


def _spliced(graph: Graph, branch: Graph) -> Graph:
    hub = _shortest_history(graph)
    shift = graph.num_states
    ends = np.flatnonzero(branch.final > -np.inf)
    none = np.zeros(len(ends) + 1, np.int32)
    joins = (
        np.r_[hub, ends + shift],
        np.r_[branch.start + shift, none[1:] + hub],
        none,
        none,
        np.r_[0, branch.final[ends]],
    )
    first = graph.source, graph.target, graph.label, graph.word, graph.score
    second = branch.source + shift, branch.target + shift, branch.label, branch.word, branch.score
    source, target, label, word, score = map(np.concatenate, zip(first, second, joins, strict=True))
    final = np.r_[graph.final, np.full(branch.num_states, -np.inf)]
    return Graph.of(graph.start, source, target, label, word, score, final)


def _shortest_history(graph: Graph) -> int:
    """Back off from the start for as long as that can be done."""
    state = graph.start
    for _ in range(graph.num_states):
        arcs = slice(*np.searchsorted(graph.source, [state, state + 1]))
        targets = graph.target[arcs][(graph.label[arcs] == 0) & (graph.word[arcs] == 0)]
        if not len(targets):
            break
        state = int(targets[0])
    return state
