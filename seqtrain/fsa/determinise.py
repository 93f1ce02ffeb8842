"""Pruned determinisation of a lattice on its words: each word sequence keeps its best path, and no other.

1. A node is a path from the start: an arc, and the node before. Nodes form a tree.
2. A new state stands for a word sequence. It holds the best node for each old state where the next word can start.
3. Those nodes share a deepest ancestor, the state's root. A new arc is the stretch of path from one root to the next.
4. Two word sequences whose nodes lie the same way beyond their roots have the same future, and share a state.
5. States are expanded best first, and a new arc is dropped if the best path through it falls outside the beam.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.util.arrays import Floats, Ints, offsets_of, ranges
from seqtrain.util.errors import Skip

_MAX_NODES = 4_000_000  # past this the worst states stay unexpanded, as if the beam were narrower
_END = -1


def best_completions(lattice: Lattice, score: Floats) -> Floats:
    """Compute for each state the score of its best way to the end."""
    return _best_completions(lattice.num_states, lattice.source, lattice.target, score)


def determinise(lattice: Lattice, score: Floats, beam: float) -> tuple[Lattice | Skip, float]:
    """Keep each word sequence's best path. `score` is by arc, and decides which path is best.

    Also return the beam within which nothing is missing, which is narrower if the work grew past its limit.
    """
    beta = best_completions(lattice, score)
    old = _Arcs(lattice.first_arc, lattice.target.astype(np.int64), lattice.word.astype(np.int64), score)
    states, arcs, path, best_lost = _subsets(old, beta, beta[0] - beam - 1e-6, _MAX_NODES)
    source, target, word, length = arcs.T.astype(np.int32)
    owner = np.repeat(np.arange(len(arcs)), length)
    counts = np.diff(lattice.first_label)[path]
    sums = [np.bincount(owner, each[path], len(arcs)) for each in (lattice.graph_score, lattice.acoustic_score)]
    first_label = offsets_of(np.bincount(owner, counts, len(arcs)).astype(np.int64))
    label = lattice.label[ranges(lattice.first_label[path], counts)]
    target = np.where(target == _END, states, target)
    result = build_lattice(0, states, source, target, word, np.column_stack(sums), first_label, label)
    return result, min(beam, beta[0] - best_lost)


@kernel
def _best_completions(states: int, source: Ints, target: Ints, score: Floats) -> Floats:
    beta = np.full(states, -math.inf)
    beta[states - 1] = 0.0
    for a in range(len(source) - 1, -1, -1):
        beta[source[a]] = max(beta[source[a]], score[a] + beta[target[a]])
    return beta


class _Arcs(NamedTuple):
    first: Ints
    target: Ints
    word: Ints
    score: Floats


class _Node(NamedTuple):
    state: int
    parent: int
    arc: int
    score: float
    hash: int  # the sum of its arcs' hashes, so a difference of two identifies a stretch of path


@inline
def _hashed(x: int) -> int:
    x = (x + 1) * -7046029254386353131
    x = (x ^ (x >> 31) & 0x1FFFFFFFF) * -4658895280553007687
    return x ^ (x >> 29) & 0x7FFFFFFFF


@inline
def _extended(nodes: list[_Node], parent: int, arc: int, old: _Arcs) -> _Node:
    before = nodes[parent]
    return _Node(old.target[arc], parent, arc, before.score + old.score[arc], before.hash + _hashed(arc))


@helper
def _closure(entries: list[int], nodes: list[_Node], old: _Arcs, best: Ints) -> list[int]:
    """Follow the arcs that have no word. Returns the best nodes where a word can start, or the lattice ends."""
    frontier = [nodes[node].state for node in entries]
    heapq.heapify(frontier)
    for node in entries:
        best[nodes[node].state] = node
    members = []
    while frontier:
        state = heapq.heappop(frontier)  # in topological order, so its best node is known
        node = best[state]
        best[state] = -1
        is_member = state == len(best) - 1
        for a in range(old.first[state], old.first[state + 1]):
            onward = _extended(nodes, node, a, old)
            if old.word[a]:
                is_member = True
            elif best[onward.state] < 0 or onward.score > nodes[best[onward.state]].score:
                if best[onward.state] < 0:
                    heapq.heappush(frontier, onward.state)
                best[onward.state] = len(nodes)
                nodes.append(onward)
        if is_member:
            members.append(node)
    return members


@inline
def _exits(members: list[int], nodes: list[_Node], old: _Arcs) -> list[tuple[int, int, float, int, int]]:
    """List the word arcs out of a new state, sorted by word, then by the old state that they reach, then best first."""
    exits = [(0, 0, 0.0, 0, 0) for _ in range(0)]
    for node in members:
        for a in range(old.first[nodes[node].state], old.first[nodes[node].state + 1]):
            if old.word[a]:
                exits.append((old.word[a], old.target[a], -nodes[node].score - old.score[a], node, a))
    heapq.heapify(exits)
    return [heapq.heappop(exits) for _ in range(len(exits))]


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
def _subsets(old: _Arcs, beta: Floats, floor: float, max_nodes: int) -> tuple[int, Ints, Ints, float]:
    """Return the number of new states; their arcs as (source, target, word, count of old arcs); those old arcs; and
    the score of the best path that was given up.
    """
    nodes = [_Node(0, -1, -1, 0.0, 0)]
    best = np.full(len(beta), -1, np.int64)
    members_of = [_closure([0], nodes, old, best)]
    root_of = [0]
    alpha = [0.0]
    expanded = [False]
    state_of = {0: 0}
    queue = [(-beta[0], 0)]
    arcs = [0 for _ in range(0)]
    path = [0 for _ in range(0)]
    best_lost = -math.inf
    while queue:
        rank, state = heapq.heappop(queue)
        if expanded[state]:
            continue
        if len(nodes) > max_nodes and -rank < beta[0] - 1e-6:
            best_lost = max(best_lost, -rank)
            continue
        expanded[state] = True
        root = root_of[state]
        last = members_of[state][-1]
        offset = alpha[state] - nodes[root].score  # the state may have been found by a worse path than its best
        if nodes[last].state == len(beta) - 1:
            arcs.extend([state, _END, 0, _stretch(nodes, root, last, path)])

        exits = _exits(members_of[state], nodes, old)
        entries = [0 for _ in range(0)]
        promise = -math.inf
        mark = len(nodes)
        for i, (word, reached, _, parent, arc) in enumerate(exits):
            if not entries or nodes[entries[-1]].state != reached:
                entries.append(len(nodes))
                nodes.append(_extended(nodes, parent, arc, old))
                promise = max(promise, offset + nodes[-1].score + beta[reached])
            if i + 1 < len(exits) and exits[i + 1][0] == word:
                continue
            if promise >= floor:
                members = _closure(entries, nodes, old, best)
                new_root = _common_root(members, nodes)
                key = 1
                for node in members:
                    key = _hashed(key ^ _hashed(nodes[node].state) + nodes[node].hash - nodes[new_root].hash)
                if key not in state_of:
                    state_of[key] = len(root_of)
                    mark = len(nodes)
                    members_of.append(members)
                    root_of.append(new_root)
                    alpha.append(-math.inf)
                    expanded.append(False)
                new = state_of[key]
                alpha[new] = max(alpha[new], offset + nodes[new_root].score)
                heapq.heappush(queue, (-promise, new))
                arcs.extend([state, new, word, _stretch(nodes, root, new_root, path)])
            del nodes[mark:]  # unless they made a new state
            entries = [0 for _ in range(0)]
            promise = -math.inf
    return len(root_of), np.array(arcs).reshape(-1, 4), np.array(path), best_lost
