"""What an experiment folder has to show. An older or unfinished one has less."""

from dataclasses import dataclass
from pathlib import Path

from seqtrain.decoding.error_rate import ErrorRate, Transcripts
from seqtrain.model.names import FINAL_MODEL
from seqtrain.training.metrics import METRICS, EpochMetrics, best_epoch, read_metrics
from seqtrain.training.pictures import PICTURES, Caption, load_pictures
from seqtrain.training.record import RECORD, Record
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError


@dataclass(frozen=True, eq=False)
class Decoding:
    folder: str  # inside the experiment's
    references: Transcripts
    hypotheses: Transcripts
    rate: ErrorRate


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    is_finished: bool
    settings: dict[str, object]  # by dotted name
    history: list[EpochMetrics]
    example: tuple[Caption, dict[str, Floats]] | None
    decodings: list[Decoding]

    @classmethod
    def read(cls, folder: Path, decodings: list[Decoding]) -> "Run":
        has = {name: (folder / name).is_file() for name in (FINAL_MODEL, RECORD, METRICS, PICTURES)}
        if not any(has.values()):
            raise InputError(f"{folder} is not an experiment folder: it has no {METRICS}, {RECORD} or {FINAL_MODEL}")
        return cls(
            name=str(folder),
            is_finished=has[FINAL_MODEL],
            settings=Record.read(folder).settings() if has[RECORD] else {},
            history=read_metrics(folder) if has[METRICS] else [],
            example=load_pictures(folder) if has[PICTURES] else None,
            decodings=decodings,
        )

    @property
    def criterion(self) -> str:
        return str(self.settings.get("supervision.criterion", ""))

    @property
    def error_unit(self) -> str | None:
        """What its validation error rate counts, if it has one."""
        return self.history[-1].valid_error_unit if self.history else None

    @property
    def best(self) -> EpochMetrics | None:
        return best_epoch(self.history)
