"""Forced alignment, and the times of the words."""

from typing import NamedTuple

import numpy as np

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.fsa.graph import Graph
from seqtrain.util.arrays import Flags, Floats, Ints
from seqtrain.util.errors import Skip

_BEAMS = 50.0, 1e30  # the second, with no pruning, only if the first loses the end


class TimedWord(NamedTuple):
    word: int
    start: int  # frames
    end: int


def align(
    graph: Graph, pdf_of_id: Ints, is_pause: Flags, scores: Floats, acoustic_scale: float
) -> tuple[Ints, list[TimedWord]] | Skip:
    """The transition-id of each frame, and the words. `graph` has each word's label on its first frame.

    A word ends at its last frame that is not silence or blank, which `is_pause` tells by transition-id.
    """
    for beam in _BEAMS:
        found = BeamSearch(graph, pdf_of_id, SearchSettings(acoustic_scale, beam, 1 << 30)).decode(scores)
        if isinstance(found, Skip) or found.is_final:
            break
    if isinstance(found, Skip):
        return found
    if not found.is_final:
        return Skip("too few frames", f"the words do not fit in {len(scores)}")
    arcs = found.arcs[graph.label[found.arcs] != 0]
    ids = graph.label[arcs]
    starts = np.flatnonzero(graph.word[arcs]).tolist()
    words = []
    for start, limit in zip(starts, [*starts[1:], len(ids)], strict=False):
        spoken = np.flatnonzero(~is_pause[ids[start:limit]])
        words.append(
            TimedWord(int(graph.word[arcs[start]]), start, start + int(spoken[-1]) + 1 if len(spoken) else limit)
        )
    return ids, words
