"""A run's settings, worked out once: what the user gave, over the defaults or over those of the stopped run."""

import msgspec

from seqtrain.criteria.protocol import Criterion
from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.speeds import check_speeds
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.scorers.settings import CONFORMER, IMPORTED, STACK
from seqtrain.training.config import Config, TrainingSettings
from seqtrain.training.corpus_size import CorpusSize
from seqtrain.training.defaults import (
    BY_SCORER,
    BY_SPEECH,
    FOR_PRETRAINED,
    FOR_REFINING_PRETRAINED,
    FOR_TOP_LAYERS,
    FOR_WAVEFORMS,
    ON_STORED_LATTICES,
    augmentation_for,
    passes_over,
    tdnn_for,
)
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Settings, Table, convert, merged

_MAY_CHANGE_WITH_INIT = "dropout", "options", "joint"
_KEYS = {CONFORMER: {"name", "layers", "width", "dropout", "heads", "kernel"}, STACK: {"name", "layers", "dropout"}}
_CONVOLUTIONS = "base.feature_extractor"
_HEAD_START_UPDATES = 200
_UPDATES_FOR_CONVOLUTIONS = 800  # with no guide they are slow to get going, and a shorter run may learn nothing


def resolve(
    given: Table,
    *,
    stored: Table | None = None,
    initial: Model[ScorerWeights] | None = None,
    criterion: type[Criterion[object]],
    size: CorpusSize,
    top_layers: int = 0,
) -> Config:
    """`given` has the flags over the file. With the `stored` settings of a stopped run, no default counts.

    `top_layers` is as many of a large imported model's as this machine should train.
    """
    if stored is None:
        if top_layers and initial and initial.scorer.settings.imported:
            given = merged({"fine_tuning": {"top_layers": top_layers}}, given)
        config = convert(merged(_defaults(given, initial, criterion, size), given), Config)
        if "freeze_steps" not in given.get("fine_tuning", {}):
            config = with_head_start(config, size.utterances * len(config.training.speeds))
    else:
        tables = {name: {**values, **given.get(name, {})} for name, values in stored.items()}
        config = convert(tables | {"criteria": given.get("criteria", {})}, Config)
    _check_scorer_keys(config, given)
    _check_waveform_settings(config)
    _check_bands(config, initial, size)
    if initial is not None:
        _check_same("features", config.features, initial.front_end.settings)
        _check_same("scorer", config.scorer, initial.scorer.settings)
    elif config.fine_tuning.new_output:
        raise InputError("--new-output replaces the output layer of a trained model, so it needs --init")
    return config


def _defaults(
    given: Table, initial: Model[ScorerWeights] | None, criterion: type[Criterion[object]], size: CorpusSize
) -> Table:
    plain = convert(given, Config)
    defaults = criterion.training_defaults
    if criterion.refines and plain.supervision.lattices:
        defaults = merged(defaults, ON_STORED_LATTICES)
    if initial:
        defaults = _from_initial(defaults, initial, criterion, bool(plain.fine_tuning.top_layers))
    else:
        defaults = _for_new(defaults, given, criterion, size)
    config = convert(merged(defaults, given), Config)
    if not _can_be_augmented(config, initial, size):
        return defaults
    passes = config.training.epochs * size.copies
    return merged(defaults, augmentation_for(passes, _updates(config.training, size), criterion.aligns_itself))


