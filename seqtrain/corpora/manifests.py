"""The manifests of NeMo and of Common Voice."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from seqtrain.corpora.audio_folders import key_of
from seqtrain.corpora.listing import Entry
from seqtrain.corpora.records import ManifestColumns, json_rows, table_rows
from seqtrain.features.losses import seconds_in
from seqtrain.util.errors import InputError
from seqtrain.util.settings import NonNegative, Table, convert

_ROUNDED_SECONDS = 0.1  # a duration this near its file's stands for the whole file


class _NemoRow(msgspec.Struct):
    audio_filepath: str
    text: str | None = None
    offset: NonNegative | None = None
    duration: NonNegative | None = None
    speaker: str | int | None = None
    speaker_id: str | int | None = None


def nemo(path: Path) -> Iterator[Entry]:
    """A relative path starts from the manifest's folder, or else from the working one, as in NeMo."""
    columns = ManifestColumns(path)

    def read(row: Table) -> _NemoRow:
        columns.note(row, _NemoRow.__struct_fields__)
        return convert(row, _NemoRow)

    rows = list(json_rows(path, read))
    columns.finish()
    files = [_beside(path, row.audio_filepath).absolute() for row in rows]
    uses = Counter(files)
    has_distinct_names = len({file.stem for file in uses}) == len(uses)
    top = Path(os.path.commonpath([file.parent for file in uses] or [path]))
    for row, file in zip(rows, files, strict=True):
        name = file.stem if has_distinct_names else key_of(file, top)
        speaker = next((str(each) for each in (row.speaker_id, row.speaker) if each is not None), None)
        start = row.offset or 0.0
        end = start + row.duration if row.duration else -1.0
        if row.offset is not None or uses[file] > 1:
            yield Entry(f"{name}-{round(1000 * start):09}", file, row.text, speaker, name, start, end)
        elif row.duration and file.is_file() and end < (seconds_in(file) or math.inf) - _ROUNDED_SECONDS:
            yield Entry(name, file, row.text, speaker, name, start, end)
        else:
            yield Entry(name, file, row.text, speaker)


def _beside(manifest: Path, name: str) -> Path:
    beside = manifest.parent / name
    return Path(name) if os.path.isfile(name) and not os.path.isfile(beside) else beside  # noqa: PTH113


def common_voice(path: Path) -> Iterator[Entry]:
    columns = ManifestColumns(path)
    for number, row in enumerate(table_rows(path), 1):
        columns.note(row, ("path", "sentence", "client_id"))
        if not {"path", "sentence"} <= row.keys():
            raise InputError(f"{path}: expected the columns path and sentence, found {', '.join(row)}")
        if not row["path"]:
            raise InputError(f"{path}: row {number} has no path")
        audio = path.parent / "clips" / row["path"]
        yield Entry(audio.stem, audio, row["sentence"], row.get("client_id"))
    columns.finish()
