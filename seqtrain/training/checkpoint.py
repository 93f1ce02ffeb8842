"""All that it takes to go on with a run, and the file that holds it. docs/formats.md describes it."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from seqtrain.engines.outcome import Outcome
from seqtrain.training.metrics import EpochMetrics, Point
from seqtrain.util.array_file import ArrayFile
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.guard import WORKING

FORMAT_VERSION = 1

_FILE = ArrayFile("checkpoint", FORMAT_VERSION)


class Progress(msgspec.Struct, forbid_unknown_fields=True):
    """The schedule, the plan, masks and dropout are functions of the place, so no generator's state is needed."""

    format_version: int = FORMAT_VERSION
    history: list[EpochMetrics] = []  # of the epochs that are done
    window: int = 0  # the next one of the present epoch
    so_far: Outcome = msgspec.field(default_factory=Outcome)  # of the present epoch, and the next two likewise
    seconds: float = 0.0
    curve: list[Point] = []
    optimiser_steps: int = 0
    failures_in_a_row: int = 0
    skips: dict[str, Skip] = {}  # found in training, since the survey

    @property
    def epoch(self) -> int:
        return len(self.history) + 1

    @property
    def is_at_start(self) -> bool:
        return self.epoch == 1 and self.window == 0

    def close_epoch(self, metrics: EpochMetrics) -> None:
        self.history.append(metrics)
        self.window = 0
        self.so_far = Outcome()
        self.seconds = 0.0
        self.curve = []


def checkpoint_name(progress: Progress) -> str:
    """Name a checkpoint so that later ones sort later."""
    return f"{progress.epoch:06}-{progress.window:09}.checkpoint"


def save_checkpoint(path: Path, progress: Progress, arrays: Mapping[str, np.ndarray]) -> None:
    _FILE.write(path, WORKING, progress, arrays)


def load_checkpoint(path: Path, arrays: Mapping[str, np.ndarray]) -> Progress:
    """Fill `arrays`, and return the place. After an error their values are of no use."""
    with _FILE.read(path) as contents:
        progress = contents.header(Progress)
        for name, array in arrays.items():
            array[:] = contents.array(name, array.dtype, *array.shape)
        if contents.unread:
            raise InputError("damaged: its parts do not fit this run")
    return progress
