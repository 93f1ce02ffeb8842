"""Forced alignment, and the times of the words."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.fsa.graph import Graph
from seqtrain.util.arrays import Flags, Floats, Ints
from seqtrain.util.errors import Skip

_BEAMS = 50.0, 1e30  # the second, with no pruning, only if the first loses the end


class WordSpan(NamedTuple):
    word: int
    start: int  # frames
    end: int


class Alignment(NamedTuple):
    ids: Ints  # the transition-id of each frame
    words: list[WordSpan]


def align(graph: Graph, pdf_of_id: Ints, is_pause: Flags, scores: Floats, acoustic_scale: float) -> Alignment | Skip:
    """Find the best path of `[T, V]` scores through a graph that has each word's label on its first frame.

    A word ends at its last frame that is not silence or blank, which `is_pause` tells by transition-id.
    """
    for beam in _BEAMS:
        found = BeamSearch(graph, pdf_of_id, SearchSettings(acoustic_scale, beam, max_active=1 << 30)).decode(scores)
        if isinstance(found, Skip):
            return found
        if found.is_final:
            emits = found.labels != 0
            ids = found.labels[emits]
            return Alignment(ids, _timed_words(found.outputs[emits], is_pause[ids]))
    return Skip("too few frames", f"the words do not fit in {len(scores)}")


def _timed_words(word_starting: Ints, is_pause: Flags) -> list[WordSpan]:
    """Find where each word starts and ends. Both arrays are by frame."""
    words = []
    for start, limit in pairwise([*np.flatnonzero(word_starting).tolist(), len(is_pause)]):
        spoken = np.flatnonzero(~is_pause[start:limit])
        end = start + int(spoken[-1]) + 1 if len(spoken) else limit
        words.append(WordSpan(int(word_starting[start]), start, end))
    return words
