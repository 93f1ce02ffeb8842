"""Making a model ready to run: with the code that the user names, and on the device that they ask for."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from seqtrain.criteria.objective import Objective
from seqtrain.model.model import Model
from seqtrain.model.model_file import load_model
from seqtrain.model.stored_module import StoredModule
from seqtrain.runtime.device import find_gpu
from seqtrain.scorers.network import Network, ScorerSettings
from seqtrain.util.errors import InputError, located
from seqtrain.util.extras import from_extra

log = logging.getLogger(__name__)


def _module_scorer() -> Any:
    from_extra("torch", "torch")
    from seqtrain.engines.module_scorer import ModuleScorer

    return ModuleScorer


def new_scorer(settings: ScorerSettings, inputs: int, outputs: int, seed: int) -> Any:
    if settings.is_module:
        return _module_scorer().built(settings, inputs, outputs, seed)
    scorer = Network(settings, inputs, outputs)
    scorer.randomise(seed)
    return scorer


def copied_scorer(given: Any, settings: ScorerSettings) -> Any:
    if isinstance(given, StoredModule):
        return _module_scorer().restored(given, settings)
    return Network(settings, given.inputs, given.outputs, given.weights.copy())


def on_gpu(scorer: Any, gpu: Any) -> Any:
    return _module_scorer().on_gpu(scorer, gpu)


def objective_on_gpu(objective: Objective) -> Objective:
    from seqtrain.cuda.objective import DeviceObjective

    return DeviceObjective(objective.terms, objective.log_priors)


def unnamed_code(name: str) -> InputError:
    return InputError(f"the model's scorer is Python code, which runs only if you name it: give --scorer {name}")


@dataclass(frozen=True)
class ModelToRun:
    path: Path
    scorer: str | None = None
    cuda: bool = False

    def __str__(self) -> str:
        return str(self.path)

    def load(self) -> Model:
        gpu = find_gpu() if self.cuda else None
        model = load_model(self.path)
        scorer = model.scorer
        settings = model.scorer.settings
        with located(self.path):
            if settings.is_module and ":" not in (self.scorer or ""):
                raise unnamed_code(settings.name)
            if self.scorer not in (None, settings.name):
                if not settings.is_module:
                    raise InputError(f"--scorer is {self.scorer}, but this is a built-in {settings.name}")
                log.warning(
                    "%s was trained with the scorer %s, and runs with %s", self.path, settings.name, self.scorer
                )
            if settings.is_module:
                scorer = copied_scorer(scorer, msgspec.structs.replace(settings, name=self.scorer))
        return replace(model, scorer=scorer if gpu is None else on_gpu(scorer, gpu))
