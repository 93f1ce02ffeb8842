"""A CTC model's words with no graph. A word's confidence is the posterior of its spelling, between its neighbours."""

import math
from collections.abc import Iterator

import numpy as np

from seqtrain.criteria.ctc import BLANK
from seqtrain.criteria.ctc_loss import utterance_loss
from seqtrain.graphs.units import Units
from seqtrain.graphs.word_pieces import WORD_MARK
from seqtrain.recognition.words import Found
from seqtrain.util.arrays import Floats, Ints


def greedy_words(units: Units | None, scores: Floats) -> list[Found]:
    """With no units, each label is a word, named by its number."""
    best = scores.argmax(axis=1)
    is_label = best != BLANK
    starts = np.flatnonzero(is_label & (np.diff(best, prepend=BLANK) != 0))
    ends = np.flatnonzero(is_label & (np.diff(best, append=BLANK) != 0)) + 1
    labels = best[starts].astype(np.int32)
    places = list(_word_places(units, labels))

    words = []
    for index, (first, last) in enumerate(places):
        before = places[index - 1][1] + 1 if index else 0  # the labels between two words belong to both
        after = places[index + 1][0] if index + 1 < len(places) else len(labels)
        frames = slice(ends[before - 1] if before else 0, starts[after] if after < len(labels) else len(scores))
        loss, _ = utterance_loss(np.ascontiguousarray(scores[frames], np.float32), labels[before:after], BLANK)
        spellings = units.decode(labels[first : last + 1].tolist()) if units else [str(labels[first])]
        if spellings:
            words.append(Found("".join(spellings), int(starts[first]), int(ends[last]), min(1.0, math.exp(-loss))))
    return words


def _word_places(units: Units | None, labels: Ints) -> Iterator[tuple[int, int]]:
    """Yield the places of each word's first and last label."""
    if units is None or units.kind in ("word", "phone"):
        yield from ((place, place) for place in range(len(labels)))
        return
    mark = " " if units.kind == "char" else WORD_MARK
    first = None
    for place, label in enumerate(labels.tolist()):
        symbol = units.symbols[label - 1]
        if first is not None and symbol.startswith(mark):
            yield first, place - 1
            first = None
        if first is None and symbol != mark:
            first = place
        if first is not None and symbol.endswith(mark):
            yield first, place
            first = None
    if first is not None:
        yield first, len(labels) - 1
