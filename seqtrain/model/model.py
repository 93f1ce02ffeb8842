"""A scorer with all that is needed to use it as it was trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast

import numpy as np

from seqtrain.criteria.lattice import ACOUSTIC_SCALE
from seqtrain.criteria.softmax import Normalisation
from seqtrain.data.feature_reader import FeatureReader
from seqtrain.data.inputs import Inputs
from seqtrain.data.supervision import Outputs
from seqtrain.data.waveform_reader import WaveformReader
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.frame_shift import USUAL_SHIFT, check_frame_shift
from seqtrain.features.front_end import FrontEnd
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_set import PhoneSet, names_of_outputs
from seqtrain.graphs.units import Units
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError

_SCALE_FOR_EACH_FURTHER_FRAME = 0.15

Weights = TypeVar("Weights", bound=ScorerWeights, covariant=True)
OtherWeights = TypeVar("OtherWeights", bound=ScorerWeights)


@dataclass(frozen=True, eq=False)
class Model(Generic[Weights]):
    """As it comes from its file, its scorer may be weights alone. `engines.loading` makes one that can run."""

    front_end: FrontEnd
    scorer: Weights
    acoustic_scale: float
    softmax: bool  # if not, the scorer's outputs are log-likelihoods as they are
    has_blank: bool = False  # output 0 is CTC's blank
    log_priors: Floats | None = None
    units: Units | None = None
    pdf_of_id: Ints | None = None  # by transition-id
    phone_set: PhoneSet | None = None  # of the lang directory that its transition model came from

    def with_scorer(self, scorer: OtherWeights) -> "Model[OtherWeights]":
        return replace(cast("Model[OtherWeights]", self), scorer=scorer)

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation(self.softmax, self.log_priors)

    @property
    def named_outputs(self) -> PhoneSet | None:
        """What the outputs stand for, where the model knows that."""
        return PhoneSet.of_units(self.units) if self.units else self.phone_set

    @property
    def lacks_output_layer(self) -> bool:
        """Whether it is an imported encoder with no head."""
        return bool(self.scorer.settings.imported) and self.scorer.outputs == 1

    @property
    def stride(self) -> int:
        """The stored frames, or the samples, from one frame of scores to the next."""
        return self.front_end.settings.subsampling * self.scorer.subsampling.stride

    @property
    def search_scale(self) -> float:
        """The acoustic scale for rivals. `ce` records one for frames of 10 ms, and longer frames count more."""
        if self.acoustic_scale != ACOUSTIC_SCALE:
            return self.acoustic_scale
        further_frames = self.stride * (self.front_end.frame_shift or USUAL_SHIFT) / USUAL_SHIFT - 1
        return min(1.0, round(ACOUSTIC_SCALE + _SCALE_FOR_EACH_FURTHER_FRAME * max(0, further_frames), 2))

    @property
    def unit_names(self) -> list[str] | None:
        return names_of_outputs(self.units)

    def output_frames(self, stored_frames: int) -> int:
        return self.scorer.subsampling.output_frames(self.front_end.settings.output_frames(stored_frames))

    def log_likelihoods(self, outputs: Floats) -> Floats:
        """Turn the scorer's `[T, V]` outputs into the scores that a decoder takes."""
        return self.normalisation.log_likelihoods(outputs)

    def output_names(self) -> list[str]:
        """Name the outputs by their units where it has them, and otherwise by number."""
        return self.unit_names or [str(column) for column in range(self.scorer.outputs)]

    def outputs(self, name: object) -> Outputs:
        """Describe the outputs, for checking supervision against them. `name` stands for the model in messages."""
        return Outputs(
            count=self.scorer.outputs,
            origin=f"the model {name}",
            units=self.units,
            pdf_of_id=self.pdf_of_id,
            phone_set=self.named_outputs,
            log_priors=self.log_priors,
            acoustic_scale=self.acoustic_scale,
            has_blank=self.has_blank,
        )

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

    def columns_for(self, lang: Lang, origin: object) -> Ints:
        """Find the output that each of the lang directory's transition-ids reads, if the two belong together."""
        if named := self.named_outputs:
            try:
                return named.pdfs_for(lang.phone_set)
            except InputError as error:
                kind = f"CTC model's {self.units.kind} units" if self.units else "model's phones"
                raise InputError(f"{origin} is not in this {kind}: {error}; use `seqtrain lang --model`") from None

        columns = lang.topology.pdf_of_id
        outputs = self.scorer.outputs
        if columns.max() + 1 != outputs:
            raise InputError(f"{origin} has {columns.max() + 1} pdfs, but the model has {outputs} outputs")
        if self.pdf_of_id is not None and not np.array_equal(self.pdf_of_id, columns):
            raise InputError(f"{origin} does not have the transition model that the model was trained with")
        return columns
