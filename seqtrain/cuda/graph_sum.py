"""Forward-backward over each utterance's own graph: LF-MMI's numerator.

The backward pass is the forward pass on reversed frames and arcs, so each utterance has two blocks at once. Then a
block for each frame adds up alpha[source] * exp(score + x) * beta[target] / Z for each arc.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqtrain.cuda.launch import cuda, kernel
from seqtrain.cuda.wide import (
    ONE,
    ZERO,
    normalised,
    put_wide,
    share_of,
    wide_add,
    wide_at,
    wide_exp,
    wide_log,
    wide_multiply,
)
from seqtrain.fsa.graph import Graph
from seqtrain.runtime.device import beside
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError

# The columns of the table that has a row for each utterance.
_ROW, _FRAMES, _STATE, _STATES, _START, _CELL = range(6)


def graph_occupancies(x: Tensor, frames: Ints, graphs: Sequence[Graph]) -> tuple[Tensor, Tensor]:
    """Compute log Z in float64, and the occupancies. `x` is `[rows, V]`, with the utterances end to end."""
    states = np.array([each.num_states for each in graphs])
    first_state = offsets_of(states)
    cells = offsets_of((frames + 1) * states)
    source, target, label, score, final = (
        np.concatenate([getattr(each, name) for each in graphs])
        for name in ("source", "target", "label", "score", "final")
    )
    if len(label) and not 1 <= label.min() <= label.max() <= x.shape[1]:
        raise InputError(f"the graph's labels must lie in 1..{x.shape[1]}")
    shift = np.repeat(first_state[:-1], [each.num_arcs for each in graphs])
    sides = [
        (target + shift, source, np.argsort(target + shift, kind="stable")),
        (source + shift, target, np.arange(len(source))),
    ]
    first_arc = beside(x, [offsets_of(np.bincount(own, minlength=len(final))) for own, _, _ in sides], np.int32)
    arcs = beside(x, [np.column_stack([other, label - 1, own])[order] for own, other, order in sides], np.int32)
    scores = beside(x, [score[order] for _, _, order in sides], np.float64)
    columns = offsets_of(frames)[:-1], frames, first_state[:-1], states, [each.start for each in graphs], cells[:-1]
    table = beside(x, np.column_stack(columns), np.int64)
    sums = x.new_empty((2, 2 * cells[-1]), dtype=torch.float64)
    totals = x.new_empty(len(frames), dtype=torch.float64)
    occupancy = torch.zeros_like(x)
    finals = beside(x, final, np.float64)
    _recursion.launch((len(frames), 2), x, table, first_arc, arcs, scores, finals, sums, width=states.max())
    _occupancy.launch(
        (max(int(frames.max()), 1), len(frames)), x, table, first_arc, arcs, scores, sums, occupancy, totals
    )
    return totals, occupancy


@kernel("float32[2] int64[2] int32[2] int32[3] float64[2] float64[1] float64[2]", threads=1024)
def _recursion(
    x: Floats, table: Ints, first_arc: Ints, arcs: Ints, scores: Floats, final: Floats, sums: Floats
) -> None:
    """Fill `sums`. arcs[side, a] is (the state at its other end, its column, its own state in the batch)."""
    own = table[cuda.blockIdx.x]
    side = cuda.blockIdx.y
    frames = own[_FRAMES]
    states = own[_STATES]
    for s in range(cuda.threadIdx.x, states, cuda.blockDim.x):
        initial = ONE if s == own[_START] else ZERO
        put_wide(sums[side], own[_CELL] + s, wide_exp(final[own[_STATE] + s]) if side else initial)
    for t in range(frames):
        cuda.syncthreads()
        row = own[_ROW] + (frames - 1 - t if side else t)
        cell = own[_CELL] + t * states
        for s in range(cuda.threadIdx.x, states, cuda.blockDim.x):
            total = ZERO
            for a in range(first_arc[side, own[_STATE] + s], first_arc[side, own[_STATE] + s + 1]):
                weight = wide_exp(scores[side, a] + np.float64(x[row, arcs[side, a, 1]]))
                total = wide_add(total, wide_multiply(weight, wide_at(sums[side], cell + arcs[side, a, 0])))
            put_wide(sums[side], cell + states + s, normalised(total))


@kernel("float32[2] int64[2] int32[2] int32[3] float64[2] float64[2] float32[2] float64[1]", threads=128)
def _occupancy(
    x: Floats, table: Ints, first_arc: Ints, arcs: Ints, scores: Floats, sums: Floats, occupancy: Floats, totals: Floats
) -> None:
    t = cuda.blockIdx.x
    own = table[cuda.blockIdx.y]
    frames = own[_FRAMES]
    states = own[_STATES]
    row = own[_ROW] + t
    z = wide_at(sums[1], own[_CELL] + frames * states + own[_START])
    if t == 0 and cuda.threadIdx.x == 0:
        totals[cuda.blockIdx.y] = wide_log(z)
    if t < frames and z[0] > 0:
        for a in range(
            first_arc[1, own[_STATE]] + cuda.threadIdx.x, first_arc[1, own[_STATE] + states], cuda.blockDim.x
        ):
            alpha = wide_at(sums[0], own[_CELL] + t * states + arcs[1, a, 2] - own[_STATE])
            beta = wide_at(sums[1], own[_CELL] + (frames - 1 - t) * states + arcs[1, a, 0])
            weight = wide_exp(scores[1, a] + np.float64(x[row, arcs[1, a, 1]]))
            share = share_of(wide_multiply(wide_multiply(alpha, weight), beta), z)
            if share > 1e-12:
                cuda.atomic.add(occupancy, (row, arcs[1, a, 1]), np.float32(share))
