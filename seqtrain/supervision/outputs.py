"""What the columns of a scorer's outputs stand for, and how they become the scores of a search."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_set import PhoneSet, unit_names
from seqtrain.graphs.units import Units
from seqtrain.kernels.softmax import log_softmax
from seqtrain.runtime.device import Array, beside
from seqtrain.transducer.settings import JointSettings
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

POSTERIOR_SCALE = 0.1  # for frames of 10 ms, which repeat much of each other's evidence

_SCALE_FOR_A_FURTHER_SECOND = 15.0


class OtherOutputs(InputError):
    """The supervision is for other outputs than those that exist already."""


@dataclass(frozen=True, eq=False)
class Outputs:
    """A search reads the first columns. Those of further heads follow, and serve only in training.

    There is one for each of `count` outputs, but for a transducer they are a vector from which its joint makes those.
    """

    count: int
    softmax: bool = False  # they are logits; otherwise they are log-likelihoods as they are
    has_blank: bool = False  # column 0 is CTC's blank
    acoustic_scale: float = 1.0
    log_priors: Floats | None = None
    units: Units | None = None
    pdf_of_id: Ints | None = None  # by transition-id
    phone_set: PhoneSet | None = None  # of the lang directory that the transition model came from
    heads: Mapping[str, int] = field(default_factory=dict)  # the number of columns, by criterion
    origin: str = "the model"  # for messages
    joint: JointSettings | None = None

    @property
    def columns(self) -> int:
        return self.joint.width if self.joint else self.count

    @property
    def width(self) -> int:
        return self.columns + sum(self.heads.values())

    @property
    def spells_labels(self) -> bool:
        """Whether a search needs no graph."""
        return self.has_blank or self.joint is not None

    @property
    def named(self) -> PhoneSet | None:
        """The units or the phones, where those are known."""
        return PhoneSet.of_units(self.units) if self.units else self.phone_set

    @property
    def unit_names(self) -> list[str] | None:
        return ["<blank>", *unit_names(self.units)] if self.units else None

    def names(self) -> list[str]:
        """Name the columns by their units where there are some, and otherwise by number."""
        return self.unit_names or [str(column) for column in range(self.count)]

    def head(self, criterion: str, columns: int) -> slice:
        """Find a criterion's own columns."""
        if self.heads.get(criterion) != columns:
            raise OtherOutputs(f"criterion {criterion} needs a head of {columns} columns, which {self.origin} lacks")
        start = self.columns + sum(list(self.heads.values())[: list(self.heads).index(criterion)])
        return slice(start, start + columns)

    def less_priors(self, scores: Array) -> Array:
        return scores if self.log_priors is None else scores - beside(scores, self.log_priors, np.float32)

    def log_likelihoods(self, outputs: Array) -> Array:
        """Turn the scorer's `[T, width]` outputs into the `[T, columns]` scores that a search takes."""
        main = outputs[:, : self.columns] if self.heads else outputs
        return self.less_priors(log_softmax(main) if self.softmax else main)

    def as_ctc(self) -> "Outputs":
        return replace(self, softmax=True, has_blank=True, log_priors=None, acoustic_scale=1.0)

    def as_posteriors(self, log_priors: Floats, frame_seconds: float) -> "Outputs":
        """A longer frame counts for more. Outputs that were posteriors before keep their scale."""
        further = _SCALE_FOR_A_FURTHER_SECOND * max(0.0, frame_seconds - 0.01)
        scale = min(1.0, round(POSTERIOR_SCALE + further, 2)) if self.log_priors is None else self.acoustic_scale
        return replace(self, softmax=True, has_blank=False, log_priors=log_priors, acoustic_scale=scale)

    def columns_for(self, lang: Lang, folder: object) -> Ints:
        """Find the column that each of a lang directory's transition-ids reads, if the two belong together."""
        if self.joint:
            raise InputError(f"{self.origin} is a transducer, which takes no graph")
        if named := self.named:
            try:
                return named.pdfs_for(lang.phone_set)
            except InputError as error:
                kind = f"CTC model's {self.units.kind} units" if self.units else "model's phones"
                raise InputError(f"{folder} is not in this {kind}: {error}; use `seqtrain lang --model`") from None

        columns = lang.topology.pdf_of_id
        if columns.max() + 1 != self.count:
            raise InputError(f"{folder} has {columns.max() + 1} pdfs, but the model has {self.count} outputs")
        if self.pdf_of_id is not None and not np.array_equal(self.pdf_of_id, columns):
            raise InputError(f"{folder} does not have the transition model that the model was trained with")
        return columns
