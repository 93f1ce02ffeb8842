"""Aligning a loose transcript with a transducer, which has no scores by frame for a graph to read.

1. The recording is recognised, and the words that agree with the transcript take their times.
2. The words between two of those are forced through the frames between them, if something like them was heard there.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np

from seqtrain.criteria.transducer import Summed
from seqtrain.decoding.error_rate import aligned_words
from seqtrain.graphs.units import Units
from seqtrain.kernels.softmax import log_softmax
from seqtrain.model.model import Model
from seqtrain.recognition.anchors import anchors
from seqtrain.recognition.long_alignment import kept_in
from seqtrain.recognition.word_aligner import Aligned, Written
from seqtrain.runtime.device import beside, on_host
from seqtrain.scorers.protocol import Scorer
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import TimedWord
from seqtrain.search.transducer_search import TransducerSearch
from seqtrain.transducer.decoding import Emission
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.row_file import RowFile
from seqtrain.util.text import plain_words

_MOST_PAIRED = 2000  # words on each side, between two anchors
_MOST_FORCED = 30  # words
_MOST_MISHEARD = 6  # in a row. A longer stretch of other words is another text, unless the model finds it likely.
_LIKELY = 0.2
_LONGEST_GAP = 30  # seconds


def align_with_transducer(model: Model[Scorer], text: Sequence[Written], pieces: Iterable[Floats]) -> Aligned:
    search = TransducerSearch(model, SearchOptions())
    with closing(RowFile(model.outputs.columns)) as encoded:
        heard = list(search.timed(kept_in(encoded, pieces)))
        whole = Aligned({}, np.zeros(len(encoded), bool))
        agreed = list(_agreed([_said(each.word) for each in heard], [_said(each.word) for each in text]))
        for (left, first), (right, last) in pairwise([(-1, -1), *agreed, (len(heard), len(text))]):
            between = heard[left + 1 : right]
            start = heard[left].end if left >= 0 else 0
            stop = heard[right].start if right < len(heard) else len(encoded)
            places = range(first + 1, last)
            if places and start < stop <= start + _LONGEST_GAP / model.frame_seconds and len(places) <= _MOST_FORCED:
                forced = _forced(model, search, [text[place] for place in places], encoded[start:stop], start)
                if _is_plausible(forced, between, has_neighbour=bool(agreed)):
                    whole.words.update(zip(places, forced, strict=True))
            if first + 1 not in whole.words or not places:
                for word in between:
                    whole.is_unwritten[word.start : word.end] = True
            if right < len(heard):
                whole.words[last] = heard[right]._replace(word=text[last].word)
    return whole


def _said(word: str) -> str:
    return " ".join(plain_words([word]))


def _agreed(heard: list[str], text: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the places of the words that both have. With no anchor beside it, a word may agree by chance."""
    chain = anchors(heard, text)
    for (left, first), (right, last) in pairwise([(0, 0), *chain, (len(heard), len(text))]):
        if max(right - left, last - first) > _MOST_PAIRED:
            right, last = min(right, left + _MOST_MISHEARD), min(last, first + _MOST_MISHEARD)
        pairs = aligned_words(text[first:last], heard[left:right])
        is_right = [written == found for written, found in pairs]
        for step, (written, found) in enumerate(pairs):
            nearby = is_right[max(0, step - _MOST_MISHEARD) : step + _MOST_MISHEARD + 1]
            if is_right[step] and 3 * sum(nearby) >= len(nearby):
                yield left, first
            left += found is not None
            first += written is not None


def _is_plausible(forced: Sequence[TimedWord], heard: Sequence[TimedWord], has_neighbour: bool) -> bool:
    is_alike = has_neighbour and 0 < len(heard) <= 2 * len(forced) + 1 and len(forced) <= 2 * len(heard) + 1
    if is_alike and 0 < len(forced) <= _MOST_MISHEARD:
        return True
    return bool(forced) and float(np.median([word.confidence for word in forced])) >= _LIKELY


def _forced(
    model: Model[Scorer], search: TransducerSearch, words: Sequence[Written], encoded: Floats, start: int
) -> list[TimedWord]:
    """Put each label in the frame where it is likeliest. A word that cannot be spelled is an unknown sound."""
    units = model.outputs.units
    joint = model.scorer.joint
    assert units is not None and joint is not None
    if len(encoded) < len(words):
        return []
    labels = units.encode([_usual_spelling(each.word, units) for each in words], None)
    if isinstance(labels, Skip):
        return _evenly(words, start, len(encoded))
    (summed,) = Summed.of_each(joint, [beside(joint.head.bias, encoded, np.float32)], [labels])
    posteriors = on_host(summed.posteriors)[:, :-1, 1]
    if not posteriors.any():
        return []
    frames = np.maximum.accumulate(posteriors.argmax(axis=0))
    logits = joint.stepping().logits(encoded[frames], on_host(summed.tiles.predicted)[:-1])
    confidences = np.exp(log_softmax(logits[:, 1 : model.outputs.count]))[np.arange(len(labels)), labels - 1]
    emissions = map(Emission, labels.tolist(), (start + frames).tolist(), [0] * len(labels), confidences.tolist())
    timed = search.words_of(list(emissions), start, start + len(encoded))
    if len(timed) != len(words) or timed[-1].end > start + len(encoded):
        return _evenly(words, start, len(encoded))
    return [found._replace(word=written.word) for found, written in zip(timed, words, strict=True)]


def _usual_spelling(word: str, units: Units) -> str:
    """A model that has both cases would hardly write capitals."""
    return word.lower() if word.isupper() and len(word) > 1 and units.spell(word.lower()) else word


def _evenly(words: Sequence[Written], start: int, frames: int) -> list[TimedWord]:
    edges = [start + place * frames // len(words) for place in range(len(words) + 1)]
    return [TimedWord(each.word, *times, 0.0) for each, times in zip(words, pairwise(edges), strict=True)]
