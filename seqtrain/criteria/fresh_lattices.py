"""Lattices on the fly: the reference and its rivals come from the very scores that the criterion is given."""

from dataclasses import dataclass

import numpy as np

from seqtrain.criteria.searching import aligned_ids, pruning_of, search_statistics
from seqtrain.decoding.error_rate import edit_distance
from seqtrain.decoding.lattice_paths import best_words, says_only
from seqtrain.decoding.rivals import RivalSearch
from seqtrain.fsa.lattice import Lattice
from seqtrain.supervision.aligned_lattice import AlignedLattice
from seqtrain.supervision.search_space import Transcript
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip, located


@dataclass(frozen=True)
class FreshLattice(AlignedLattice):
    stats: dict[str, float]  # of the search that made it


class FreshLattices:
    def __init__(self, sources: Sources, acoustic_scale: float, lm_scale: float) -> None:
        assert sources.transitions is not None
        space = sources.search_space
        self._sources = sources
        self._pdf_of_id = sources.transitions.pdf
        self._acoustic_scale = acoustic_scale
        self._lm_scale = lm_scale
        with located(space.folder):
            self._search = RivalSearch(space.graph, self._pdf_of_id, acoustic_scale, lm_scale, pruning_of(sources))
        self._phone_started = space.lang.phone_started

    def make(self, scores: Floats, transcript: Transcript) -> FreshLattice | Skip:
        reference = aligned_ids(self._sources, transcript, scores, self._acoustic_scale)
        if isinstance(reference, Skip):
            return reference
        lattice = self._search.lattice(scores, reference, transcript.words)
        if isinstance(lattice, Skip):
            return lattice
        best = best_words(lattice, self._acoustic_scale * lattice.acoustic_score + self._lm_scale * lattice.graph_score)
        errors = edit_distance(transcript.words, np.array(best))
        stats = search_statistics(errors, len(transcript.words), self._has_rival(lattice, reference, transcript.words))
        stats["lattice depth"] = len(lattice.label)
        return FreshLattice(**vars(AlignedLattice.of(lattice, reference, self._pdf_of_id)), stats=stats)

    def _has_rival(self, lattice: Lattice, reference: Ints, words: Ints) -> bool:
        """Look for other words, and for other phones too, since nothing can be learnt from a homophone."""
        phones = self._phone_started[reference]
        phone_by_arc = lattice.sum_by_arc(self._phone_started[lattice.label]).astype(np.int32)
        return not (says_only(lattice, lattice.word, words) or says_only(lattice, phone_by_arc, phones[phones != 0]))
