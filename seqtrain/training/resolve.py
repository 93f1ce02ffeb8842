"""A run's settings, worked out once: what the user gave, over the defaults or over those of the stopped run."""

from typing import NamedTuple

import msgspec

from seqtrain.criteria.protocol import Criterion
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.speeds import check_speeds
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.scorers.settings import CONFORMER, IMPORTED, STACK
from seqtrain.training.config import Config
from seqtrain.training.defaults import (
    BY_PRESET,
    BY_SCORER,
    FOR_PRETRAINED,
    FOR_REFINING_PRETRAINED,
    FOR_WAVEFORMS,
    ON_STORED_LATTICES,
)
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Settings, Table, convert, merged

_MAY_CHANGE_WITH_INIT = "dropout", "options"
_KEYS = {CONFORMER: {"name", "layers", "width", "dropout", "heads", "kernel"}, STACK: {"name", "layers", "dropout"}}
_CONVOLUTIONS = "base.feature_extractor"
_HEAD_START_UPDATES = 200


class CorpusSize(NamedTuple):
    """As the lists tell it, before any utterance is read."""

    utterances: int = 0


def resolve(
    given: Table,
    *,
    stored: Table | None = None,
    initial: Model[ScorerWeights] | None = None,
    criterion: type[Criterion[object]],
    size: CorpusSize,
) -> Config:
    """`given` has the flags over the file. With the `stored` settings of a stopped run, no default counts."""
    if stored is None:
        config = convert(merged(_defaults(given, initial, criterion), given), Config)
        if "freeze_steps" not in given.get("fine_tuning", {}):
            config = with_head_start(config, size.utterances * len(config.training.speeds))
    else:
        tables = {name: {**values, **given.get(name, {})} for name, values in stored.items()}
        config = convert(tables | {"criteria": given.get("criteria", {})}, Config)
    _check_scorer_keys(config, given)
    _check_waveform_settings(config)
    if initial is not None:
        _check_same("features", config.features, initial.front_end.settings)
        _check_same("scorer", config.scorer, initial.scorer.settings)
    elif config.fine_tuning.new_output:
        raise InputError("--new-output replaces the output layer of a trained model, so it needs --init")
    return config


def _defaults(given: Table, initial: Model[ScorerWeights] | None, criterion: type[Criterion[object]]) -> Table:
    plain = convert(given, Config)
    preset = BY_PRESET.get(plain.training.preset or "", {})
    if criterion.refines:  # a preset's schedule is for a new model
        defaults = merged(preset, criterion.training_defaults, ON_STORED_LATTICES if plain.supervision.lattices else {})
    else:
        defaults = merged(criterion.training_defaults, preset)
    if initial is None:
        subsampling = convert(merged(defaults, given), Config).features.subsampling
        splicing = {"features": {"splice": subsampling // 2}}
        defaults = merged(defaults, splicing, BY_SCORER.get(plain.scorer.name, {}))
        return merged(defaults, FOR_WAVEFORMS) if plain.features.takes_waveform else defaults

    if initial.front_end.settings.takes_waveform:
        defaults = merged(defaults, FOR_WAVEFORMS)
    if initial.scorer.settings.imported:
        defaults = merged(defaults, _for_pretrained(initial), FOR_REFINING_PRETRAINED if criterion.refines else {})
    fixed = {"features": initial.front_end.settings, "scorer": initial.scorer.settings}
    return merged(defaults, msgspec.to_builtins(fixed))


def _for_pretrained(initial: Model[ScorerWeights]) -> Table:
    """The convolutions over the waveform stay as they are, as in the papers that trained them."""
    has_convolutions = any(name.startswith(f"{_CONVOLUTIONS}.") for name in initial.scorer.arrays)
    fine_tuning = {"new_output": initial.lacks_output_layer, "freeze": [_CONVOLUTIONS] if has_convolutions else []}
    return merged(FOR_PRETRAINED, {"fine_tuning": fine_tuning})


def with_head_start(config: Config, utterances: int) -> Config:
    """Let a pretrained model's new output layer learn alone at first, for at most a third of the run.

    Until that layer has found the alignments, LF-MMI teaches the encoder to give one phone all the speech.
    """
    if not (config.scorer.imported and config.fine_tuning.new_output):
        return config
    updates = config.training.epochs * utterances // config.training.window_utterances
    fine_tuning = msgspec.structs.replace(config.fine_tuning, freeze_steps=min(_HEAD_START_UPDATES, updates // 3))
    return msgspec.structs.replace(config, fine_tuning=fine_tuning)


def _check_scorer_keys(config: Config, given: Table) -> None:
    scorer = config.scorer
    keys = given.get("scorer", {}).keys()
    if scorer.is_users_code or scorer.name == IMPORTED:
        if unused := keys - {"name", "options"}:
            whose = "a factory's" if scorer.is_users_code else "an imported model's dropouts"
            raise InputError(f"scorer.{min(unused)} is for the built-in scorers; {whose} go under [scorer.options]")
    elif scorer.options is not msgspec.UNSET:
        raise InputError(f"[scorer.options] is for a module:factory scorer, not for {scorer.name}")
    elif unused := keys - _KEYS[scorer.name] if scorer.name in _KEYS else keys & {"heads", "kernel", "imported"}:
        raise InputError(f"scorer.{min(unused)} does not apply to {scorer.name}")


def _check_waveform_settings(config: Config) -> None:
    features = config.features
    speeds = config.training.speeds
    check_speeds(speeds)
    if not features.takes_waveform:
        if speeds != (1,):
            raise InputError("--speeds is for a model that takes waveforms; for others, `seqtrain features` has it")
        return
    if not (config.scorer.is_users_code or config.scorer.imported):
        raise InputError(f"--sample-rate needs a module:factory that takes waveforms; {config.scorer.name} does not")
    if features != FeatureSettings.of_waveform(features.rate, features.cmvn) or config.masking.bands:
        raise InputError("a waveform is normalised by utterance, and has no deltas, splice, subsampling or bands")
    if speeds != (1,) and (config.supervision.alignments or config.supervision.lattices):
        raise InputError("--speeds changes the lengths, so it does not go with --alignments or --lattices")


def _check_same(section: str, wanted: Settings, fixed: Settings) -> None:
    for name, value in msgspec.structs.asdict(fixed).items():
        if name not in _MAY_CHANGE_WITH_INIT and getattr(wanted, name) != value:
            raise InputError(f"{section}.{name} is {getattr(wanted, name)}, but the given model has {value}")
