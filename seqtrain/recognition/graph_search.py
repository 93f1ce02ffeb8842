"""The best words through a graph, with their times, and their posteriors in the lattice around them."""

from collections.abc import Mapping

import numpy as np

from seqtrain.decoding.beam_search import BeamSearch
from seqtrain.fsa.lattice import Lattice
from seqtrain.fsa.lattice_sum import sum_paths
from seqtrain.recognition.word_aligner import WordAligner
from seqtrain.recognition.words import Found
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip

_TOLERANCE_SECONDS = 0.1


class GraphSearch:
    """With no `aligner`, as for a graph from Kaldi, a word lasts from its label to the next."""

    def __init__(
        self, search: BeamSearch, names: Mapping[int, str], aligner: WordAligner | None, frame_seconds: float
    ) -> None:
        self._search = search
        self._names = names
        self._aligner = aligner
        self._tolerance = round(_TOLERANCE_SECONDS / frame_seconds)

    def __call__(self, scores: Floats) -> list[Found]:
        best = self._search.decode(scores, lattice=True, determinised=False)
        if isinstance(best, Skip) or not best.words:
            return []
        assert best.lattice is not None
        names = [self._names[word] for word in best.words]
        words = self._aligner.force(names, scores) if self._aligner else None
        if words is None:
            is_emitting = best.labels != 0
            words = _between_labels(names, (np.cumsum(is_emitting) - is_emitting)[best.outputs != 0], len(scores))
        posteriors = self._posteriors(best.lattice, np.array(best.words), np.array([word.start for word in words]))
        return [word._replace(confidence=each) for word, each in zip(words, posteriors.tolist(), strict=True)]

    def _posteriors(self, lattice: Lattice, words: Ints, starts: Ints) -> Floats:
        """Sum the arcs that write each word near its time. A graph writes it between its start and the next one's."""
        posterior = sum_paths(lattice, lattice.scores(self._search.settings.acoustic_scale)).posterior
        times = lattice.state_times()[lattice.source]
        limits = np.r_[starts[1:], lattice.num_frames]
        totals = np.zeros(len(words))
        written = np.flatnonzero(lattice.word)
        for word in np.unique(words):
            arcs = written[lattice.word[written] == word]
            places = np.flatnonzero(words == word)
            time = times[arcs, None]
            distance = np.maximum(starts[places] - time, time + 1 - limits[places])
            is_near = distance.min(axis=1) <= self._tolerance
            np.add.at(totals, places[distance.argmin(axis=1)][is_near], posterior[arcs][is_near])
        return np.minimum(totals, 1.0)


def _between_labels(names: list[str], label_frames: Ints, frames: int) -> list[Found]:
    """Give each word at least one frame."""
    order = np.arange(len(names))
    starts = np.minimum(np.maximum.accumulate(label_frames - order), max(0, frames - len(names))) + order
    ends = np.r_[starts[1:], max(frames, starts[-1] + 1)]
    return [
        Found(name, start, end, 1.0) for name, start, end in zip(names, starts.tolist(), ends.tolist(), strict=True)
    ]
