"""A scorer with all that is needed to use it as it was trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast

from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.frame_shift import USUAL_SHIFT, check_frame_shift
from seqtrain.features.front_end import FrontEnd
from seqtrain.inputs.feature_reader import FeatureReader
from seqtrain.inputs.protocol import Inputs
from seqtrain.inputs.waveform_reader import WaveformReader
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.tuning import Tuning
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.errors import InputError

Weights = TypeVar("Weights", bound=ScorerWeights, covariant=True)
OtherWeights = TypeVar("OtherWeights", bound=ScorerWeights)


@dataclass(frozen=True, eq=False)
class Model(Generic[Weights]):
    """As it comes from its file, its scorer may be weights alone. `engines.loading` makes one that can run."""

    front_end: FrontEnd
    scorer: Weights
    outputs: Outputs
    tuning: Tuning | None = None

    def with_scorer(self, scorer: OtherWeights) -> "Model[OtherWeights]":
        return replace(cast("Model[OtherWeights]", self), scorer=scorer)

    @property
    def lacks_output_layer(self) -> bool:
        """Whether it is an imported encoder with no head."""
        return bool(self.scorer.settings.imported) and self.scorer.outputs == 1

    @property
    def stride(self) -> int:
        """The stored frames, or the samples, from one frame of scores to the next."""
        return self.front_end.settings.subsampling * self.scorer.subsampling.stride

    @property
    def frame_seconds(self) -> float:
        """The time from one frame of scores to the next. Stored frames are taken to be 10 ms if nothing tells."""
        return self.stride * (self.front_end.frame_shift or USUAL_SHIFT)

    def output_frames(self, stored_frames: int) -> int:
        return self.scorer.subsampling.output_frames(self.front_end.settings.output_frames(stored_frames))

    def reader(self, data: DataDir, speeds: Sequence[float] = (1.0,)) -> Inputs:
        """Read a directory as in training, and refuse features of another kind. Only waveforms have `speeds`."""
        if self.front_end.settings.takes_waveform:
            return WaveformReader(data, self.front_end.settings, speeds)
        trained_on = self.front_end.extraction
        given = recorded_extraction(data)
        if trained_on and given and trained_on != given:
            raise InputError(f"{data} has features of ({given}), but the model was trained on ({trained_on})")
        if shift := self.front_end.frame_shift:
            check_frame_shift(data, shift)
        return FeatureReader(data, self.front_end.settings, self.front_end.dim, self.front_end.global_stats)
