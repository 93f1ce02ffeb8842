"""Viterbi beam search over a graph: the best path, and the lattice around it."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.decoding.search_graph import SearchGraph
from seqtrain.decoding.token_passing import NO_FRAME, Pruning
from seqtrain.decoding.trellis import Piece, Trellis, best_arcs
from seqtrain.fsa.determinise import determinise
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.lattice import Lattice, build_lattice, joined
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.settings import Count, Positive, Settings

LATTICE_PIECE = 1000  # frames. A longer lattice is determinised in pieces, cut where all its paths meet.

Penalty = Annotated[float, Meta(ge=-1e6, le=1e6)]


class SearchSettings(Settings, frozen=True):
    acoustic_scale: Positive = 1.0
    beam: Positive = 16.0
    max_active: Count = 7000
    insertion_penalty: Penalty = 0.0
    lattice_beam: Positive = 8.0
    blank_margin: Positive = 10.0  # by which CTC's blank must lead every other output for a frame to be surely blank
    blank_penalty: Penalty = 0.0  # taken from the score of CTC's blank in every frame


@dataclass(frozen=True)
class Hypothesis:
    labels: Ints  # of the best path's arcs, as is `outputs`
    outputs: Ints
    score: float
    is_final: bool  # if not, no token reached a final state and this is the best of the others
    lattice: Lattice | None
    lattice_beam: float  # narrower than was asked for, if some of the lattice would have grown too large

    @property
    def words(self) -> list[int]:
        return self.outputs[self.outputs != 0].tolist()


class BeamSearch:
    """Several threads may search at once."""

    def __init__(self, graph: Graph, column_of_label: Ints, settings: SearchSettings) -> None:
        self._graph = SearchGraph.of(graph, column_of_label, settings.insertion_penalty)
        self.settings = settings

    def decode(self, scores: Floats, *, lattice: bool = False, determinised: bool = True) -> Hypothesis | Skip:
        """Where it is not `determinised`, a lattice keeps every alignment, and its words stay at their times."""
        graph = self._graph
        settings = self.settings
        if scores.shape[1] < graph.num_columns:
            raise InputError(f"the graph needs {graph.num_columns} columns of scores, but there are {scores.shape[1]}")
        if settings.blank_penalty:
            scores = scores.copy()
            scores[:, 0] -= settings.blank_penalty
        min_active = 200 if lattice else 20  # as in Kaldi's two decoders
        beam = float(settings.lattice_beam) if lattice else 0.0
        trellis = Trellis(graph, Pruning(float(settings.beam), min_active, settings.max_active, beam))
        paths = []
        lattices = []
        for piece in trellis.search(scores, settings.acoustic_scale, LATTICE_PIECE if lattice else 0):
            if isinstance(piece, Skip):
                return piece
            paths.append(best_arcs(piece.links, int(piece.ends[0])))
            if not lattice:
                continue
            raw = self._raw_lattice(piece, scores)
            if isinstance(raw, Skip):
                return raw
            if determinised:
                raw, reached = determinise(raw, raw.scores(settings.acoustic_scale), settings.lattice_beam)
                if isinstance(raw, Skip):
                    return raw
                beam = min(beam, reached)
            lattices.append(raw)
        arcs = np.concatenate(paths)
        whole = joined(lattices) if lattice else None
        return Hypothesis(graph.label[arcs], graph.word[arcs], trellis.score, trellis.is_final, whole, beam)

    def _raw_lattice(self, piece: Piece, scores: Floats) -> Lattice | Skip:
        """Make a state of each token, and an arc of each link.

        Acoustic scores are stored unscaled, as in Kaldi. Graph scores include the insertion penalty.
        """
        graph = self._graph
        links = piece.links
        arcs = graph.arcs.table[links["arc"]]
        emits = links["frame"] != NO_FRAME
        closing = np.zeros(len(piece.ends), np.int32)
        both = np.zeros((len(links) + len(closing), 2))
        both[:, 0] = np.r_[arcs["score"], piece.ending]
        both[np.flatnonzero(emits), 1] = scores[links["frame"][emits], arcs["column"][emits]]
        end = int(links["target"].max()) + 1
        source = np.r_[links["source"], piece.ends]
        target = np.r_[links["target"], closing + end]
        word = np.r_[graph.word[links["arc"]], closing]
        label = graph.label[links["arc"][emits]]
        return build_lattice(int(source[0]), end, source, target, word, both, offsets_of(np.r_[emits, closing]), label)
