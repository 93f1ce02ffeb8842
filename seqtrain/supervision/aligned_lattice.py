"""A lattice beside its reference alignment: the supervision of MMI, sMBR and MPFE."""

from dataclasses import dataclass

import numpy as np

from seqtrain.fsa.lattice import Lattice
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class AlignedLattice:
    lattice: Lattice
    reference: Ints  # the transition-id of each frame
    pairs: Ints  # [labels + frames, 2], the frame and pdf of each label of the lattice, and then of the reference
    unmatched: Flags  # the frames at which no arc has the reference's pdf
    unrivalled: Flags  # the frames at which every arc has it

    @classmethod
    def of(cls, lattice: Lattice, reference: Ints, pdf_of_id: Ints) -> "AlignedLattice":
        """Join a lattice and its reference. The two have the same length, and all their ids are in range."""
        return cls(lattice, reference, *_joined(lattice.frame, lattice.label, reference, pdf_of_id))

    def agrees(self, property_of_id: Ints) -> Flags:
        """Say for each label of the lattice whether the reference at its frame has the same pdf, or phone."""
        return property_of_id.take(self.lattice.label) == property_of_id.take(self.reference).take(self.lattice.frame)

    def correct_by_arc(self, property_of_id: Ints, is_silence: Flags, one_silence_class: bool) -> Floats:
        """Count how many of each arc's frames agree. Any silence agrees with any other, or else with nothing."""
        labels = self.lattice.first_label, self.lattice.frame, self.lattice.label
        return _count_correct(*labels, self.reference, property_of_id, is_silence, one_silence_class)


@kernel
def _count_correct(
    first_label: Ints, frame: Ints, label: Ints, reference: Ints, property_of: Ints, is_silence: Flags, one_class: bool
) -> Floats:
    correct = np.empty(len(first_label) - 1)
    for a in range(len(correct)):
        count = 0
        for i in range(first_label[a], first_label[a + 1]):
            said = reference[frame[i]]
            heard = label[i]
            agrees = property_of[said] == property_of[heard]
            count += agrees | (is_silence[said] & is_silence[heard]) if one_class else agrees & ~is_silence[heard]
        correct[a] = count
    return correct


@kernel
def _joined(frame: Ints, label: Ints, reference: Ints, pdf: Ints) -> tuple[Ints, Flags, Flags]:
    pairs = np.empty((len(label) + len(reference), 2), np.int32)
    reference_pairs = pairs[len(label) :]
    unmatched = np.empty(len(reference), np.bool_)
    unrivalled = np.empty(len(reference), np.bool_)
    for t in range(len(reference)):
        reference_pairs[t, 0] = t
        reference_pairs[t, 1] = pdf[reference[t]]
        unmatched[t] = True
        unrivalled[t] = True
    for i, t in enumerate(frame):
        pairs[i, 0] = t
        pairs[i, 1] = pdf[label[i]]
        unmatched[t] &= pairs[i, 1] != reference_pairs[t, 1]
        unrivalled[t] &= pairs[i, 1] == reference_pairs[t, 1]
    return pairs, unmatched, unrivalled
