"""What a model's outputs stand for: named phones, in a topology."""

from functools import cached_property

import numpy as np

from seqtrain.graphs.positions import have_positions, in_any_position, with_positions
from seqtrain.graphs.topology import Context, Topology, TopologyName, Tree
from seqtrain.graphs.units import Units
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError, examples
from seqtrain.util.settings import Settings
from seqtrain.util.text import normalised

SPACE = "<space>"


class PhoneSet(Settings, frozen=True, dict=True, omit_defaults=True):
    """Phone i is `phones[i - 1]`. `silence` may stand around words."""

    topology_name: TopologyName
    context: Context
    phones: tuple[str, ...]
    silence: str | None
    tree: Tree | None = None

    @classmethod
    def of_units(cls, units: Units) -> "PhoneSet":
        names = unit_names(units)
        return cls("ctc", "monophone", names, SPACE if SPACE in names else None)

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.topology_name, self.context, len(self.phones), self.tree)

    @cached_property
    def _ids(self) -> dict[str, int]:
        numbered = list(enumerate(self.phones, 1))
        return {normalised(phone): i for i, phone in numbered} | {phone: i for i, phone in numbered}

    @cached_property
    def has_positions(self) -> bool:
        return have_positions([phone for phone in self.phones if phone != self.silence])

    def own(self, phones: tuple[str, ...]) -> tuple[str, ...] | None:
        """Spell a word's phones as this set does, if it has them all. One in another position may stand in."""
        ids = list(map(self._id_of, phones))
        if self.has_positions and not all(ids):
            choices = ([phone, *in_any_position(phone)] for phone in with_positions(phones))
            ids = [next(filter(None, map(self._id_of, each)), 0) for each in choices]
        return tuple(self.phones[i - 1] for i in ids) if all(ids) else None

    def pdfs_for(self, other: "PhoneSet") -> Ints:
        """Find this set's pdf for each transition-id of another, whose phones are matched by name."""
        if (other.topology_name, other.context) != (self.topology_name, self.context):
            raise InputError(f"it has {other._shape}, and the model has {self._shape}")
        if unknown := [phone for phone in other.phones if not self._id_of(phone)]:
            raise InputError(f"it has phones that the model lacks: {examples(unknown)}")
        ids = np.array(list(map(self._id_of, other.phones)))
        return self.topology.pdf_of_id[other.topology.ids_in(self.topology, ids)]

    def _id_of(self, phone: str) -> int:
        return self._ids.get(phone) or self._ids.get(normalised(phone), 0)

    @property
    def _shape(self) -> str:
        return f"{self.context}s in the {self.topology_name} topology"


def unit_names(units: Units) -> tuple[str, ...]:
    return tuple(SPACE if symbol == " " else symbol for symbol in units.symbols)
