"""A transducer's searches. Its scores are the encoder's vectors, and the search runs the joint itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from seqtrain.decoding.beam_search import LATTICE_PIECE
from seqtrain.decoding.trellis import PIECES_IN_DOUBT
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights, stepping_joint
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import Decoded, Search, TimedWord
from seqtrain.search.spelling import LabelSpeller
from seqtrain.transducer.decoding import BeamDecoder, BeamGuide, Emission, GreedyDecoder
from seqtrain.util.arrays import Floats

_LONGEST_LABEL = 0.32  # seconds. RNN-T says only when a label comes, so it lasts to the next, or this long.
_GUIDED_HYPOTHESES = 6


class TransducerSearch(Search):
    def __init__(self, model: Model[ScorerWeights], options: SearchOptions, guide: BeamGuide | None = None) -> None:
        self._guide = guide
        self.speller = LabelSpeller(model.outputs, options)
        self._scorer = model.scorer
        self._options = options
        self._longest_label = max(1, round(_LONGEST_LABEL / model.frame_seconds))

    def best(self, scores: Floats) -> Decoded:
        return Decoded([each.word for each in self.start(LATTICE_PIECE).advance(scores, is_end=True)])

    def start(self, piece: int) -> "_TransducerState":
        return _TransducerState(self, self.decoder(), piece)

    def decoder(self) -> GreedyDecoder:
        """The joint is fetched each time, since validation searches while it learns."""
        joint = stepping_joint(self._scorer)
        penalty = self._options.blank_penalty or 0.0
        size = self._options.beam_size
        if self._guide:
            return BeamDecoder(joint, penalty, size or _GUIDED_HYPOTHESES, guide=self._guide)
        return BeamDecoder(joint, penalty, size) if size else GreedyDecoder(joint, penalty)

    def words_of(self, emissions: Sequence[Emission], earliest: int, limit: int) -> list[TimedWord]:
        """Time the words between two frames. Punctuation adds neither to a word's time nor to its doubt."""
        labels = [each.label for each in emissions]
        places = list(self.speller.places(labels))
        words = []
        for index, (first, last) in enumerate(places):
            own = emissions[first : last + 1]
            spoken = [each for each in own if any(map(str.isalnum, self.speller.text_of(each.label)))] or own
            following = emissions[places[index + 1][0]].frame if index + 1 < len(places) else limit
            start = max(earliest, own[0].frame)
            end = max(start + 1, min(spoken[-1].frame + (spoken[-1].duration or self._longest_label), following))
            if spelling := "".join(self.speller.words(labels[first : last + 1])):
                word = TimedWord(spelling, start, end, math.prod(each.confidence for each in spoken))
                starts = [min(max(start, each.frame), end) for each in own]
                ends = (min(frame + self._longest_label, later) for frame, later in pairwise([*starts, end]))
                words.append(word.in_pieces(map(self.speller.text_of, labels[first : last + 1]), starts, ends))
                earliest = end
        return words


class _TransducerState:
    """After each piece it settles the words that ended a piece ago, and drops the hypotheses that have others.

    It replaces its lists and never changes them, so a shallow copy goes on by itself.
    """

    def __init__(self, search: TransducerSearch, decoder: GreedyDecoder, piece: int) -> None:
        self._search = search
        self._decoder = decoder
        self._piece = piece
        self._hypotheses = decoder.start()
        self._frames = 0
        self._last_end = 0

    def advance(self, scores: Floats, is_end: bool) -> list[TimedWord]:
        words = []
        while len(scores):
            count = min(len(scores), self._piece - self._frames % self._piece)
            self._hypotheses = self._decoder.advance(self._hypotheses, scores[:count], self._frames)
            self._frames += count
            scores = scores[count:]
            if self._frames % self._piece == 0:
                words += self._settle(self._settled_labels())
        if is_end:
            self._hypotheses = self._decoder.ranked(self._hypotheses)
            words += self._settle(len(self._hypotheses[0].labels))
        return words

    def _settled_labels(self) -> int:
        """Count the best hypothesis's labels before its last old word, which may still go on."""
        best = self._hypotheses[0]
        if best.emissions and best.emissions[-1].frame < self._frames - PIECES_IN_DOUBT * self._piece:
            return len(best.labels)
        starts = [first for first, _ in self._search.speller.places(best.labels)]
        return max((first for first in starts if best.emissions[first].frame < self._frames - self._piece), default=0)

    def _settle(self, count: int) -> list[TimedWord]:
        best = self._hypotheses[0]
        limit = best.emissions[count].frame if count < len(best.emissions) else self._frames
        words = self._search.words_of(best.emissions[:count], self._last_end, limit)
        self._last_end = words[-1].end if words else self._last_end
        self._hypotheses = [
            replace(each, labels=each.labels[count:], emissions=each.emissions[count:])
            for each in self._decoder.predicted(self._hypotheses)
            if each.labels[:count] == best.labels[:count]
        ]
        return words
