"""Minimum word error rate: the expected number of word errors over an N-best list (Prabhavalkar et al., 2018).

With s(h) the log of the sum over all alignments of hypothesis h, and e(h) its word errors:

1. p(h) = exp(s(h)) / the sum of that over the list
2. loss = the sum of p(h) * e(h)
3. d loss / d s(h) = p(h) * (e(h) - loss), and d s(h) / d scores is k times the occupancies of h.

The weights of step 3 sum to zero, so a term that all hypotheses share changes nothing.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from seqtrain.criteria.ctc import Ctc
from seqtrain.criteria.hypotheses import LabelSequences, TransducerSequences, WordSequences
from seqtrain.criteria.protocol import REFINING, Derivative
from seqtrain.criteria.searching import Searching, search_statistics
from seqtrain.criteria.totals import WORD_ERRORS
from seqtrain.decoding.error_rate import word_errors
from seqtrain.decoding.prefix_search import MAX_PREFIXES
from seqtrain.supervision.options import GRAPH_OPTIONS, SEARCH_OPTIONS
from seqtrain.supervision.sources import Sources
from seqtrain.transducer.joint import Joint
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.settings import NonNegative, Positive


@dataclass(frozen=True)
class NBest:
    reference: Ints
    hypotheses: list[Ints] | None = None  # until the search


class Mwer(Searching[NBest]):
    reads = (*Ctc.reads, *GRAPH_OPTIONS, *SEARCH_OPTIONS)
    is_stateless = True
    ignores_frame_offsets = True
    refines = True
    training_defaults = REFINING

    def __init__(
        self,
        sources: Sources,
        acoustic_scale: Positive = 1.0,
        lm_scale: NonNegative = 1.0,
        nbest: Annotated[int, Meta(ge=2, le=MAX_PREFIXES)] = 8,
        word_separator: int | None = None,
    ) -> None:
        self._scale = np.float32(acoustic_scale)
        self._count = nbest
        self._sequences: LabelSequences | WordSequences
        self.takes_joint = bool(sources.outputs and sources.outputs.joint)
        if self.takes_joint:
            if sources.settings.graph or acoustic_scale != 1:
                raise InputError("a transducer searches its own labels, so --graph and --acoustic-scale do not apply")
            self._sequences = TransducerSequences(sources, word_separator)
        elif sources.settings.graph is None:
            self._sequences = LabelSequences(sources, word_separator)
        elif word_separator is None:
            self._sequences = WordSequences(sources, lm_scale)
        else:
            raise InputError("--word-separator does not go with --graph, whose lexicon has the words")

    def use_joint(self, joint: Joint) -> None:
        assert isinstance(self._sequences, TransducerSequences)
        self._sequences.joint = joint

    def prepare(self, key: str, num_frames: int) -> NBest | Skip:
        reference = self._sequences.reference(key, num_frames)
        return reference if isinstance(reference, Skip) else NBest(reference)

    def search(self, scores: Floats, supervision: NBest) -> NBest | Skip:
        if supervision.hypotheses is not None:
            return supervision
        hypotheses = self._sequences.best(self._scaled(scores), self._count)
        return hypotheses if isinstance(hypotheses, Skip) else NBest(supervision.reference, hypotheses)

    def derivative(self, scores: Floats, complete: NBest) -> Derivative | Skip:
        assert complete.hypotheses is not None
        words = self._sequences.words(complete.reference)
        errors = np.array([word_errors(words, self._sequences.words(each)) for each in complete.hypotheses])
        totals, gradient_of = self._sequences.scored(self._scaled(scores), complete.hypotheses)
        if max(totals) == -math.inf:
            return Skip("no path", "none of the hypotheses fits the frames")
        probabilities = np.exp(totals - np.logaddexp.reduce(totals))
        expected = float(probabilities @ errors)

        grad, of_joint = gradient_of((self._scale * probabilities * (errors - expected)).tolist())
        stats = search_statistics(int(errors[np.argmax(totals)]), len(words), has_rival=bool(errors.any()))
        return Derivative(expected, grad, {f"expected {WORD_ERRORS}": expected, **stats}, of_joint)

    def _scaled(self, scores: Floats) -> Floats:
        return np.ascontiguousarray(self._scale * scores, np.float32)
