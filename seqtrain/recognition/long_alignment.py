"""Aligning a long and loose transcript, in time and memory that follow the length.

1. The recording is recognised with a bigram of the transcript.
2. Where several words in a row agree with the transcript, both are cut.
3. Each part is aligned by itself, and may leave out any of its words and any of its speech.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise

import msgspec
import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.prefix_trees import spelled
from seqtrain.recognition.anchors import RUN, anchors
from seqtrain.recognition.word_aligner import Aligned, WordAligner, Written
from seqtrain.search.decoding_graph import DecodingGraph
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import Search, TimedWord
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.row_file import RowFile

_BACKOFF = 0.1  # the chance that the next word is not one that follows in the transcript
_SHORTEST_PART = 10  # seconds
_LONGEST_PART = 90
_MOST_WORDS = 600  # in a part


def align_text(aligner: WordAligner, text: Sequence[Written], pieces: Iterable[Floats]) -> Aligned:
    with closing(RowFile(aligner.model.outputs.count)) as scores:
        heard = list(_search_for(aligner, text).timed(kept_in(scores, pieces)))
        whole = Aligned({}, np.zeros(len(scores), bool))
        shortest = round(_SHORTEST_PART / aligner.model.frame_seconds)
        chain = anchors([each.word for each in heard], [each.word for each in text])
        anchored = np.array([(heard[place].start, written) for place, written in chain], int).reshape(-1, 2)
        cuts = [(0, 0), *_cuts(heard, chain, shortest), (len(scores), len(text))]
        for (start, first), (stop, last) in pairwise(cuts):
            _align_part(aligner, text, scores, range(start, stop), range(first, last), anchored, whole)
    return whole


def kept_in(scores: RowFile, pieces: Iterable[Floats]) -> Iterator[Floats]:
    for piece in pieces:
        scores.append(piece)
        yield piece


def _search_for(aligner: WordAligner, text: Sequence[Written]) -> Search:
    """No confidence is needed here, so the lattice is as narrow as can be."""
    known = [each.word for each in text if each.is_known]
    lexicon = {word: aligner.lang.lexicon[word] for word in known}
    lang = msgspec.structs.replace(aligner.lang, lexicon=lexicon, unknown=None)
    fst = expand(spelled(_bigram(known, lang), lang), lang.topology, may_add_epsilons=True)
    pruning = SearchOptions(
        "bigram", acoustic_scale=aligner.acoustic_scale, beam=14.0, max_active=2000, lattice_beam=1e-3
    )
    return GraphSearch(DecodingGraph.of(fst, lang, aligner.columns), aligner.model, pruning, lattices=False)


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


def _cuts(heard: Sequence[TimedWord], chain: Sequence[tuple[int, int]], shortest: int) -> Iterator[tuple[int, int]]:
    """Yield a frame and a place in the text, in the middle of two runs in a row, and not too close together."""
    last_frame = 0
    for (heard_place, text_place), following in zip(chain, chain[RUN:], strict=False):
        if following == (heard_place + RUN, text_place + RUN):
            frame = (heard[following[0] - 1].end + heard[following[0]].start) // 2
            if frame >= last_frame + shortest:
                last_frame = frame
                yield frame, following[1]


def _align_part(
    aligner: WordAligner,
    text: Sequence[Written],
    scores: RowFile,
    frames: range,
    places: range,
    anchored: Ints,
    whole: Aligned,
) -> None:
    """Add a part to `whole`. A long one has nothing sure inside, so it goes in steps.

    `anchored` has a frame and a place in the text in each row.
    """
    steps = math.ceil(len(frames) * aligner.model.frame_seconds / _LONGEST_PART)
    for step in range(steps):
        own = frames[step * len(frames) // steps : (step + 1) * len(frames) // steps]
        tried = _likeliest(places, anchored[slice(*np.searchsorted(anchored[:, 0], (own.start, own.stop))), 1])
        part = aligner.match([text[place] for place in tried], scores[own.start : own.stop])
        whole.is_unwritten[own.start : own.stop] = part.is_unwritten
        whole.words.update({tried[index]: found.shifted(own.start) for index, found in part.words.items()})
        if part.words:
            places = range(tried[max(part.words)] + 1, places.stop)


def _likeliest(places: range, anchored: Ints) -> list[int]:
    """Of too many words, choose those nearest to the part's ends and to its anchors."""
    candidates = np.arange(places.start, places.stop)
    marks = np.sort(np.r_[places.start - 1, anchored, places.stop])
    following = np.searchsorted(marks, candidates)
    distances = np.minimum(marks[following] - candidates, candidates - marks[following - 1])
    return sorted(candidates[np.argsort(distances, kind="stable")[:_MOST_WORDS]].tolist())
