"""The TOML table `[supervision]`."""

from seqtrain.graphs.units import UnitKind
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
    normalise_text: bool = True
