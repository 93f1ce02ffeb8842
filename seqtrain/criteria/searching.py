"""Criteria that find a part of their supervision in the scores, and what they share: the aligner and the statistics."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from seqtrain.criteria.protocol import Criterion, Derivative, Supervision
from seqtrain.criteria.totals import NO_RIVAL, UTTERANCES, WORD_ERRORS, WORDS
from seqtrain.decoding.alignment import align
from seqtrain.decoding.token_passing import Pruning
from seqtrain.supervision.search_space import Transcript
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip

_BEAM = 12.0
_LATTICE_BEAM = 6.0
_MAX_ACTIVE = 2000
_MIN_ACTIVE = 20


class Searching(Criterion[Supervision]):
    """`compute` searches first. Its gradient is that of the loss with the result of the search held fixed."""

    @abstractmethod
    def search(self, scores: Floats, supervision: Supervision) -> Supervision | Skip:
        """Complete the supervision from the scores. One that is complete already comes back as it is."""

    @abstractmethod
    def derivative(self, scores: Floats, complete: Supervision) -> Derivative | Skip: ...

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Supervision]) -> list[Derivative | Skip]:
        results = []
        for x, supervision in zip(scores, supervisions, strict=True):
            complete = self.search(x, supervision)
            results.append(complete if isinstance(complete, Skip) else self.derivative(x, complete))
        return results


def pruning_of(sources: Sources) -> Pruning:
    settings = sources.settings
    return Pruning(
        beam=settings.beam or _BEAM,
        min_active=_MIN_ACTIVE,
        max_active=settings.max_active or _MAX_ACTIVE,
        lattice_beam=settings.lattice_beam or _LATTICE_BEAM,
    )


def aligned_ids(sources: Sources, transcript: Transcript, scores: Floats, acoustic_scale: float) -> Ints | Skip:
    """Find the transition-id of each frame on the transcript's best path."""
    assert sources.transitions is not None
    found = align(transcript.graph, sources.transitions.pdf, sources.search_space.lang.is_pause, scores, acoustic_scale)
    return found if isinstance(found, Skip) else found.ids.astype(np.int32)


def search_statistics(best_path_errors: int, words: int, has_rival: bool) -> dict[str, float]:
    return {f"best path {WORD_ERRORS}": best_path_errors, WORDS: words, NO_RIVAL: float(not has_rival), UTTERANCES: 1}
