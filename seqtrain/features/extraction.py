"""How features are made from audio, and the record of that in a data directory."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.own_archives import FEATURES_ARCHIVES, FEATURES_RECORD
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import Settings, from_json

RECORD = FEATURES_RECORD
ARCHIVE, CMVN_ARCHIVE = FEATURES_ARCHIVES


class ExtractionSettings(Settings, frozen=True):
    """`features` leaves them in the directory and a model records them, so that the two cannot quietly differ."""

    kind: Literal["fbank", "mfcc"]
    sample_rate: Annotated[int, Meta(ge=1000, le=384_000)]
    num_mel_bins: Annotated[int, Meta(ge=3, le=512)]
    num_ceps: Annotated[int, Meta(ge=1)] | None = None
    use_energy: bool = False

    @property
    def window(self) -> int:
        """The samples in a frame of 25 ms, rounded as in Kaldi."""
        return int(self.sample_rate * 0.001 * 25)

    @property
    def step(self) -> int:
        """The samples from one frame to the next. At 22,050 Hz they are 220, which is not quite 10 ms."""
        return int(self.sample_rate * 0.001 * 10)

    @property
    def frame_shift(self) -> float:
        return self.step / self.sample_rate

    @property
    def bands(self) -> int | None:
        """How many columns there are, if each is the log energy of a band."""
        return self.num_mel_bins if self.kind == "fbank" and not self.use_energy else None

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in msgspec.to_builtins(self).items() if value)


def recorded_extraction(data: DataDir) -> ExtractionSettings | None:
    """Find how a directory's features were made.

    The record beside their archive counts first: a copied list may have lost its own, or kept one that is out of date.
    """
    archives = [path for path in data.features.archives() if path.name == ARCHIVE]
    records = [path for archive in archives if (path := archive.with_name(RECORD)).exists()]
    if not records and data.has(RECORD):
        records = [data.path / RECORD]
    found = {_read_record(path): path for path in records}
    if len(found) > 1:
        kinds = " and ".join(f"({settings}) from {path.parent}" for settings, path in found.items())
        raise InputError(f"{data} mixes features of {kinds}")
    return next(iter(found), None)


def _read_record(path: Path) -> ExtractionSettings:
    text = read_text(path)
    with located(path):
        return from_json(text, ExtractionSettings)
