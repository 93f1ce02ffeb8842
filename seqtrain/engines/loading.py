"""Running a model file as the user asks: with the code that they name, on a device, and on so many threads."""

import logging
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from seqtrain.criteria.objective import Objective
from seqtrain.engines.engine import Engine
from seqtrain.engines.inference import scorer_outputs
from seqtrain.engines.numba_engine import NumbaEngine, count_shares
from seqtrain.engines.settings import EngineSettings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model import Model
from seqtrain.model.model_file import load_model
from seqtrain.runtime.device import claim_gpu
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.runtime.threads import Team
from seqtrain.scorers.building import Runnable, copy_scorer, placed, set_precision
from seqtrain.scorers.network import Network
from seqtrain.scorers.precision import AskedPrecision, fastest_precision
from seqtrain.scorers.products import product_threads
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, located
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)


@contextmanager
def open_engine(scorer: Runnable, objective: Objective, settings: EngineSettings) -> Iterator[Engine]:
    """Give the engine that suits the scorer, with its threads."""
    if isinstance(scorer, Network):
        blas_threads = settings.threads if count_shares(settings) == 1 else 1
        with Team(settings.threads) as team, product_threads(blas_threads):
            yield NumbaEngine(scorer, objective, settings, team)
    else:
        from seqtrain.engines.torch_engine import TorchEngine

        with scorer_threads(scorer, settings.threads):
            yield TorchEngine(scorer, objective, settings)


@contextmanager
def scorer_threads(scorer: Runnable, threads: int) -> Iterator[None]:
    """Let BLAS, and PyTorch if the scorer needs it, use so many threads for a while."""
    if isinstance(scorer, Network):
        with product_threads(threads):
            yield
        return
    import torch

    usual = torch.get_num_threads()
    try:
        with product_threads(threads):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(usual)


def unnamed_code(name: str) -> InputError:
    return InputError(
        f"the scorer is Python code, which runs only if you name it. If you trust it, give --scorer {name}"
    )


@dataclass(frozen=True)
class ModelToRun:
    """A model file, and how the user wants it to run."""

    path: Path
    scorer: str | None = None
    cuda: bool = False
    threads: int = 1
    precision: AskedPrecision = "float32"

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def open(self, *, trainable: bool = False) -> Iterator[Model[Runnable]]:
        model = self.load(trainable=trainable)
        with self.running(model):
            yield model

    def running(self, model: Model[Runnable]) -> AbstractContextManager[None]:
        return scorer_threads(model.scorer, 1 if isinstance(model.scorer, Network) else self.threads)

    def load(self, *, trainable: bool = False) -> Model[Runnable]:
        if trainable and self.precision == "int8":
            raise InputError("a model cannot learn in int8; give --precision int16")
        gpu = claim_gpu() if self.cuda else None
        stored = load_model(self.path)
        with located(self.path):
            if stored.lacks_output_layer:
                raise InputError("it is an encoder with no output layer; `seqtrain train --init` adds one")
            settings = self._settings(stored.scorer.settings)
            scorer = placed(copy_scorer(stored.scorer, settings, gpu, stored.outputs.unit_names), gpu)
        model = stored.with_scorer(scorer)
        precision = self.precision
        if precision == "auto":
            precision = fastest_precision(settings, gpu, learns=trainable)
            log.info("the scorer's products are in %s", precision)
        set_precision(scorer, precision, is_frozen=not trainable)
        return model

    def outputs(
        self, model: Model[Runnable], data: DataDir, tally: Tally, job: Job = WHOLE
    ) -> Generator[tuple[str, Floats], None, None]:
        """Score a job's utterances."""
        reader = model.reader(data)
        if job.number <= 1:
            reader.warn_of_missing()
        return scorer_outputs(model, reader, job.keys(reader.keys), tally, self.windows_at_once(model))

    def windows_at_once(self, model: Model[Runnable]) -> int:
        """A built-in scorer takes a window in each thread, and PyTorch has threads of its own."""
        return self.threads if isinstance(model.scorer, Network) else 1

    def _settings(self, stored: ScorerSettings) -> ScorerSettings:
        if not stored.is_users_code:
            if self.scorer not in (None, stored.name):
                raise InputError(f"--scorer is {self.scorer}, but this is a built-in {stored.name}")
            return stored
        if ":" not in (self.scorer or ""):
            raise unnamed_code(stored.name)
        if self.scorer != stored.name:
            log.warning("%s was trained with the scorer %s, and runs with %s", self.path, stored.name, self.scorer)
        return msgspec.structs.replace(stored, name=self.scorer)
