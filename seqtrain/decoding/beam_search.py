"""Viterbi beam search over a graph: the best path, and the lattice around it."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.decoding.search_graph import SearchGraph
from seqtrain.decoding.token_passing import NO_FRAME, Pruning
from seqtrain.decoding.trellis import Piece, Trellis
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


@dataclass(frozen=True)
class BestPath:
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
        self.graph = SearchGraph.of(graph, column_of_label, settings.insertion_penalty)
        self.settings = settings

    def decode(self, scores: Floats, *, lattice: bool = False) -> BestPath | Skip:
        graph = self.graph
        settings = self.settings
        self.check_columns(scores.shape[1])
        beam = float(settings.lattice_beam) if lattice else 0.0
        trellis = self.start(beam, LATTICE_PIECE if lattice else 0, is_wide=lattice)
        paths = []
        lattices = []
        for piece in trellis.search(scores, settings.acoustic_scale):
            if isinstance(piece, Skip):
                return piece
            paths.append(piece.best_arcs())
            if not lattice:
                continue
            found = self.raw_lattice(piece, scores)
            if not isinstance(found, Skip):
                found, reached = self.determinised(found)
                beam = min(beam, reached)
            if isinstance(found, Skip):
                return found
            lattices.append(found)
        arcs = np.concatenate(paths)
        whole = joined(lattices) if lattice else None
        return BestPath(graph.label[arcs], graph.word[arcs], trellis.score, trellis.is_final, whole, beam)

    def start(self, lattice_beam: float, shortest_piece: int, is_wide: bool) -> Trellis:
        settings = self.settings
        min_active = 200 if is_wide else 20  # as in Kaldi's decoders with lattices, and without
        pruning = Pruning(float(settings.beam), min_active, settings.max_active, float(lattice_beam))
        return Trellis(self.graph, pruning, shortest_piece)

    def check_columns(self, columns: int) -> None:
        if columns < self.graph.num_columns:
            raise InputError(f"the graph needs {self.graph.num_columns} columns of scores, but there are {columns}")

    def determinised(self, raw: Lattice) -> tuple[Lattice | Skip, float]:
        """Keep one path for each word sequence. Also give the beam that was reached."""
        return determinise(raw, raw.scores(self.settings.acoustic_scale), self.settings.lattice_beam)

    def raw_lattice(self, piece: Piece, scores: Floats, first_frame: int = 0) -> Lattice | Skip:
        """Make a state of each token, and an arc of each link. So it keeps every alignment, and words at their times.

        Acoustic scores are stored unscaled, as in Kaldi. Graph scores include the insertion penalty.
        """
        graph = self.graph
        links = piece.links
        arcs = graph.arcs.table[links["arc"]]
        emits = links["frame"] != NO_FRAME
        closing = np.zeros(len(piece.ends), np.int32)
        both = np.zeros((len(links) + len(closing), 2))
        both[:, 0] = np.r_[arcs["score"], piece.ending]
        both[np.flatnonzero(emits), 1] = scores[links["frame"][emits] - first_frame, arcs["column"][emits]]
        end = int(links["target"].max()) + 1
        source = np.r_[links["source"], piece.ends]
        target = np.r_[links["target"], closing + end]
        word = np.r_[graph.word[links["arc"]], closing]
        label = graph.label[links["arc"][emits]]
        return build_lattice(int(source[0]), end, source, target, word, both, offsets_of(np.r_[emits, closing]), label)
