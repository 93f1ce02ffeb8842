"""The lattice of a transcript's rivals, made from the scores at hand.

1. The beam search keeps every step of a path that is within the lattice beam. A step is an arc of the graph at a time.
2. The reference alignment is followed through the same graph, which gives its steps, and so its graph score.
3. The lattice is the union of both, and a state is a state of the graph at a time. So the reference is there exactly
   once, and where the search has lost it, it leaves the other paths for only as long as it must.

The lattice is not determinised: a word sequence keeps all its alignments that are within the beam.
"""

import math

import numpy as np

from seqtrain.decoding.search_graph import Arcs, SearchGraph
from seqtrain.decoding.token_passing import NO_FRAME, Pruning
from seqtrain.decoding.trellis import Trellis
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.lattice import Lattice, build_lattice
from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.kernels.scalar import Integer
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import Skip

# A state of the graph, the words so far, the score, the node before, and the arc from there.
_Node = tuple[Integer, int, float, int, Integer]


class RivalSearch:
    """Several threads may search at once."""

    def __init__(self, graph: Graph, pdf_of_id: Ints, acoustic_scale: float, lm_scale: float, pruning: Pruning) -> None:
        self._graph = SearchGraph.of(graph, pdf_of_id, 0.0)
        self._scaled = self._graph if lm_scale == 1 else SearchGraph.of(graph.scaled(lm_scale), pdf_of_id, 0.0)
        self._acoustic_scale = acoustic_scale
        self._pruning = pruning
        arcs_by_state = np.diff(graph.first_arc)
        self._source = np.repeat(np.arange(graph.num_states, dtype=np.int32), arcs_by_state)

    def lattice(self, scores: Floats, reference: Ints, words: Ints) -> Lattice | Skip:
        """Search `[T, V]` scores. `reference` has the transition-id of each frame, and says `words`."""
        graph = self._graph
        own_arcs = _follow(graph.arcs, graph.label, graph.word, graph.final, reference, words)
        if len(own_arcs) == 0:
            return Skip("transcript not in the graph", "the graph has no path for its alignment")
        trellis = Trellis(self._scaled, self._pruning, shortest_piece=len(scores))
        (piece,) = trellis.search(scores, self._acoustic_scale)
        if isinstance(piece, Skip):
            return piece

        links = piece.links[1:]  # the first enters the start state
        arcs = np.r_[links["arc"], own_arcs]
        times = np.r_[np.maximum.accumulate(links["frame"]) - NO_FRAME, np.cumsum(graph.label[own_arcs] != 0)]
        steps = np.unique(times.astype(np.int64) << 32 | arcs)
        return self._of_steps(steps >> 32, steps & 0xFFFFFFFF, scores)

    def _of_steps(self, times: Ints, arcs: Ints, scores: Floats) -> Lattice | Skip:
        """Join the steps, each an arc and the time at which it ends. Acoustic scores are stored unscaled."""
        graph = self._graph
        table = graph.arcs.table[arcs]
        emits = graph.label[arcs] != 0
        places = np.r_[(times - emits) << 32 | self._source[arcs], times << 32 | table["target"]]
        places, numbers = np.unique(places, return_inverse=True)
        source, target = np.split(numbers, 2)
        start = int(np.searchsorted(places, graph.arcs.table["target"][-1]))
        ends = np.flatnonzero(places >> 32 == len(scores))
        closing = np.zeros(len(ends), np.int32)

        both = np.zeros((len(arcs) + len(ends), 2))
        both[:, 0] = np.r_[table["score"], graph.final[places[ends] & 0xFFFFFFFF]]
        both[np.flatnonzero(emits), 1] = scores[times[emits] - 1, table["column"][emits]]
        joined = np.r_[source, ends], np.r_[target, closing + len(places)], np.r_[graph.word[arcs], closing]
        return build_lattice(
            start, len(places), *joined, both, offsets_of(np.r_[emits, closing]), graph.label[arcs[emits]]
        )


@inline
def _offer(nodes: list[_Node], first: int, node: _Node) -> None:
    """Add a node, unless one from `first` on has come as far with as good a score."""
    for i in range(first, len(nodes)):
        if nodes[i][0] == node[0] and nodes[i][1] == node[1] and nodes[i][2] >= node[2]:
            return
    nodes.append(node)


@helper
def _take_arcs(
    nodes: list[_Node], first: int, n: int, arcs: Arcs, label: Ints, word: Ints, wanted: Integer, words: Ints
) -> None:
    """Extend node n by each arc that has the wanted label, and either no word or the next one."""
    state, said, score, _, _ = nodes[n]
    run = 2 * state + (wanted != 0)
    for a in range(arcs.first[run], arcs.first[run + 1]):
        if label[a] == wanted and (word[a] == 0 or (said < len(words) and word[a] == words[said])):
            arc = arcs.table[a]
            _offer(nodes, first, (np.int64(arc.target), said + (word[a] != 0), score + arc.score, n, np.int64(a)))


@kernel
def _follow(arcs: Arcs, label: Ints, word: Ints, final: Floats, labels: Ints, words: Ints) -> Ints:
    """List the arcs of the best path that reads `labels` and writes `words`, or none if there is no such path."""
    nodes: list[_Node] = [(np.int64(arcs.table[-1].target), 0, 0.0, -1, -1)]
    first = 0
    for t in range(len(labels) + 1):
        n = first
        while n < len(nodes):  # grows as it is read
            _take_arcs(nodes, first, n, arcs, label, word, np.int64(0), words)
            n += 1
        if t < len(labels):
            last = len(nodes)
            for n in range(first, last):
                _take_arcs(nodes, last, n, arcs, label, word, np.int64(labels[t]), words)
            first = last

    best = 0
    best_score = -math.inf
    for n in range(first, len(nodes)):
        state, said, score, _, _ = nodes[n]
        if said == len(words) and score + final[state] > best_score:
            best = n
            best_score = score + final[state]
    path: list[Integer] = [0 for _ in range(0)]
    while best:
        path.append(nodes[best][4])
        best = nodes[best][3]
    return np.array(path[::-1])
