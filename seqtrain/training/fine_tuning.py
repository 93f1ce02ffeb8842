"""Which parameters learn, from which update on, and how fast."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from seqtrain.engines.settings import ALL_ALIKE, ParameterGroup
from seqtrain.model.model import Model
from seqtrain.scorers.building import Runnable
from seqtrain.scorers.output_layer import output_layer
from seqtrain.training.config import Config
from seqtrain.util.errors import InputError, examples

log = logging.getLogger(__name__)

_NEW_LAYER_RATE = 1e-3


def parameter_groups(model: Model[Runnable], config: Config) -> tuple[ParameterGroup, ...]:
    """Divide the flat weights into stretches that learn alike."""
    settings = config.fine_tuning
    if settings.freeze_at_first and not settings.freeze_steps:
        raise InputError("fine_tuning.freeze_at_first needs --freeze-steps")
    usual_rate = config.optimiser.learning_rate
    output_rate = settings.output_learning_rate or (max(usual_rate, _NEW_LAYER_RATE) if settings.new_output else None)
    if not (settings.freeze or settings.freeze_steps or output_rate):
        return ALL_ALIKE

    sizes = model.scorer.trained_sizes
    needs_output_layer = output_rate or (settings.freeze_steps and not settings.freeze_at_first)
    output = output_layer(model.scorer, model.outputs.unit_names) if needs_output_layer else set()
    frozen = _matching(settings.freeze, sizes)
    waiting = _matching(settings.freeze_at_first, sizes) or sizes.keys() - output
    if not settings.freeze_steps:
        waiting = set()
    if settings.new_output and output <= frozen:
        raise InputError("--freeze: the new output layer would never be trained")
    if frozen | waiting == sizes.keys():
        raise InputError("--freeze: every parameter would be frozen, and nothing would learn")
    _log_frozen(sum(sizes[name] for name in frozen), "for good")
    _log_frozen(sum(sizes[name] for name in waiting - frozen), f"for the first {settings.freeze_steps} updates")

    groups: list[ParameterGroup] = []
    start = 0
    for name, size in sizes.items():
        first_step = math.inf if name in frozen else settings.freeze_steps if name in waiting else 0
        rate_factor = output_rate / usual_rate if output_rate and name in output else 1.0
        if groups and (groups[-1].first_step, groups[-1].rate_factor) == (first_step, rate_factor):
            groups[-1] = replace(groups[-1], stop=start + size)
        else:
            groups.append(ParameterGroup(start, start + size, first_step, rate_factor))
        start += size
    return tuple(groups)


def _matching(patterns: Sequence[str], names: Collection[str]) -> set[str]:
    """Find the parameters that the patterns name. A layer's name stands for all that is in it."""
    found = set()
    for pattern in patterns:
        own = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not own:
            layers = dict.fromkeys(".".join(name.split(".")[:-1][:4]) or name for name in names)
            raise InputError(f"--freeze {pattern}: no layer has that name; there are {examples(layers, 30)}")
        found |= own
    return found


def _log_frozen(count: int, how_long: str) -> None:
    if count:
        log.info("%s parameters are frozen %s", f"{count:,}", how_long)
