"""CTC's prefix beam search: the likeliest label sequences, with no graph.

A prefix has two scores, the logs of the summed probabilities of its alignments that end in blank and in its last label.
At each frame a prefix stays as it is, by a blank or a repeat, or grows by a label. Where it grows into another
prefix of the beam, their alignments are added up. That sum is what a search for the best path lacks.
"""

import heapq
import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.kernels.jit import kernel
from seqtrain.kernels.scalar import log_add
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

MAX_PREFIXES = 1000
PrefixCount = Annotated[int, Meta(ge=1, le=MAX_PREFIXES)]

_STAYS = 0  # in place of the label by which a prefix grows


def best_prefixes(scores: Floats, count: int, beam: float = math.inf) -> list[Ints]:
    """Find up to `count` label sequences, best first. Column 0 of the `[T, V]` scores is blank.

    The scores need not be normalised. A prefix that falls more than `beam` below the best one is dropped.
    """
    if not 1 <= count <= MAX_PREFIXES:
        raise InputError(f"the search can keep 1 to {MAX_PREFIXES:,} prefixes, not {count:,}")
    parent, label, best = _search(np.ascontiguousarray(scores, np.float32), count, float(beam))
    return [_spelled(parent, label, node) for node in best]


@kernel
def _spelled(parent: Ints, label: Ints, node: int) -> Ints:
    labels = [np.int32(0) for _ in range(0)]
    while node:
        labels.append(np.int32(label[node]))
        node = parent[node]
    return np.array(labels[::-1])


@kernel
def _search(x: Floats, count: int, beam: float) -> tuple[Ints, Ints, Ints]:
    """Return the tree of prefixes, whose node 0 is the empty one, and the nodes of the best."""
    columns = x.shape[1]
    parent = [-1]
    label = [0]
    child = {-1: 0}  # by parent * columns + label
    place = [0]  # by node: where it is in the beam, or -1
    alive = [(0, 0.0, -math.inf)]  # a node, and its scores that end in blank and in its label
    merges = np.zeros((count, columns), np.bool_)  # this prefix grows by this label into another of the beam
    for row in x:
        stays = [(0.0, 0.0) for _ in range(0)]
        best = [(0.0, 0, 0) for _ in range(0)]  # a heap of the score, the place in the beam, and the label
        for i, (node, in_blank, in_label) in enumerate(alive):
            blank = log_add(in_blank, in_label) + row[0]
            repeat = in_label + row[label[node]]
            if node and place[parent[node]] >= 0:
                merges[place[parent[node]], label[node]] = True
                before, its_blank, its_label = alive[place[parent[node]]]
                grown = its_blank if label[before] == label[node] else log_add(its_blank, its_label)
                repeat = log_add(repeat, grown + row[label[node]])
            stays.append((blank, repeat))
            heapq.heappush(best, (log_add(blank, repeat), i, _STAYS))

        floor = max(best)[0] - beam
        for i, (node, in_blank, in_label) in enumerate(alive):
            total = log_add(in_blank, in_label)
            for k in range(1, columns):
                score = (in_blank if k == label[node] else total) + row[k]
                if score > floor and not merges[i, k]:
                    heapq.heappush(best, (score, i, k))
                    if len(best) > count:
                        floor = max(floor, heapq.heappop(best)[0])
            merges[i] = False
            place[node] = -1

        floor = max(best)[0] - beam
        ranked = [heapq.heappop(best) for _ in range(len(best))][::-1]
        survivors = [(0, 0.0, 0.0) for _ in range(0)]
        for score, i, k in ranked:
            if survivors and not score > floor:
                break
            node = alive[i][0]
            if k == _STAYS:
                survivors.append((node, *stays[i]))
                continue
            if node * columns + k not in child:
                child[node * columns + k] = len(parent)
                parent.append(node)
                label.append(k)
                place.append(-1)
            survivors.append((child[node * columns + k], -math.inf, score))
        alive = survivors
        for i in range(len(alive)):
            place[alive[i][0]] = i
    return np.array(parent), np.array(label), np.array([each[0] for each in alive])
