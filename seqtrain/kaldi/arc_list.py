"""An FST or a lattice just as it is stored: any state order, dead ends and all."""

from dataclasses import dataclass, replace

import numpy as np

from seqtrain.util.arrays import Floats, Ints, offsets_of, ranges

FINAL = -1  # the target of a record that holds a state's final weight


@dataclass(frozen=True, eq=False)
class ArcList:
    """One record for each arc and each final weight. Only a compact lattice has strings."""

    start: int  # -1 if there are no states
    num_states: int
    source: Ints
    target: Ints
    input: Ints
    output: Ints
    costs: Floats  # [records, 1] for an FST; [records, 2], graph and acoustic, for a lattice
    lengths: Ints  # of each record's string
    strings: Ints  # transition-ids, end to end

    checksummed_fields = ("start", "num_states", "source", "target", "input", "output", "costs", "lengths", "strings")

    @property
    def num_arcs(self) -> int:
        return int(np.count_nonzero(self.target != FINAL))

    def select(self, records: Ints) -> "ArcList":
        strings = self.strings[ranges(offsets_of(self.lengths)[records], self.lengths[records])]
        columns = {name: getattr(self, name)[records] for name in ("source", "target", "input", "output", "costs")}
        return replace(self, **columns, lengths=self.lengths[records], strings=strings)
