"""A run's settings: the defaults that suit it, under what the user gave, and the checks that they go together."""

import msgspec

from seqtrain.criteria.registry import parse_mixture
from seqtrain.data.supervision import SupervisionSettings
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.speeds import check_speeds
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.scorers.settings import CONFORMER, IMPORTED
from seqtrain.training.config import Config
from seqtrain.training.defaults import (
    BY_CRITERION,
    BY_PRESET,
    BY_SCORER,
    FOR_PRETRAINED,
    FOR_PRETRAINED_WITH_RIVALS,
    FOR_WAVEFORMS,
    WITH_FRESH_RIVALS,
)
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Settings, Table, convert, merged

_MAY_CHANGE_WITH_INIT = "dropout", "options"
_CONFORMER_KEYS = {"name", "layers", "width", "dropout", "heads", "kernel"}
_CONVOLUTIONS = "base.feature_extractor"
_WITH_RIVALS = "mmi", "smbr", "mpfe", "mwer"


def searches(settings: SupervisionSettings) -> bool:
    """Say whether the main criterion is a built-in one that finds its alignments or its rivals on the fly."""
    main = next(iter(parse_mixture(settings.criterion)))
    return main == "mwer" or (settings.graph is not None and main in ("ce", "mmi", "smbr", "mpfe"))


def training_config(given: Table, preset: str | None, initial: Model[ScorerWeights] | None) -> Config:
    config = convert(merged(_defaults(given, preset, initial), given), Config)
    _check_scorer_keys(config, given)
    _check_waveform_settings(config)
    if initial is not None:
        _check_same("features", config.features, initial.front_end.settings)
        _check_same("scorer", config.scorer, initial.scorer.settings)
    elif config.fine_tuning.new_output:
        raise InputError("--new-output replaces the output layer of a trained model, so it needs --init")
    return config


def _defaults(given: Table, preset: str | None, initial: Model[ScorerWeights] | None) -> Table:
    plain = convert(given, Config)
    main = next(iter(parse_mixture(plain.supervision.criterion)))
    defaults = BY_CRITERION.get(main, {})
    if main in _WITH_RIVALS and searches(plain.supervision):
        defaults = merged(defaults, WITH_FRESH_RIVALS)
    if preset is not None:
        defaults = merged(defaults, BY_PRESET[preset])
    if initial is None:
        subsampling = convert(merged(defaults, given), Config).features.subsampling
        splicing = {"features": {"splice": subsampling // 2}}
        defaults = merged(defaults, splicing, BY_SCORER.get(plain.scorer.name, {}))
        return merged(defaults, FOR_WAVEFORMS) if plain.features.takes_waveform else defaults

    if initial.front_end.settings.takes_waveform:
        defaults = merged(defaults, FOR_WAVEFORMS)
    if initial.scorer.settings.imported:
        defaults = merged(defaults, _for_pretrained(initial, main))
    fixed = {"features": initial.front_end.settings, "scorer": initial.scorer.settings}
    return merged(defaults, msgspec.to_builtins(fixed))


def _for_pretrained(initial: Model[ScorerWeights], main: str) -> Table:
    """The convolutions over the waveform stay as they are, as in the papers that trained them."""
    has_convolutions = any(name.startswith(f"{_CONVOLUTIONS}.") for name in initial.scorer.arrays)
    fine_tuning = {"new_output": initial.lacks_output_layer, "freeze": [_CONVOLUTIONS] if has_convolutions else []}
    with_rivals = FOR_PRETRAINED_WITH_RIVALS if main in _WITH_RIVALS else {}
    return merged(FOR_PRETRAINED, with_rivals, {"fine_tuning": fine_tuning})


def _check_scorer_keys(config: Config, given: Table) -> None:
    scorer = config.scorer
    keys = given.get("scorer", {}).keys()
    if scorer.is_users_code or scorer.name == IMPORTED:
        if unused := keys - {"name", "options"}:
            whose = "a factory's" if scorer.is_users_code else "an imported model's dropouts"
            raise InputError(f"scorer.{min(unused)} is for the built-in scorers; {whose} go under [scorer.options]")
    elif scorer.options is not msgspec.UNSET:
        raise InputError(f"[scorer.options] is for a module:factory scorer, not for {scorer.name}")
    elif unused := keys - _CONFORMER_KEYS if scorer.name == CONFORMER else keys & {"heads", "kernel", "imported"}:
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
