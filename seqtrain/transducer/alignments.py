"""The sum over a transducer's alignments (Graves, 2012; with durations, Xu et al., 2023).

A cell has the log-probabilities of the blank, of the next label, and of each duration. An arc is a token with a
duration. An alignment starts in (0, 0), and ends with a blank that lands exactly on (T, U).

1. beta(cell) = the log of the sum over its arcs of exp(the arc's score + beta(its target)), from the last cell back.
2. An arc's share of that sum is the chance of taking it from there. So the posteriors flow forward by products alone,
   and no alphas are needed.
"""

import math
from collections.abc import Sequence

import numpy as np

from seqtrain.kernels.jit import kernel
from seqtrain.runtime.device import Array, zeros_beside
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

LEAST_POSTERIOR = 1e-12  # of a cell; less counts as zero


def check_durations(durations: Sequence[int]) -> None:
    if min(durations, default=0) < 0 or max(durations, default=0) < 1 or len(set(durations)) < len(durations):
        raise InputError(f"expected different durations, none below 0 and one above, got {list(durations)}")


def arcs_of(durations: Sequence[int]) -> Ints:
    """List each arc's frames, its token's column (which is also its labels), and its duration's column or 0."""
    if not durations:
        return np.array([(1, 0, 0), (0, 1, 0)])
    kinds = [(frames, token, 2 + place) for place, frames in enumerate(durations) for token in (0, 1)]
    return np.array([(frames, token, column) for frames, token, column in kinds if frames or token])


def sum_alignments(cells: Array, frames: Ints, counts: Ints, durations: Sequence[int]) -> tuple[Array, Array]:
    """Give each utterance's log-probability, and the posterior of each value of the `[N, T, U + 1, 2 + D]` cells.

    All are float64. The posteriors are the gradient; they are zero with no alignment, and NaN where the sum is.
    """
    batch, longest, height, columns = cells.shape
    assert len(frames) == len(counts) == batch and columns == 2 + len(durations)
    assert 0 <= frames.min() <= frames.max() <= longest and 0 <= counts.min() <= counts.max() < height
    arcs = arcs_of(durations)
    if not isinstance(cells, np.ndarray):
        from seqtrain.cuda import transducer

        return transducer.sum_alignments(cells, frames, counts, arcs, LEAST_POSTERIOR)
    posteriors = np.zeros(cells.shape)
    totals = np.empty(batch)
    for n, own in enumerate(np.ascontiguousarray(cells)):
        shares = np.empty((frames[n], counts[n] + 1, len(arcs)))
        totals[n] = _sum_back(own, arcs, shares)
        if math.isnan(totals[n]):
            posteriors[n, : frames[n], : counts[n] + 1] = math.nan
        elif totals[n] > -math.inf and frames[n]:
            _flow_forward(shares, arcs, posteriors[n])
    return totals, posteriors


def sum_each(utterances: Sequence[Array], durations: Sequence[int]) -> list[tuple[float, Array]]:
    """Do the same for `[T, U + 1, 2 + D]` cells of any sizes. A GPU takes them all at once, and a CPU pads none."""
    frames, heights, columns = np.array([cells.shape for cells in utterances]).T
    if isinstance(utterances[0], np.ndarray) and len(utterances) > 1:
        return [result for cells in utterances for result in sum_each([cells], durations)]
    places = [np.s_[n, :length, :height] for n, (length, height) in enumerate(zip(frames, heights, strict=True))]
    padded = zeros_beside(utterances[0], len(utterances), frames.max(), heights.max(), columns[0])
    for place, cells in zip(places, utterances, strict=True):
        padded[place] = cells
    totals, posteriors = sum_alignments(padded, frames, heights - 1, durations)
    return [(total, posteriors[place]) for total, place in zip(totals.tolist(), places, strict=True)]


@kernel
def _sum_back(cells: Floats, arcs: Ints, shares: Floats) -> float:
    frames, height, count = shares.shape
    beta = np.full((frames + arcs[:, 0].max(), height + 1), -np.inf)
    beta[frames, height - 1] = 0
    for t in range(frames - 1, -1, -1):
        for u in range(height - 1, -1, -1):
            best = -np.inf
            for k in range(count):
                later = t + arcs[k, 0]
                token = arcs[k, 1]
                score = cells[t, u, token] + beta[later, u + token]
                if arcs[k, 2]:
                    score += cells[t, u, arcs[k, 2]]
                if math.isnan(score):
                    return math.nan
                shares[t, u, k] = -np.inf if token and later == frames else score
                best = max(best, shares[t, u, k])
            if best == -np.inf:
                continue
            total = 0.0
            for k in range(count):
                gap = shares[t, u, k] - best
                shares[t, u, k] = 1.0 if gap == 0 else math.exp(gap) if gap > -40 else 0.0
                total += shares[t, u, k]
            for k in range(count):
                shares[t, u, k] /= total
            beta[t, u] = best + math.log(total)
    return beta[0, 0]


@kernel
def _flow_forward(shares: Floats, arcs: Ints, posteriors: Floats) -> None:
    frames, height, count = shares.shape
    arriving = np.zeros((frames + arcs[:, 0].max(), height + 1))
    arriving[0, 0] = 1
    for t in range(frames):
        for u in range(height):
            if arriving[t, u] < LEAST_POSTERIOR:
                continue
            for k in range(count):
                flow = arriving[t, u] * shares[t, u, k]
                token = arcs[k, 1]
                arriving[t + arcs[k, 0], u + token] += flow
                posteriors[t, u, token] += flow
                if arcs[k, 2]:
                    posteriors[t, u, arcs[k, 2]] += flow


def has_alignment(frames: int, labels: int, durations: Sequence[int]) -> bool:
    if not durations or {0, 1} <= set(durations):
        return frames > 0
    cells = np.zeros((1, frames, labels + 1, 2 + len(durations)))
    totals, _ = sum_alignments(cells, np.array([frames]), np.array([labels]), durations)
    return bool(frames and totals[0] > -math.inf)
