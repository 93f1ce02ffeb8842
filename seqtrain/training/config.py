"""The settings of a run: defaults, then the initial model's, then the TOML file, then the flags."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from seqtrain.criteria.objective import Term
from seqtrain.criteria.registry import build_terms, parse_mixture
from seqtrain.data.sources import Outputs, Sources, SupervisionSettings
from seqtrain.engines.optimisers import OptimiserSettings
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.spec_augment import MaskingSettings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model import Model
from seqtrain.scorers.network import ScorerSettings
from seqtrain.training.block_momentum import BmufSettings
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import BelowOne, Count, Natural, NonNegative, Settings, convert, merged


class TrainingSettings(Settings, frozen=True):
    epochs: Count = 20
    seed: Natural = 0
    window_utterances: Count = 12
    window_frames: Count = 6000
    streams: Count = 32
    chunk_frames: Count = 1000
    activation_megabytes: Natural = 512  # a window's activations up to this size are kept for its backward pass
    update: Literal["window", "chunk"] = "window"
    average_epochs: Count = 1  # the final model is the mean of the weights after each of the last so many
    valid_share: BelowOne = 0.05
    patience: Natural = 0  # stop after so many epochs with no better validation loss; 0 never does
    checkpoint_minutes: NonNegative = 5.0
    keep_models: Natural = 3


class Config(Settings, frozen=True):
    features: FeatureSettings = FeatureSettings()
    masking: MaskingSettings = MaskingSettings()
    scorer: ScorerSettings = ScorerSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    training: TrainingSettings = TrainingSettings()
    bmuf: BmufSettings = BmufSettings()
    supervision: SupervisionSettings = SupervisionSettings()
    criteria: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


_FLAT_START = {"features": {"subsampling": 3}, "training": {"epochs": 40}}
_ON_LATTICES = {"optimiser": {"learning_rate": 1e-4}, "training": {"epochs": 4}}
_BY_CRITERION: dict[str, Mapping[str, Any]] = {
    "ctc": _FLAT_START,
    "lfmmi": _FLAT_START,
    "mmi": _ON_LATTICES,
    "smbr": _ON_LATTICES,
    "mpfe": _ON_LATTICES,
}
_BY_SCORER: dict[str, Mapping[str, Any]] = {
    "dnn": {"scorer": {"layers": 3, "width": 512}, "features": {"splice": 5}},
    "lstm": {"scorer": {"layers": 2}},
    "blstm": {"scorer": {"layers": 2, "width": 160}},
}

_IMPLIED = {
    "den_graph": "lfmmi",
    "num_graphs": "lfmmi",
    "lattices": "mmi",
    "alignments": "ce",
    "transition_model": "ce",
    "labels": "ctc",
    "units": "ctc",
    "lexicon": "ctc",
}


def criterion_defaults(model: Model | None) -> dict[str, Any]:
    """Where `train` and `evaluate` differ from `derivs`, which has no model."""
    return {"output_l2": 5e-5} | ({"acoustic_scale": model.acoustic_scale} if model else {})


@dataclass(frozen=True)
class Request:
    """What the user asked for. `flags` is shaped like the TOML file; `criterion_flags` go to the criteria."""

    file: Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    criterion_flags: Mapping[str, Any] = field(default_factory=dict)

    def config(self) -> Config:
        return convert(self._given(), Config)

    def with_implied_criterion(self, otherwise: str | None = None) -> "Request":
        """For commands that train nothing: with no --criterion, take the plainest that reads the files given."""
        settings = self.config().supervision
        implied = next((name for option, name in _IMPLIED.items() if getattr(settings, option)), otherwise)
        return replace(self, flags=merged(self.flags, {"supervision": {"criterion": settings.criterion or implied}}))

    def training_config(self, initial: Model | None) -> Config:
        given = self._given()
        plain = convert(given, Config)
        main = next(iter(parse_mixture(plain.supervision.criterion)))
        layers = [_BY_CRITERION.get(main, {})]
        if initial is None:
            subsampling = convert(merged(*layers, given), Config).features.subsampling
            layers += [{"features": {"splice": subsampling // 2}}, _BY_SCORER.get(plain.scorer.name, {})]
        else:
            layers.append(
                msgspec.to_builtins({"features": initial.front_end.settings, "scorer": initial.scorer.settings})
            )
        config = convert(merged(*layers, given), Config)
        if config.scorer.options is not msgspec.UNSET and not config.scorer.is_module:
            raise InputError(f"[scorer.options] is for a module:factory scorer, not for {config.scorer.name}")
        if config.scorer.is_module and (unused := given.get("scorer", {}).keys() - {"name", "options"}):
            raise InputError(f"scorer.{min(unused)} is for the built-in scorers; a factory's go under [scorer.options]")
        if initial is not None:
            _check_same("features", config.features, initial.front_end.settings)
            _check_same("scorer", config.scorer, initial.scorer.settings)
        return config

    def open(
        self, outputs: Outputs | None, data: Iterable[DataDir] = (), defaults: Mapping[str, Any] | None = None
    ) -> tuple[Sources, list[Term]]:
        config = self.config()
        sources = Sources(config.supervision, outputs, data)
        return sources, build_terms(sources, config.criteria, self.criterion_flags, defaults or {})

    def _given(self) -> dict[str, Any]:
        if self.file is None:
            return merged(self.flags)
        text = read_text(self.file)
        with located(self.file):
            try:
                table = tomllib.loads(text)
            except tomllib.TOMLDecodeError as error:
                raise InputError(str(error)) from None
            convert(table, Config)
        return merged(table, self.flags)


def _check_same(section: str, wanted: Settings, fixed: Settings) -> None:
    for name in fixed.__struct_fields__:
        if name not in ("dropout", "options") and getattr(wanted, name) != getattr(fixed, name):
            raise InputError(
                f"{section}.{name} is {getattr(wanted, name)}, but the --init model has {getattr(fixed, name)}"
            )
