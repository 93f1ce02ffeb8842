"""Pruned determinisation of a lattice on its words: each word sequence keeps its best path, and no other.

1. A node is a path from the start: an arc, and the node before. Nodes form a tree.
2. A new state stands for a word sequence. It holds the best node for each old state that the last word leads to.
3. Those nodes share a deepest ancestor, the state's root. A new arc is the stretch of path from one root to the next.
4. Two word sequences whose nodes lie the same way beyond their roots have the same future, and share a state.
5. States are expanded best first, and a new arc is dropped if the best path through it falls outside the beam.
"""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from seqtrain.arrays import Floats, Ints, offsets_of, ranges
from seqtrain.errors import Skip
from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kernels.jit import inline, kernel

_MAX_NODES = 4_000_000  # past this the worst states stay unexpanded, as if the beam were narrower
_END = -1


def best_completions(lattice: Lattice, score: Floats) -> Floats:
    """For each state, the score of its best way to the end."""
    return _best_completions(lattice.num_states, lattice.source, lattice.target, score)


def determinise(lattice: Lattice, score: Floats, beam: float) -> Lattice | Skip:
    """`score` is by arc, and decides which path is best."""
    beta = best_completions(lattice, score)
    states, arcs, path = _subsets(lattice.first_arc, lattice.target, lattice.word, score, beta, beta[0] - beam - 1e-6)
    source, target, word, length = arcs.T.astype(np.int32)
    owner, counts = np.repeat(np.arange(len(arcs)), length), np.diff(lattice.first_label)[path]
    sums = [np.bincount(owner, each[path], len(arcs)) for each in (lattice.graph_score, lattice.acoustic_score)]
    first_label = offsets_of(np.bincount(owner, counts, len(arcs)).astype(np.int64))
    label, target = lattice.label[ranges(lattice.first_label[path], counts)], np.where(target == _END, states, target)
    return build_lattice(0, states, source, target, word, np.column_stack(sums), first_label, label)


@kernel
def _best_completions(states: int, source: Ints, target: Ints, score: Floats) -> Floats:
    beta = np.full(states, -math.inf)
    beta[states - 1] = 0.0
    for a in range(len(source) - 1, -1, -1):
        beta[source[a]] = max(beta[source[a]], score[a] + beta[target[a]])
    return beta


class _Node(NamedTuple):
    state: Any
    parent: int
    arc: int
    score: float
    hash: Any  # the sum of its arcs' hashes, so a difference of two identifies a stretch of path


@inline
def _hashed(x: Any) -> Any:
    x = (x + 1) * -7046029254386353131
    x = (x ^ (x >> 31) & 0x1FFFFFFFF) * -4658895280553007687
    return x ^ (x >> 29) & 0x7FFFFFFFF


@inline
def _extended(nodes: list[_Node], parent: int, arc: int, target: Ints, score: Floats) -> _Node:
    return _Node(
        np.int64(target[arc]), parent, arc, nodes[parent].score + score[arc], nodes[parent].hash + _hashed(arc)
    )


@kernel
def _closure(
    members: list[int], nodes: list[_Node], first_arc: Ints, target: Ints, word: Ints, score: Floats, best: Ints
) -> tuple[list[tuple[Any, Any, float, int, int]], int]:
    """Follow the arcs that have no word. Returns the ways out by a word, sorted, and the node at the end, if any."""
    frontier = [nodes[node].state for node in members]
    heapq.heapify(frontier)
    for node in members:
        best[nodes[node].state] = node
    exits, ending = [(0, 0, 0.0, 0, 0) for _ in range(0)], _END
    while frontier:
        state = heapq.heappop(frontier)  # in topological order, so its best node is known
        node, best[state] = best[state], -1
        ending = node if state == len(best) - 1 else ending
        for a in range(first_arc[state], first_arc[state + 1]):
            onward = _extended(nodes, node, a, target, score)
            if word[a]:
                exits.append((np.int64(word[a]), onward.state, -onward.score, node, a))
            elif best[onward.state] < 0 or onward.score > nodes[best[onward.state]].score:
                if best[onward.state] < 0:
                    heapq.heappush(frontier, onward.state)
                best[onward.state] = len(nodes)
                nodes.append(onward)
    exits.sort()
    return exits, ending


@inline
def _common_root(members: list[int], nodes: list[_Node]) -> int:
    root = members[0]
    for node in members:
        while node != root:
            if nodes[node].state >= nodes[root].state:
                node = nodes[node].parent
            else:
                root = nodes[root].parent
    return root


@inline
def _stretch(nodes: list[_Node], first: int, last: int, path: list[int]) -> int:
    """Append the arcs between two nodes to `path`, and count them."""
    backward = []
    while last != first:
        backward.append(nodes[last].arc)
        last = nodes[last].parent
    path.extend(backward[::-1])
    return len(backward)


@kernel
def _subsets(
    first_arc: Ints, target: Ints, word: Ints, score: Floats, beta: Floats, floor: float
) -> tuple[int, Ints, Ints]:
    """The number of new states; their arcs as (source, target, word, old arcs); and those old arcs, end to end."""
    nodes = [_Node(0, -1, -1, 0.0, 0)]
    members_of, root_of, alpha, expanded = [[0]], [0], [0.0], [False]
    state_of, queue, best = {0: 0}, [(-beta[0], 0)], np.full(len(beta), -1, np.int64)
    arcs, path = [0 for _ in range(0)], [0 for _ in range(0)]
    while queue:
        rank, state = heapq.heappop(queue)
        if expanded[state] or (len(nodes) > _MAX_NODES and -rank < beta[0] - 1e-6):
            continue
        expanded[state], root = True, root_of[state]
        offset = alpha[state] - nodes[root].score  # the state may have been found by a worse path than its best
        exits, ending = _closure(members_of[state], nodes, first_arc, target, word, score, best)
        if ending != _END and offset + nodes[ending].score >= floor:
            arcs.extend([state, _END, 0, _stretch(nodes, root, ending, path)])

        members, promise = [0 for _ in range(0)], -math.inf
        for i, (label, reached, _, parent, arc) in enumerate(exits):
            if not members or nodes[members[-1]].state != reached:
                members.append(len(nodes))
                nodes.append(_extended(nodes, parent, arc, target, score))
                promise = max(promise, offset + nodes[-1].score + beta[reached])
            if i + 1 < len(exits) and exits[i + 1][0] == label:
                continue
            if promise >= floor:
                new_root, key = _common_root(members, nodes), 1
                for node in members:
                    key = _hashed(key ^ _hashed(nodes[node].state) + nodes[node].hash - nodes[new_root].hash)
                if key not in state_of:
                    state_of[key] = len(root_of)
                    members_of.append(members)
                    root_of.append(new_root)
                    alpha.append(-math.inf)
                    expanded.append(False)
                new = state_of[key]
                alpha[new] = max(alpha[new], offset + nodes[new_root].score)
                heapq.heappush(queue, (-promise, new))
                arcs.extend([state, new, label, _stretch(nodes, root, new_root, path)])
            members, promise = [0 for _ in range(0)], -math.inf
    return len(root_of), np.array(arcs).reshape(-1, 4), np.array(path)
