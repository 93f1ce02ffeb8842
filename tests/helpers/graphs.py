"""Random graphs, and sums over their paths in the plainest ways."""

import numpy as np

from seqtrain.fsa.graph import Graph


def random_graph(rng, states, columns, extra):
    """A ring, so that every state has a way on, and some more arcs."""
    source = np.r_[np.arange(states), rng.integers(0, states, extra)]
    target = np.r_[np.roll(np.arange(states), -1), rng.integers(0, states, extra)]
    label = rng.integers(1, columns + 1, len(source))
    final = np.where(rng.random(states) < 0.7, -0.5, -np.inf)
    return Graph.of(rng.integers(states), source, target, label, label, rng.normal(-1, 1, len(source)), final)


def all_paths(graph, state, frames):
    """Their labels, scores and last states."""
    if frames == 0:
        return [([], 0.0, state)]
    return [
        ([graph.label[a], *labels], graph.score[a] + score, last)
        for a in np.flatnonzero(graph.source == state)
        for labels, score, last in all_paths(graph, graph.target[a], frames - 1)
    ]


def summed(paths, x):
    visits = np.eye(x.shape[1])[np.array([labels for labels, _ in paths]) - 1]
    scores = (visits * x).sum((1, 2)) + [score for _, score in paths]
    total = np.logaddexp.reduce(scores)
    return total, np.tensordot(np.exp(scores - total), visits, 1)


def leaky_reference(graph, initial, leak, x):
    """Dense matrices in float64."""
    steps = np.zeros((x.shape[1], graph.num_states, graph.num_states))
    np.add.at(steps, (graph.label - 1, graph.source, graph.target), np.exp(graph.score))
    leaking = np.eye(graph.num_states) + leak * initial
    emissions = np.exp(np.clip(x.astype(float), -30, 30))
    alphas = [initial @ leaking]
    total = 0.0
    for emission in emissions:
        total += np.log(alphas[-1].sum())
        alphas.append(alphas[-1] / alphas[-1].sum() @ np.tensordot(emission, steps, 1) @ leaking)
    beta = np.ones(graph.num_states)
    occupancy = np.zeros(x.shape)
    for t in reversed(range(len(x))):
        beta = leaking @ beta / beta.sum()
        occupancy[t] = emissions[t] * (alphas[t] @ steps @ beta)
        beta = np.tensordot(emissions[t], steps, 1) @ beta
    return total + np.log(alphas[-1].sum()), occupancy / occupancy.sum(1, keepdims=True)


def ctc_occupancies(log_probs, labels):
    """The textbook's forward-backward, with a dense matrix of the allowed steps."""
    columns = np.zeros(2 * len(labels) + 1, int)
    columns[1::2] = labels
    states = len(columns)
    may_jump = (columns != 0) & (columns != np.roll(columns, 2))
    steps = np.eye(states) + np.eye(states, k=1) + np.eye(states, k=2) * may_jump
    emissions = np.exp(np.float64(log_probs))[:, columns]
    alpha = [(np.arange(states) < 2) * emissions[0]]
    beta = [1.0 * (np.arange(states) >= states - 2)]
    for later, earlier in zip(emissions[1:], emissions[:0:-1], strict=True):
        alpha.append(alpha[-1] @ steps * later)
        beta.append(steps @ (beta[-1] * earlier))
    through = np.array(alpha) * beta[::-1]
    return through / through.sum(1, keepdims=True) @ np.eye(log_probs.shape[1])[columns]
