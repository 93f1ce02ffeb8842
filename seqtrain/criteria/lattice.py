"""MMI, boosted MMI, sMBR and MPFE: four ways to weigh the paths of a lattice against one reference alignment.

With x the scores and k the acoustic scale, a path scores k * sum of x[t, pdf(t)], plus lm_scale times its graph score.
The acoustic costs stored in the lattice are never used. Kaldi's gradients are ours divided by -k.
The lattice and the reference are read from tables, or with a graph they are made on the fly.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, cast

import numpy as np

from seqtrain.criteria.fresh_lattices import FreshLattice, FreshLattices
from seqtrain.criteria.protocol import REFINING, Derivative
from seqtrain.criteria.searching import Searching
from seqtrain.fsa.lattice_sum import sum_paths
from seqtrain.kernels.elements import add_elements, lookup
from seqtrain.kernels.jit import kernel
from seqtrain.runtime.device import Tensor, beside, on_host
from seqtrain.supervision.aligned_lattice import AlignedLattice
from seqtrain.supervision.options import GRAPH_OPTIONS, SEARCH_OPTIONS
from seqtrain.supervision.outputs import POSTERIOR_SCALE
from seqtrain.supervision.search_space import Transcript
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Flags, Floats, Ints, offsets_of, one_hot
from seqtrain.util.errors import InputError, Skip, flag
from seqtrain.util.settings import NonNegative, Positive, Share

_EXPECTED_ERRORS = "expected frame errors"

Phones = str | int | list[int]


class _LatticeCriterion(Searching[AlignedLattice | Transcript]):
    """A subclass computes its loss from the few scores that the lattice and the reference touch."""

    reads = ("alignments", "lattices", *GRAPH_OPTIONS, *SEARCH_OPTIONS)
    is_stateless = True
    ignores_frame_offsets = True
    acoustic_scale: float
    refines = True
    training_defaults = REFINING

    def __init__(self, sources: Sources, acoustic_scale: float, lm_scale: float, silence_phones: Phones) -> None:
        is_fresh = sources.settings.graph is not None
        if not is_fresh:
            _require_stored(sources)
        assert sources.transitions is not None
        self.acoustic_scale = acoustic_scale
        self._sources = sources
        self._transitions = sources.transitions
        self._lm_scale = lm_scale
        self._is_silence = self._ids_of(silence_phones or (sources.search_space.lang.pauses if is_fresh else []))
        self._fresh = FreshLattices(sources, acoustic_scale, lm_scale) if is_fresh else None

    def _ids_of(self, phones: Phones) -> Flags:
        """Mark the transition-ids of these phones."""
        listed = phones if isinstance(phones, list) else str(phones).replace(",", ":").split(":")
        known = {str(phone): phone for phone in self._transitions.phone[1:].tolist()}
        names = [name for phone in listed if (name := str(phone).strip())]
        if unknown := [name for name in names if name not in known]:
            file = self._sources.require("transition_model")
            model = f"{file} has phones {min(known.values())}..{max(known.values())}"
            raise InputError(f"--silence-phones: expected phone numbers such as 1:2, found {unknown[0]}; {model}")
        return np.isin(self._transitions.phone, [known[name] for name in names])

    def prepare(self, key: str, num_frames: int) -> AlignedLattice | Transcript | Skip:
        if self._fresh:
            return self._sources.transcript(key, num_frames)
        return self._sources.aligned_lattice(key, num_frames)

    def search(self, scores: Floats, supervision: AlignedLattice | Transcript) -> AlignedLattice | Skip:
        if isinstance(supervision, AlignedLattice):
            return supervision
        assert self._fresh is not None
        return self._fresh.make(scores, supervision)

    def derivative(self, scores: Floats, complete: AlignedLattice | Transcript) -> Derivative:
        assert isinstance(complete, AlignedLattice)
        sparse = self.on_pairs(_looked_up(scores, complete.pairs), complete)
        grad = _spread(scores, complete.pairs, sparse.grad, self.acoustic_scale)
        stats = {**sparse.stats, **complete.stats} if isinstance(complete, FreshLattice) else sparse.stats
        return Derivative(sparse.loss, grad, stats)

    def compute_on_gpu(
        self, scores: Sequence[Tensor], supervisions: Sequence[AlignedLattice | Transcript]
    ) -> Sequence[Derivative | Skip]:
        """A search needs all the scores on the host."""
        if self._fresh:
            return super().compute_on_gpu(scores, supervisions)
        return self._compute_sparsely(scores, cast(Sequence[AlignedLattice], supervisions))

    def _compute_sparsely(self, scores: Sequence[Tensor], supervisions: Sequence[AlignedLattice]) -> list[Derivative]:
        """Bring only the scores that the lattices touch to the host, and send only their derivatives back."""
        from seqtrain.cuda.batch import Batch
        from seqtrain.cuda.elements import Elements

        batch = Batch.of(scores)
        pairs = [each.pairs + np.array([row, 0]) for each, row in zip(supervisions, batch.first_rows, strict=True)]
        elements = Elements(np.concatenate(pairs), batch.scores)
        values = on_host(elements.lookup(batch.scores)).astype(float)
        boundaries = offsets_of(np.array([len(each) for each in pairs]))[1:-1]
        sparse = list(map(self.on_pairs, np.split(values, boundaries), supervisions))

        grad = batch.scores.new_zeros(batch.scores.shape)
        by_pair = beside(grad, np.concatenate([each.grad for each in sparse]), np.float32)
        elements.add(grad, by_pair, self.acoustic_scale)
        return [Derivative(each.loss, rows, each.stats) for each, rows in zip(sparse, batch.split(grad), strict=True)]

    def occupancies_by_name(self, scores: Floats, supervision: AlignedLattice | Transcript) -> dict[str, Floats]:
        aligned = self.search(scores, supervision)
        if isinstance(aligned, Skip):
            return {}
        lattice = aligned.lattice
        arc_scores = self._arc_scores(_looked_up(scores, aligned.pairs), aligned)
        by_label = lattice.spread_to_labels(sum_paths(lattice, arc_scores).posterior)
        lattice_pairs, reference_pairs = np.split(aligned.pairs, [len(lattice.label)])
        return {
            "alignment": one_hot(reference_pairs[:, 1], scores.shape[1]),
            "lattice occupancies": _spread(scores, lattice_pairs, by_label, 1.0),
        }

    @abstractmethod
    def on_pairs(self, values: Floats, aligned: AlignedLattice) -> Derivative:
        """Compute from the scores at `aligned.pairs` alone. `grad` has a value for each of those, and leaves out k."""

    def _arc_scores(self, values: Floats, aligned: AlignedLattice) -> Floats:
        return self.acoustic_scale * aligned.lattice.sum_by_arc(values) + self._lm_scale * aligned.lattice.graph_score


def _require_stored(sources: Sources) -> None:
    settings = sources.settings
    if not (settings.alignments or settings.lattices):
        raise InputError(f"--criterion {settings.criterion} needs --graph, or else --alignments and --lattices")
    for option in "alignments", "lattices", "transition_model":
        sources.require(option)
    for option in SEARCH_OPTIONS:
        if getattr(settings, option):
            raise InputError(f"{flag(option)} needs --graph")


def _looked_up(x: Floats, pairs: Ints) -> Floats:
    values = np.empty(len(pairs))
    lookup(x, pairs, values)
    return values


def _spread(x: Floats, pairs: Ints, values: Floats, scale: float) -> Floats:
    matrix = np.zeros(x.shape, np.float32)
    add_elements(matrix, pairs, values, scale)
    return matrix


@kernel
def _by_pair(first_label: Ints, pairs: Ints, by_arc: Floats, of_reference: float, left_out: Flags) -> Floats:
    """Give each label its arc's value, and each frame of the reference the same one.

    Among the frames left out are those with no rival: they get an exact zero, which a scorer may pass over.
    """
    values = np.empty(len(pairs))
    for a in range(len(by_arc)):
        for i in range(first_label[a], first_label[a + 1]):
            values[i] = 0.0 if left_out[pairs[i, 0]] else by_arc[a]
    for t in range(len(left_out)):
        values[first_label[-1] + t] = 0.0 if left_out[t] else of_reference
    return values


class Mmi(_LatticeCriterion):
    """loss = log (sum over paths of exp(score + boost * phone errors)) - k * sum of x[t, reference pdf]."""

    def __init__(
        self,
        sources: Sources,
        acoustic_scale: Positive = POSTERIOR_SCALE,
        lm_scale: NonNegative = 1.0,
        boost: NonNegative = 0.0,
        silence_phones: Phones = "",
        max_silence: Share = 0.0,
        drop_frames: bool = True,
        drop_by: Literal["pdf", "transition-id"] = "pdf",
    ) -> None:
        super().__init__(sources, acoustic_scale, lm_scale, silence_phones)
        self._boost_of_error = boost * np.where(self._is_silence, max_silence, 1.0) if boost else None
        self._drop_by = drop_by if drop_frames else None

    def on_pairs(self, values: Floats, aligned: AlignedLattice) -> Derivative:
        lattice = aligned.lattice
        scores = self._arc_scores(values, aligned)
        if self._boost_of_error is not None:
            is_error = ~aligned.agrees(self._transitions.phone)
            scores += lattice.sum_by_arc(self._boost_of_error[lattice.label] * is_error)
        is_wrong = lattice.sum_by_arc(~aligned.agrees(self._transitions.pdf)) if self._fresh else None
        paths = sum_paths(lattice, scores, is_wrong)
        reference_score = self.acoustic_scale * float(values[len(lattice.label) :].sum())

        left_out = aligned.unrivalled
        stats = {_EXPECTED_ERRORS: paths.expected_reward} if self._fresh else {}
        if self._drop_by:
            dropped = self._dropped_frames(aligned)
            left_out = left_out | dropped
            stats["dropped frames"] = float(dropped.sum())
        grad = _by_pair(lattice.first_label, aligned.pairs, paths.posterior, -1.0, left_out)
        return Derivative(paths.log_total - reference_score, grad, stats)

    def _dropped_frames(self, aligned: AlignedLattice) -> Flags:
        """Mark where the lattice lacks the reference.

        The gradient there says more about pruning than about the model.
        """
        if self._drop_by == "pdf":
            return aligned.unmatched
        lattice = aligned.lattice
        is_reference = lattice.label == aligned.reference[lattice.frame]
        return np.bincount(lattice.frame, is_reference, lattice.num_frames) == 0


class Smbr(_LatticeCriterion):
    """loss = the expected number of frames whose pdf is wrong."""

    def __init__(
        self,
        sources: Sources,
        acoustic_scale: Positive = POSTERIOR_SCALE,
        lm_scale: NonNegative = 1.0,
        silence_phones: Phones = "",
        one_silence_class: bool = True,
    ) -> None:
        super().__init__(sources, acoustic_scale, lm_scale, silence_phones)
        self._one_silence_class = one_silence_class

    def _compared(self) -> Ints:
        return self._transitions.pdf

    def on_pairs(self, values: Floats, aligned: AlignedLattice) -> Derivative:
        lattice = aligned.lattice
        correct = aligned.correct_by_arc(self._compared(), self._is_silence, self._one_silence_class)
        paths = sum_paths(lattice, self._arc_scores(values, aligned), correct)
        grad = _by_pair(lattice.first_label, aligned.pairs, -paths.reward_gradient, 0.0, aligned.unrivalled)
        expected_errors = lattice.num_frames - paths.expected_reward
        stats = {_EXPECTED_ERRORS: expected_errors} if self._fresh else {"expected accuracy": paths.expected_reward}
        return Derivative(expected_errors, grad, stats)


class Mpfe(Smbr):
    """loss = the expected number of frames whose phone is wrong."""

    def _compared(self) -> Ints:
        return self._transitions.phone
