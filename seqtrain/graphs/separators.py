"""The migration of a stored decoding graph of characters that has exactly one separator between two words."""

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_set import SPACE


def with_free_separators(graph: Graph, lang: Lang) -> Graph:
    """Let any number of separators stand at both ends, and after a separator. A graph that does so comes back as it is.

    Otherwise a model that ends each utterance with one is made to find a further word.
    """
    topology = lang.topology
    if lang.silence != SPACE or topology.blank is None:
        return graph
    stay, enter = np.flatnonzero(topology.phone_of_id == lang.phone_ids[SPACE])
    blank_stay, blank_enter = np.flatnonzero(topology.phone_of_id == topology.blank)
    in_separator = np.unique(graph.target[graph.label == enter])
    if (graph.final[in_separator] > -np.inf).any():
        return graph

    start, leading, trailing = range(graph.num_states, graph.num_states + 3)
    in_separator = np.r_[in_separator, leading, trailing]
    in_blank = trailing + 1 + np.arange(len(in_separator))  # each lies between two separators
    ends = np.flatnonzero(graph.final > -np.inf)
    added: list[tuple[ArrayLike, ...]] = [  # sources, targets, a label and scores
        (in_separator, in_blank, blank_enter, 0.0),
        (in_blank, in_blank, blank_stay, 0.0),
        (in_blank, in_separator, enter, 0.0),
        ([leading, trailing], [leading, trailing], stay, 0.0),
        ([start, leading], graph.start, 0, 0.0),
        ([start], leading, enter, 0.0),
        ([start], in_blank[-2], blank_enter, 0.0),
        (ends, trailing, enter, graph.final[ends]),
    ]
    parts = [np.broadcast_arrays(source, target, label, 0, score) for source, target, label, score in added]
    own = graph.source, graph.target, graph.label, graph.word, graph.score
    source, target, label, word, score = map(np.concatenate, zip(own, *parts, strict=True))
    final = np.r_[graph.final, np.full(3 + len(in_blank), -np.inf)]
    final[[trailing, in_blank[-1]]] = 0
    return Graph.of(start, source, target, label, word, score, final)
