"""Forward-backward over a graph, for any length and any scores: rescaled where that is safe, and otherwise in logs."""

import math

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.scaled_sum import scaled_occupancy
from seqtrain.fsa.stretches import ONE_STRETCH_BYTES, stretches
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.scalar import log_add
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

MAX_CELLS = 1 << 35  # frames times states: about ten minutes of work


def check_trellis(num_frames: int, num_states: int) -> None:
    if num_frames * num_states > MAX_CELLS:
        raise InputError(
            f"{num_frames:,} frames times {num_states:,} states is past the limit of {MAX_CELLS:,}; "
            "cut the utterance into segments"
        )


def graph_occupancy(graph: Graph, scores: Floats) -> tuple[float, Floats]:
    """Compute the log of the sum over all paths of T arcs, and its gradient with respect to `scores` [T, V].

    An arc with label l takes its score from column l - 1. With no path, the result is -inf and zeros.
    """
    occupancy = np.zeros(scores.shape, np.float32)
    return add_occupancy(graph, scores, occupancy, 1.0), occupancy


def add_occupancy(graph: Graph, scores: Floats, out: Floats, weight: float) -> float:
    """Do as `graph_occupancy` does, but add weight * the gradient to `out`, which has the shape of the scores."""
    assert out.shape == scores.shape
    if not _labels_fit(graph.label, scores.shape[1]):
        raise InputError(f"the graph's labels must lie in 1..{scores.shape[1]}")
    check_trellis(len(scores), graph.num_states)
    if graph.num_states == 0:
        return -math.inf
    if scores.dtype == np.float32 and 8 * len(scores) * graph.num_states <= ONE_STRETCH_BYTES:
        total = scaled_occupancy(graph, np.ascontiguousarray(scores), out, weight)
        if not math.isnan(total):
            return total
    occupancy = np.zeros_like(out)
    total = _in_logs(graph, scores, occupancy)
    occupancy *= weight
    out += occupancy
    return total


def has_path(graph: Graph, num_arcs: int) -> bool:
    return _reaches_final(graph.start, graph.source, graph.target, graph.final, num_arcs)


@kernel
def _labels_fit(label: Ints, columns: int) -> bool:
    fit = True
    for each in label:
        fit &= 1 <= each <= columns
    return fit


@kernel
def _reaches_final(start: int, source: Ints, target: Ints, final: Floats, steps: int) -> bool:
    reached = np.zeros((2, len(final)), np.bool_)
    reached[0, start] = True
    for step in range(steps):
        here = step % 2
        onward = 1 - step % 2
        changed = False
        for s in range(len(final)):
            reached[onward, s] = False
        for a in range(len(source)):
            reached[onward, target[a]] |= reached[here, source[a]]
        for s in range(len(final)):
            changed |= reached[0, s] != reached[1, s]
        if not changed:
            break
    found = False
    for s in range(len(final)):
        found |= reached[steps % 2, s] and final[s] > -math.inf
    return found


def _in_logs(graph: Graph, x: Floats, occupancy: Floats) -> float:
    arcs = graph.first_arc, graph.target, graph.label, graph.score
    parts = stretches(len(x), 8 * graph.num_states, 8 * graph.num_states)
    beta = np.empty((parts[0][1] + 1, graph.num_states))
    ends = [graph.final]
    for start, stop in reversed(parts):
        beta[stop - start] = ends[-1]
        _backward(*arcs, x[start:stop], beta)
        ends.append(beta[0].copy())
    if (total := float(ends.pop()[graph.start])) == -math.inf:
        return total
    posterior: Floats = np.zeros(graph.num_states)
    posterior[graph.start] = 1.0
    for start, stop in parts:
        beta[stop - start] = ends.pop()
        if start:
            _backward(*arcs, x[start:stop], beta)
        posterior = _forward(*arcs, x[start:stop], beta, posterior, occupancy[start:stop])
    return total


@kernel
def _backward(first_arc: Ints, target: Ints, label: Ints, score: Floats, x: Floats, beta: Floats) -> None:
    for t in range(len(x) - 1, -1, -1):
        for s in range(beta.shape[1]):
            total = -math.inf
            for a in range(first_arc[s], first_arc[s + 1]):
                total = log_add(total, score[a] + x[t, label[a] - 1] + beta[t + 1, target[a]])
            beta[t, s] = total


@kernel
def _forward(
    first_arc: Ints, target: Ints, label: Ints, score: Floats, x: Floats, beta: Floats, here: Floats, occupancy: Floats
) -> Floats:
    """Add the arcs' posteriors to `occupancy`.

    Beta turns arc scores into the probabilities of leaving a state by each arc. So this pass carries the states'
    posteriors, which need no logs, and may pass over states that hold next to none.
    """
    onward = np.zeros(len(here))
    for t in range(len(x)):
        for s in range(len(here)):
            if here[s] > 1e-20:
                for a in range(first_arc[s], first_arc[s + 1]):
                    flow = here[s] * math.exp(score[a] + x[t, label[a] - 1] + beta[t + 1, target[a]] - beta[t, s])
                    occupancy[t, label[a] - 1] += flow
                    onward[target[a]] += flow
            here[s] = 0.0
        here, onward = onward, here
    return here
