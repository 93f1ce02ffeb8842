"""Forward-backward over a graph, in float64 logs: exact for any length and any scores."""

import math

import numpy as np

from seqtrain.arrays import Floats, Ints
from seqtrain.errors import InputError
from seqtrain.fsa.graph import Graph
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.scalar import log_add

MAX_CELLS = 1 << 30  # frames times states, at 8 bytes each


def check_trellis(num_frames: int, num_states: int) -> None:
    if num_frames * num_states > MAX_CELLS:
        raise InputError(
            f"{num_frames:,} frames times {num_states:,} states is past the limit of {MAX_CELLS:,}; "
            "cut the utterance into segments"
        )


def graph_occupancy(graph: Graph, scores: Floats) -> tuple[float, Floats]:
    """The log of the sum over all paths of T arcs, and its gradient with respect to `scores` [T, V].

    An arc with label l takes its score from column l - 1. With no path, the result is -inf and zeros.
    """
    if graph.num_arcs and not 1 <= graph.label.min() <= graph.max_label <= scores.shape[1]:
        raise InputError(f"the graph's labels must lie in 1..{scores.shape[1]}")
    check_trellis(len(scores), graph.num_states)
    occupancy = np.zeros(scores.shape, np.float32)
    if graph.num_states == 0:
        return -math.inf, occupancy
    arcs = graph.first_arc, graph.target, graph.label, graph.score
    return _forward_backward(graph.start, *arcs, graph.final, scores, occupancy), occupancy


def has_path(graph: Graph, num_arcs: int) -> bool:
    return _reaches_final(graph.start, graph.source, graph.target, graph.final, num_arcs)


@kernel
def _reaches_final(start: int, source: Ints, target: Ints, final: Floats, steps: int) -> bool:
    reached = np.zeros((2, len(final)), np.bool_)
    reached[0, start] = True
    for step in range(steps):
        here, onward = step % 2, 1 - step % 2
        for s in range(len(final)):
            reached[onward, s] = False
        for a in range(len(source)):
            reached[onward, target[a]] |= reached[here, source[a]]
    found = False
    for s in range(len(final)):
        found |= reached[steps % 2, s] and final[s] > -math.inf
    return found


@kernel
def _forward_backward(
    start: int, first_arc: Ints, target: Ints, label: Ints, score: Floats, final: Floats, x: Floats, occupancy: Floats
) -> float:
    frames, states = len(x), len(final)
    beta = np.empty((frames + 1, states))
    for s in range(states):
        beta[frames, s] = final[s]
    for t in range(frames - 1, -1, -1):
        for s in range(states):
            total = -math.inf
            for a in range(first_arc[s], first_arc[s + 1]):
                total = log_add(total, score[a] + x[t, label[a] - 1] + beta[t + 1, target[a]])
            beta[t, s] = total
    if beta[0, start] == -math.inf:
        return -math.inf

    # Beta turns arc scores into the probabilities of leaving a state by each arc. So the second pass carries
    # posteriors, which need no logs, and may pass over states that hold next to none.
    here, onward = np.zeros(states), np.zeros(states)
    here[start] = 1.0
    for t in range(frames):
        for s in range(states):
            if here[s] > 1e-20:
                for a in range(first_arc[s], first_arc[s + 1]):
                    flow = here[s] * math.exp(score[a] + x[t, label[a] - 1] + beta[t + 1, target[a]] - beta[t, s])
                    occupancy[t, label[a] - 1] += flow
                    onward[target[a]] += flow
            here[s] = 0.0
        here, onward = onward, here
    return beta[0, start]
