"""A scorer with all that is needed to use it as it was trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqtrain.criteria.softmax import log_softmax
from seqtrain.data.feature_reader import FeatureReader
from seqtrain.data.sources import Outputs
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.front_end import FrontEnd
from seqtrain.graphs.lang import Lang, unit_names
from seqtrain.graphs.units import Units
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError


@dataclass(frozen=True, eq=False)
class Model:
    front_end: FrontEnd
    scorer: Any  # a Network or a ModuleScorer; or, until its code is named, a StoredModule
    acoustic_scale: float
    softmax: bool  # if not, the scorer's outputs are log-likelihoods as they are
    has_blank: bool = False  # output 0 is CTC's blank
    log_priors: Floats | None = None
    units: Units | None = None
    pdf_of_id: Ints | None = None  # by transition-id

    def output_names(self) -> list[str]:
        """Its units where it has them, and otherwise numbers."""
        return ["<blank>", *unit_names(self.units)] if self.units else [str(i) for i in range(self.scorer.outputs)]

    def log_likelihoods(self, outputs: Floats) -> Floats:
        scores = log_softmax(outputs) if self.softmax else outputs
        return scores if self.log_priors is None else scores - self.log_priors

    def reader(self, data: DataDir) -> FeatureReader:
        trained_on = self.front_end.extraction
        given = recorded_extraction(data)
        if trained_on and given and trained_on != given:
            raise InputError(f"{data} has features of ({given}), but the model was trained on ({trained_on})")
        return FeatureReader(data, self.front_end.settings, self.front_end.dim, self.front_end.global_stats)

    def columns_for(self, lang: Lang, origin: object) -> Ints:
        """The output that each of the lang directory's transition-ids reads, if the two belong together."""
        columns = lang.topology.pdf_of_id
        outputs = self.scorer.outputs
        if self.units and (lang.topology_name != "ctc" or lang.phones != unit_names(self.units)):
            raise InputError(
                f"{origin} is not in this CTC model's {self.units.kind} units; use `seqtrain lang --model`"
            )
        if columns.max() + 1 != outputs:
            raise InputError(f"{origin} has {columns.max() + 1} pdfs, but the model has {outputs} outputs")
        if self.pdf_of_id is not None and not np.array_equal(self.pdf_of_id, columns):
            raise InputError(f"{origin} does not have the transition model that the model was trained with")
        return columns

    def outputs(self, name: object) -> Outputs:
        return Outputs(self.scorer.outputs, f"the model {name}", self.units, self.pdf_of_id)
