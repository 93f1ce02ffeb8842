"""`metrics.jsonl`: a line for each epoch. docs/report.md lists the keys."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from seqtrain.util.array_file import check_version
from seqtrain.util.errors import located
from seqtrain.util.files import read_text, write_text
from seqtrain.util.guard import WORKING
from seqtrain.util.settings import convert, from_json

FORMAT_VERSION = 1
METRICS = "metrics.jsonl"


class Point(msgspec.Struct):
    """The end of a stretch of an epoch."""

    epoch: float  # 0.5 is halfway through the first
    learning_rate: float
    loss: float  # summed over the stretch's frames
    frames: int


class Worst(msgspec.Struct):
    key: str
    loss: float  # per frame
    text: str | None


class EpochMetrics(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    epoch: int
    train: dict[str, float]  # the loss and the criterion's statistics, per frame
    valid: dict[str, float]
    valid_error_rate: float | None = None  # a percentage, where the criterion can count errors
    valid_error_unit: str | None = None
    valid_word_error_rate: float | None = None
    valid_skipped: int = 0  # utterances, in this epoch
    learning_rate: float
    frames_per_second: float  # as stored, before subsampling
    padding: float
    context: float
    seconds: dict[str, float]
    updates: int
    failed_updates: int
    skipped: dict[str, int]  # utterances by reason, in the run so far
    worst_train: list[Worst]
    worst_valid: list[Worst]
    curve: list[Point]


def best_epoch(history: Sequence[EpochMetrics]) -> EpochMetrics | None:
    """Find the epoch with the lowest validation loss; of equals, the first."""
    validated = (each for each in history if "loss" in each.valid)
    return min(validated, key=lambda each: each.valid["loss"], default=None)


def write_metrics(folder: Path, history: Sequence[EpochMetrics]) -> None:
    write_text(folder / METRICS, msgspec.json.Encoder().encode_lines(history).decode(), WORKING)


def read_metrics(folder: Path) -> list[EpochMetrics]:
    path = folder / METRICS
    history = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            with located(path, f"line {number}"):
                fields = from_json(line, dict)
                check_version(fields, FORMAT_VERSION)
                history.append(convert(fields, EpochMetrics))
    return history
