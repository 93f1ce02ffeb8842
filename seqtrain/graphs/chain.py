"""LF-MMI's graphs, made ready as Kaldi makes them. Their labels are pdf + 1."""

from dataclasses import replace

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.operations import intersect, remove_epsilons
from seqtrain.kaldi.transitions import TransitionModel
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError

_MIXING_STEPS = 100


def initial_distribution(denominator: Graph) -> Floats:
    """Find where a sequence may start: the mean distribution over the first steps of a walk from the start state."""
    source = denominator.source
    target = denominator.target
    states = denominator.num_states
    if np.abs(denominator.score).max() > 80 or denominator.final.max() > 80:
        raise InputError("a denominator graph's costs must lie within -80..80")
    weight = np.exp(denominator.score)
    step = weight / (np.bincount(source, weight, states) + np.exp(denominator.final))[source]
    here = np.zeros(states)
    total = np.zeros(states)
    here[denominator.start] = 1.0
    for _ in range(_MIXING_STEPS):
        total += here
        here = np.bincount(target, here[source] * step, states).astype(float)
        if not here.any():
            raise InputError("this is no denominator graph: it has no loop that the start state leads to")
        here /= here.sum()
    return total / _MIXING_STEPS


def normalization_graph(denominator: Graph, initial: Floats) -> Graph:
    """Build the denominator as it is really summed: it starts in any state, by `initial`, and ends in any."""
    start = denominator.num_states
    entered = initial[denominator.source] > 0
    source = denominator.source
    target = denominator.target
    label = denominator.label
    score = denominator.score
    entries = np.full(entered.sum(), start), target[entered], label[entered], label[entered]
    arcs = [np.r_[old, new] for old, new in zip((source, target, label, label), entries, strict=True)]
    scores = np.r_[score, score[entered] + np.log(initial[source[entered]])]
    joined = Graph.of(start, arcs[0], arcs[1], arcs[2], arcs[3], scores, np.zeros(start + 1))
    return remove_epsilons(joined)  # of arcs that now run in parallel, Kaldi keeps the best


def numerator_graph(graph: Graph, transitions: TransitionModel | None, normalization: Graph | None) -> Graph:
    """Make a graph epsilon-free, and weight it so that no path scores above its twin in the denominator."""
    if transitions is not None:
        graph = replace(graph, label=np.where(graph.label, transitions.pdf[graph.label] + 1, graph.label))
    if transitions is not None or not graph.label.all():
        graph = remove_epsilons(graph)
    return graph if normalization is None else intersect(graph, normalization)
