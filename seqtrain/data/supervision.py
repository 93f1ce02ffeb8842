"""The options that say where the supervision is, and what the scores' columns stand for."""

from dataclasses import dataclass

from seqtrain.graphs.phone_set import PhoneSet
from seqtrain.graphs.units import UnitKind, Units
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Count, Positive, Settings, Share
from seqtrain.util.tally import MAX_SKIPPED


class SupervisionSettings(Settings, frozen=True):
    criterion: str | None = None
    labels: str | None = None
    units: UnitKind | None = None
    lexicon: str | None = None
    alignments: str | None = None
    transition_model: str | None = None
    lattices: str | None = None
    den_graph: str | None = None
    num_graphs: str | None = None
    normalization_graph: str | None = None
    num_outputs: Count | None = None
    max_skipped: Share = MAX_SKIPPED
    max_dropped: Share = 0.5
    num_pieces: Count | None = None
    bpe_model: str | None = None
    graph: str | None = None
    text: str | None = None
    graph_lm: bool = False
    beam: Positive | None = None
    lattice_beam: Positive | None = None
    max_active: Count | None = None


class OtherOutputs(InputError):
    """The supervision is for other outputs than those that exist already."""


@dataclass(frozen=True)
class Outputs:
    """The columns of scores, or of a model, that exist already."""

    count: int
    origin: str  # for messages
    units: Units | None = None
    pdf_of_id: Ints | None = None
    phone_set: PhoneSet | None = None
    log_priors: Floats | None = None
    acoustic_scale: float = 1.0
    has_blank: bool = True  # or it may have, where nothing tells
