"""Where MWER's hypotheses come from, and how each is scored over all its alignments: by CTC, a joint or a graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from seqtrain.criteria.ctc import BLANK, Ctc
from seqtrain.criteria.ctc_loss import utterance_loss
from seqtrain.criteria.searching import pruning_of
from seqtrain.criteria.transducer import Summed, gradient_of
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.lattice_paths import best_sequences
from seqtrain.decoding.prefix_search import best_prefixes
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.runtime.device import beside
from seqtrain.supervision.sources import Sources
from seqtrain.transducer.decoding import BeamDecoder
from seqtrain.transducer.joint import Joint, JointGradient
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip, located

Gradient = tuple[Floats, tuple[JointGradient, ...]]  # with respect to the scaled scores, and a transducer's joint


class Scored(NamedTuple):
    """Both are known only up to a term that all of an utterance's hypotheses share."""

    log_probabilities: Sequence[float]
    gradient_of: Callable[[Sequence[float]], Gradient]  # their sum with these weights

    @classmethod
    def with_gradients(cls, totals: Sequence[float], gradients: Sequence[Floats]) -> "Scored":
        def weighted(weights: Sequence[float]) -> Gradient:
            total = np.zeros(gradients[0].shape, np.float32)
            for weight, gradient in zip(weights, gradients, strict=True):
                total += np.float32(weight) * gradient
            return total, ()

        return cls(totals, weighted)


class LabelSequences:
    """A hypothesis is a sequence of CTC's labels."""

    def __init__(self, sources: Sources, word_separator: int | None) -> None:
        if sources.settings.lattice_beam or sources.settings.max_active or sources.settings.graph_lm:
            raise InputError("--lattice-beam, --max-active and --graph-lm need --graph")
        if sources.outputs and not sources.outputs.spells_labels:
            raise InputError(f"--criterion mwer needs --graph, since {sources.outputs.origin} is not a CTC model")
        if sources.units is None and sources.settings.labels is None:
            raise InputError("--criterion mwer needs --graph or --labels")
        if word_separator is not None:
            word_separator = int(sources.with_blank_first(np.array(word_separator)))
            if not 0 < word_separator < sources.num_outputs:
                raise InputError(f"--word-separator: expected a label below {sources.num_outputs}, and not the blank")
        self._units = sources.units
        self._separator = word_separator
        self._beam = pruning_of(sources).beam
        self._sources = sources

    def reference(self, key: str, num_frames: int) -> Ints | Skip:
        return Ctc(self._sources).prepare(key, num_frames)

    def best(self, scaled: Floats, count: int) -> list[Ints] | Skip:
        return best_prefixes(scaled, count, self._beam)

    def words(self, labels: Ints) -> Sequence[object]:
        """Spell the words. Where nothing says where they end, each label counts as one."""
        if self._separator is not None:
            runs = groupby(labels.tolist(), lambda label: label == self._separator)
            return [tuple(word) for is_separator, word in runs if not is_separator]
        return self._units.decode(labels.tolist()) if self._units else labels.tolist()

    def scored(self, scaled: Floats, hypotheses: Sequence[Ints]) -> Scored:
        losses, grads = zip(*(utterance_loss(scaled, labels, BLANK) for labels in hypotheses), strict=True)
        return Scored.with_gradients([-loss for loss in losses], [np.negative(grad, out=grad) for grad in grads])


class TransducerSequences(LabelSequences):
    """A hypothesis is one of the N best of a transducer's own beam search."""

    joint: Joint

    def reference(self, key: str, num_frames: int) -> Ints | Skip:
        return self._sources.labels(key)

    def best(self, scaled: Floats, count: int) -> list[Ints] | Skip:
        decoder = BeamDecoder(self.joint.stepping(), size=count, margin=self._beam)
        found = decoder.ranked(decoder.advance(decoder.start(), scaled, 0))
        return [np.array(each.labels, np.int32) for each in found[:count]]

    def scored(self, scaled: Floats, hypotheses: Sequence[Ints]) -> Scored:
        encoded = beside(self.joint.head.bias, scaled, np.float32)
        sums = Summed.of_each(self.joint, [encoded] * len(hypotheses), hypotheses)

        def weighted(weights: Sequence[float]) -> Gradient:
            grad, of_joint = gradient_of(sums, weights)
            return grad, (of_joint,)

        return Scored([each.log_probability for each in sums], weighted)


class WordSequences:
    """A hypothesis is a sequence of the lexicon's words, and has the language model's score too."""

    def __init__(self, sources: Sources, lm_scale: float) -> None:
        assert sources.transitions is not None
        self._sources = sources
        self._space = sources.search_space
        self._pdf_of_id = sources.transitions.pdf
        self._lm_scale = lm_scale
        pruning = pruning_of(sources)
        settings = SearchSettings(beam=pruning.beam, max_active=pruning.max_active, lattice_beam=pruning.lattice_beam)
        with located(self._space.folder):
            self._search = BeamSearch(self._space.graph.scaled(lm_scale), self._pdf_of_id, settings)

    def reference(self, key: str, num_frames: int) -> Ints | Skip:
        transcript = self._sources.transcript(key, num_frames)
        return transcript if isinstance(transcript, Skip) else transcript.words

    def best(self, scaled: Floats, count: int) -> list[Ints] | Skip:
        found = self._search.decode(scaled, lattice=True)
        if isinstance(found, Skip):
            return found
        assert found.lattice is not None
        ranked = best_sequences(found.lattice, found.lattice.scores(1.0))
        return [np.array(words, np.int32) for words, _ in islice(ranked, count)]

    def words(self, words: Ints) -> Sequence[object]:
        return words.tolist()

    def scored(self, scaled: Floats, hypotheses: Sequence[Ints]) -> Scored:
        totals = []
        occupancies = []
        for words in hypotheses:
            graph = self._space.sentence(words).scaled(self._lm_scale)
            total, occupancy = graph_occupancy(replace(graph, label=self._pdf_of_id[graph.label] + 1), scaled)
            totals.append(total + self._lm_scale * self._space.lm_score(words))
            occupancies.append(occupancy)
        return Scored.with_gradients(totals, occupancies)
