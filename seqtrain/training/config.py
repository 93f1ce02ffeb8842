"""The tables of the TOML file, with their defaults."""

from typing import Literal

import msgspec

from seqtrain.engines.settings import ALL_ALIKE, EngineSettings, OptimiserSettings, ParameterGroup
from seqtrain.features.augmentation import AugmentationSettings
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.spec_augment import SpecAugmentSettings
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.supervision.settings import SupervisionSettings
from seqtrain.util.settings import BelowOne, Count, Natural, NonNegative, Positive, Settings


class TrainingSettings(Settings, frozen=True):
    epochs: Count = 20
    seed: Natural = 0
    window_utterances: Count = 12
    window_frames: Count = 6000
    window_scores: Count = 1 << 25  # frames times outputs, which bounds the memory of the derivative buffer
    streams: Count = 32
    chunk_frames: Count = 1000
    activation_megabytes: Natural = 512  # a window's activations up to this size are kept for its backward pass
    update: Literal["window", "chunk"] = "window"
    precision: Literal["float32", "bf16", "int16"] = "float32"  # of the scorer's products
    average_epochs: Count = 1  # the final model is the mean of the weights after each of the last so many
    valid_share: BelowOne = 0.05
    patience: Natural = 0  # stop after so many epochs with no better validation loss; 0 never does
    checkpoint_minutes: NonNegative = 5.0
    keep_models: Natural | None = None  # of the last so many epochs; by default 3, or none of a large model
    speeds: tuple[float, ...] = (1.0,)  # of the copies of each waveform
    guided_start: bool = False  # a new model first learns the alignments of a few Gaussians

    @property
    def averaged_epochs(self) -> int:
        return min(self.average_epochs, self.epochs)

    def frames_in_a_window(self, outputs: int) -> int:
        return min(self.window_frames, self.window_scores // outputs)


class FineTuningSettings(Settings, frozen=True):
    new_output: bool = False
    output_learning_rate: Positive | None = None
    freeze: tuple[str, ...] = ()  # layers that never learn
    freeze_steps: Natural = 0
    freeze_at_first: tuple[str, ...] = ()  # layers that wait for so many updates; by default all but the output layer
    top_layers: Natural = 0  # of an imported model, which alone learn; 0 for all
    keep_style: bool = False  # train towards the model's own case and punctuation where the transcripts have none


class BmufSettings(Settings, frozen=True):
    windows: Natural = 0  # in each rank's job; with 0, gradients are summed instead
    momentum: BelowOne | None = None  # by default 1 - 1 / ranks
    rate: Positive = 1.0


class Config(Settings, frozen=True):
    features: FeatureSettings = FeatureSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    masking: SpecAugmentSettings = SpecAugmentSettings()
    scorer: ScorerSettings = ScorerSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    training: TrainingSettings = TrainingSettings()
    fine_tuning: FineTuningSettings = FineTuningSettings()
    bmuf: BmufSettings = BmufSettings()
    supervision: SupervisionSettings = SupervisionSettings()
    criteria: dict[str, dict[str, object]] = msgspec.field(default_factory=dict)

    def engine_settings(
        self, ranks: int, threads: int, groups: tuple[ParameterGroup, ...] = ALL_ALIKE
    ) -> EngineSettings:
        """Work out one rank's part. Under BMUF it has whole windows, and otherwise a share of each."""
        training = self.training
        sharing = 1 if self.bmuf.windows else ranks
        return EngineSettings(
            optimiser=self.optimiser,
            utterances=training.window_utterances // sharing,
            streams=max(1, training.streams // sharing),
            chunk_frames=training.chunk_frames,
            tape_bytes=training.activation_megabytes << 20,
            updates_by_chunk=training.update == "chunk",
            threads=threads,
            groups=groups,
            ranks_sharing=sharing,
        )
