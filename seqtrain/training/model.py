"""A scorer with all that is needed to use it as it was trained."""

from dataclasses import dataclass

from seqtrain.arrays import Floats, Ints
from seqtrain.criteria.softmax import log_softmax
from seqtrain.criteria.sources import Outputs
from seqtrain.features.front_end import FrontEnd
from seqtrain.features.reader import FeatureReader
from seqtrain.graphs.units import Units
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.scorers.network import Network


@dataclass(frozen=True, eq=False)
class Model:
    front_end: FrontEnd
    scorer: Network
    acoustic_scale: float
    softmax: bool  # if not, the scorer's outputs are log-likelihoods as they are
    has_blank: bool = False  # output 0 is CTC's blank
    log_priors: Floats | None = None
    units: Units | None = None
    pdf_of_id: Ints | None = None  # by transition-id

    def log_likelihoods(self, outputs: Floats) -> Floats:
        scores = log_softmax(outputs) if self.softmax else outputs
        return scores if self.log_priors is None else scores - self.log_priors

    def reader(self, data: DataDir) -> FeatureReader:
        return FeatureReader(data, self.front_end.settings, self.front_end.dim, self.front_end.global_stats)

    def outputs(self, name: object) -> Outputs:
        return Outputs(self.scorer.outputs, f"the model {name}", self.units, self.pdf_of_id)