def _for_new(defaults: Table, given: Table, criterion: type[Criterion[object]], size: CorpusSize) -> Table:
    config = convert(merged(defaults, given), Config)
    splicing = {"features": {"splice": config.features.subsampling // 2}}
    defaults = merged(defaults, splicing, BY_SCORER.get(config.scorer.name, {}))
    if config.features.takes_waveform:
        return merged(defaults, FOR_WAVEFORMS)
    if size.bands is None:
        return defaults
    defaults = merged(defaults, BY_SPEECH)
    if criterion.aligns_itself:
        defaults = merged(defaults, {"training": {"epochs": round(passes_over(size.hours) / size.copies) or 1}})
    if config.scorer.name != "tdnn":
        return defaults
    by_layer = (getattr(config.scorer, name) for name in ("width", "activation", "dilation"))
    layers = next((len(each) for each in by_layer if isinstance(each, tuple)), None)
    defaults = merged(defaults, tdnn_for(size.hours, size.bands), {"scorer": {"layers": layers}})
    training = convert(merged(defaults, given), Config).training
    is_flat_start = criterion.aligns_itself and not training.guided_start
    if is_flat_start and _updates(training, size) < _UPDATES_FOR_CONVOLUTIONS:
        return merged(defaults, {"scorer": {"channels": ()}})
    return defaults


def _updates(training: TrainingSettings, size: CorpusSize) -> float:
    return training.epochs * size.utterances / training.window_utterances


def _from_initial(
    defaults: Table, initial: Model[ScorerWeights], criterion: type[Criterion[object]], is_top_only: bool
) -> Table:
    if initial.front_end.settings.takes_waveform:
        defaults = merged(defaults, FOR_WAVEFORMS)
    if initial.scorer.settings.imported:
        of_part = FOR_TOP_LAYERS if is_top_only else {}
        refining = FOR_REFINING_PRETRAINED if criterion.refines else {}
        defaults = merged(defaults, _for_pretrained(initial, is_top_only), of_part, refining)
    scorer = msgspec.structs.replace(initial.scorer.settings, joint=msgspec.UNSET)
    fixed = {"features": initial.front_end.settings, "scorer": scorer}
    return merged(defaults, msgspec.to_builtins(fixed))


def _for_pretrained(initial: Model[ScorerWeights], is_top_only: bool) -> Table:
    """The convolutions over the waveform stay as they are, as in the papers that trained them."""
    has_convolutions = any(name.startswith(f"{_CONVOLUTIONS}.") for name in initial.scorer.arrays)
    frozen = [_CONVOLUTIONS] if has_convolutions and not is_top_only else []
    fine_tuning = {"new_output": initial.lacks_output_layer, "freeze": frozen, "keep_style": True}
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
    if "joint" in keys:
        raise InputError("scorer.joint: a new joint's options go under [criteria.rnnt] or [criteria.tdt]")
    if config.fine_tuning.top_layers and not scorer.imported:
        raise InputError("--top-layers is for an imported model; for others, give --freeze")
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


def _has_bands(initial: Model[ScorerWeights] | None, size: CorpusSize) -> bool:
    if initial is None:
        return size.bands is not None
    return bool(initial.front_end.extraction and initial.front_end.extraction.bands)


def _can_be_augmented(config: Config, initial: Model[ScorerWeights] | None, size: CorpusSize) -> bool:
    return _has_bands(initial, size) and config.features.has_speech_cmvn and config.features.cmvn == "mean"


def _check_bands(config: Config, initial: Model[ScorerWeights] | None, size: CorpusSize) -> None:
    filterbanks = "the filterbanks of `seqtrain features`, with no energy"
    if config.features.has_speech_cmvn and not _has_bands(initial, size):
        raise InputError(f'features.cmvn_scope = "speech" needs {filterbanks}')
    if config.augmentation.needs_bands and not _can_be_augmented(config, initial, size):
        raise InputError(f'[augmentation] needs {filterbanks}, and cmvn = "mean" with cmvn_scope = "speech"')
    if config.augmentation.tempo and config.features.takes_waveform:
        raise InputError("augmentation.tempo is for stored features; a waveform has --speeds")


def _check_same(section: str, wanted: Settings, fixed: Settings) -> None:
    for name, value in msgspec.structs.asdict(fixed).items():
        if name not in _MAY_CHANGE_WITH_INIT and getattr(wanted, name) != value:
            raise InputError(f"{section}.{name} is {getattr(wanted, name)}, but the given model has {value}")
