"""MMI, boosted MMI, sMBR and MPFE: four ways to weigh the paths of a lattice against one reference alignment.

With x the scores and k the acoustic scale, a path scores k * sum of x[t, pdf(t)], plus lm_scale times its graph score.
The acoustic costs stored in the lattice are never used. Kaldi's gradients are ours divided by -k.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np

from seqtrain.arrays import Flags, Floats, Ints, one_hot
from seqtrain.criteria.aligned_lattice import AlignedLattice
from seqtrain.criteria.protocol import Derivative
from seqtrain.criteria.sources import Sources
from seqtrain.errors import InputError, Skip
from seqtrain.fsa.lattice_sum import sum_paths
from seqtrain.kernels.elements import add_elements, lookup
from seqtrain.settings import NonNegative, Positive, Share

ACOUSTIC_SCALE = 0.1

Phones = str | int | list[int]


class _LatticeCriterion(ABC):
    reads = ("alignments", "lattices", "transition_model")
    is_stateless = True
    ignores_frame_offsets = True

    def __init__(self, sources: Sources, acoustic_scale: float, lm_scale: float, silence_phones: Phones) -> None:
        for option in self.reads:
            sources.require(option)
        assert sources.transitions is not None
        self._sources, self._transitions = sources, sources.transitions
        self.acoustic_scale, self._lm_scale = acoustic_scale, lm_scale
        self._scale32 = float(np.float32(acoustic_scale))  # so that +k and -k cancel exactly in a float32 gradient
        self._is_silence = self._ids_of(silence_phones)

    def _ids_of(self, phones: Phones) -> Flags:
        listed = phones if isinstance(phones, list) else str(phones).replace(",", ":").split(":")
        known = {str(phone): phone for phone in self._transitions.phone[1:].tolist()}
        names = [name for phone in listed if (name := str(phone).strip())]
        if unknown := [name for name in names if name not in known]:
            model = f"{self._sources.settings.transition_model} has phones {min(known.values())}..{max(known.values())}"
            raise InputError(f"--silence-phones: expected phone numbers such as 1:2, found {unknown[0]}; {model}")
        return np.isin(self._transitions.phone, [known[name] for name in names])

    def prepare(self, key: str, num_frames: int) -> AlignedLattice | Skip:
        return self._sources.aligned_lattice(key, num_frames)

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[AlignedLattice]) -> list[Derivative | Skip]:
        return [self._derivative(x, aligned) for x, aligned in zip(scores, supervisions, strict=True)]

    def occupancies_by_name(self, x: Floats, aligned: AlignedLattice) -> dict[str, Floats]:
        posterior = sum_paths(aligned.lattice, self._arc_scores(x, aligned)).posterior
        reference = one_hot(aligned.reference_pairs[:, 1], x.shape[1])
        return {"alignment": reference, "lattice occupancies": self._gradient(x, aligned, posterior) / self._scale32}

    @abstractmethod
    def _derivative(self, x: Floats, aligned: AlignedLattice) -> Derivative: ...

    def _arc_scores(self, x: Floats, aligned: AlignedLattice) -> Floats:
        acoustic = aligned.lattice.sum_by_arc(_looked_up(x, aligned.pairs))
        return self.acoustic_scale * acoustic + self._lm_scale * aligned.lattice.graph_score

    def _gradient(self, x: Floats, aligned: AlignedLattice, d_arc_scores: Floats) -> Floats:
        grad = np.zeros(x.shape, np.float32)
        add_elements(grad, aligned.pairs, aligned.lattice.spread_to_labels(d_arc_scores), self._scale32)
        return grad


def _looked_up(x: Floats, pairs: Ints) -> Floats:
    values = np.empty(len(pairs))
    lookup(x, pairs, values)
    return values


def _settle(grad: Floats, aligned: AlignedLattice) -> Floats:
    """A frame with no rival has no gradient. With the rounding taken out, a scorer may pass over it."""
    frames = np.flatnonzero(aligned.unrivalled)
    grad.put(frames * grad.shape[1] + aligned.reference_pairs[:, 1].take(frames), 0)
    return grad


class Mmi(_LatticeCriterion):
    """loss = log (sum over paths of exp(score + boost * phone errors)) - k * sum of x[t, reference pdf]."""

    def __init__(
        self,
        sources: Sources,
        acoustic_scale: Positive = ACOUSTIC_SCALE,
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

    def _derivative(self, x: Floats, aligned: AlignedLattice) -> Derivative:
        lattice, scores = aligned.lattice, self._arc_scores(x, aligned)
        if self._boost_of_error is not None:
            is_error = ~aligned.agrees(self._transitions.phone)
            scores += lattice.sum_by_arc(self._boost_of_error[lattice.label] * is_error)
        paths = sum_paths(lattice, scores)
        reference = aligned.reference_pairs
        loss = paths.log_total - self.acoustic_scale * float(_looked_up(x, reference).sum())
        grad = self._gradient(x, aligned, paths.posterior)
        add_elements(grad, reference, np.ones(len(x)), -self._scale32)
        _settle(grad, aligned)
        if self._drop_by is None:
            return Derivative(loss, grad)
        # Where the lattice lacks the reference, the gradient is large and says more about pruning than about the model.
        dropped = aligned.unmatched
        if self._drop_by == "transition-id":
            dropped = np.bincount(lattice.frame, lattice.label == aligned.reference[lattice.frame], len(x)) == 0
        grad[dropped] = 0
        return Derivative(loss, grad, {"dropped frames": float(dropped.sum())})


class Smbr(_LatticeCriterion):
    """loss = the expected number of frames whose pdf is wrong."""

    def __init__(
        self,
        sources: Sources,
        acoustic_scale: Positive = ACOUSTIC_SCALE,
        lm_scale: NonNegative = 1.0,
        silence_phones: Phones = "",
        one_silence_class: bool = True,
    ) -> None:
        super().__init__(sources, acoustic_scale, lm_scale, silence_phones)
        self._one_silence_class = one_silence_class

    def _compared(self) -> Ints:
        return self._transitions.pdf

    def _derivative(self, x: Floats, aligned: AlignedLattice) -> Derivative:
        correct = aligned.correct_by_arc(self._compared(), self._is_silence, self._one_silence_class)
        paths = sum_paths(aligned.lattice, self._arc_scores(x, aligned), correct)
        grad = _settle(self._gradient(x, aligned, -paths.reward_gradient), aligned)
        return Derivative(len(x) - paths.expected_reward, grad, {"expected accuracy": paths.expected_reward})


class Mpfe(Smbr):
    """loss = the expected number of frames whose phone is wrong."""

    def _compared(self) -> Ints:
        return self._transitions.phone
