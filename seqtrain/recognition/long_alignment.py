"""Aligning a long and loose transcript, in time and memory that follow the length.

1. The recording is recognised with a bigram of the transcript.
2. Where several words in a row agree with the transcript, both are cut.
3. Each part is aligned by itself, and may leave out any of its words and any of its speech.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import IO

import msgspec
import numpy as np

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.prefix_trees import spelled
from seqtrain.recognition.anchors import RUN, anchors
from seqtrain.recognition.spans import in_spans
from seqtrain.recognition.word_aligner import Aligned, WordAligner, Written
from seqtrain.recognition.words import Found
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.scratch import writing_scratch

_BACKOFF = 0.1  # the chance that the next word is not one that follows in the transcript
_SHORTEST_PART = 10  # seconds
_LONGEST_PART = 90
_MOST_WORDS = 600  # in a part
_IN_MEMORY = 1 << 26  # bytes of scores


def align_text(aligner: WordAligner, text: Sequence[Written], pieces: Iterable[Floats]) -> Aligned:
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        scores = _ScoreFile(file)
        heard = _heard_words(aligner, text, scores.keeping(pieces))
        whole = Aligned({}, np.zeros(scores.frames, bool))
        cuts = [(0, 0), *_cuts(heard, text, round(_SHORTEST_PART / aligner.frame_seconds)), (scores.frames, len(text))]
        for (start, first), (stop, last) in pairwise(cuts):
            _align_part(aligner, text, scores, range(start, stop), range(first, last), whole)
    return whole


class _ScoreFile:
    """The scores wait here between the two passes."""

    def __init__(self, file: IO[bytes]) -> None:
        self.frames = 0
        self._file = file
        self._columns = 0

    def keeping(self, pieces: Iterable[Floats]) -> Iterator[Floats]:
        for piece in pieces:
            self.frames += len(piece)
            self._columns = piece.shape[1]
            with writing_scratch():
                self._file.write(piece.astype(np.float32, copy=False).tobytes())
            yield piece

    def read(self, frames: range) -> Floats:
        row_bytes = 4 * self._columns
        self._file.seek(frames.start * row_bytes)
        return np.frombuffer(self._file.read(len(frames) * row_bytes), np.float32).reshape(len(frames), -1)


def _heard_words(aligner: WordAligner, text: Sequence[Written], pieces: Iterable[Floats]) -> list[Found]:
    known = [each.word for each in text if each.is_known]
    lexicon = {word: aligner.lang.lexicon[word] for word in known}
    lang = msgspec.structs.replace(aligner.lang, lexicon=lexicon, unknown=None)
    graph = expand(spelled(_bigram(known, lang), lang), lang.topology, may_add_epsilons=True)
    search = BeamSearch(graph, aligner.columns, SearchSettings(aligner.acoustic_scale, beam=14.0, max_active=2000))
    names = ["", *lexicon]

    def words_of(scores: Floats) -> list[Found]:
        best = search.decode(scores)
        return [] if isinstance(best, Skip) else aligner.force([names[word] for word in best.words], scores) or []

    return list(in_spans(words_of, pieces, aligner.frame_seconds))


def _bigram(words: Sequence[str], lang: Lang) -> Graph:
    """Build an acceptor whose state w comes after word w. All back off to state 0, and may end."""
    ids = [lang.word_ids[word] for word in words]
    counts = Counter(ids)
    arcs = [(0, word, word, math.log(count / len(ids))) for word, count in counts.items()]
    arcs += [(word, 0, 0, math.log(_BACKOFF)) for word in counts]
    arcs += [
        (before, word, word, math.log((1 - _BACKOFF) * count / counts[before]))
        for (before, word), count in Counter(pairwise(ids)).items()
    ]
    source, target, label, score = zip(*arcs, strict=True)
    return Graph.of(0, source, target, label, label, score, np.zeros(len(counts) + 1))


def _cuts(heard: Sequence[Found], text: Sequence[Written], shortest: int) -> Iterator[tuple[int, int]]:
    """Yield a frame and a place in the text, in the middle of two runs in a row, and not too close together."""
    chain = anchors([each.word for each in heard], [each.word for each in text])
    last_frame = 0
    for (heard_place, text_place), following in zip(chain, chain[RUN:], strict=False):
        if following == (heard_place + RUN, text_place + RUN):
            frame = (heard[following[0] - 1].end + heard[following[0]].start) // 2
            if frame >= last_frame + shortest:
                last_frame = frame
                yield frame, following[1]


def _align_part(
    aligner: WordAligner, text: Sequence[Written], scores: _ScoreFile, frames: range, places: range, whole: Aligned
) -> None:
    """Add a part to `whole`. A long one has nothing sure inside, so it goes in steps, with its outer words."""
    steps = math.ceil(len(frames) * aligner.frame_seconds / _LONGEST_PART)
    for step in range(steps):
        own = frames[step * len(frames) // steps : (step + 1) * len(frames) // steps]
        tried = sorted({*places[: _MOST_WORDS // 2], *places[-_MOST_WORDS // 2 :]})
        part = aligner.match([text[place] for place in tried], scores.read(own))
        whole.is_unwritten[own.start : own.stop] = part.is_unwritten
        whole.words.update({tried[index]: found.shifted(own.start) for index, found in part.words.items()})
        if part.words:
            places = range(tried[max(part.words)] + 1, places.stop)
