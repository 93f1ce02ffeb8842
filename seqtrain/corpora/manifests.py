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
from seqtrain.corpora.timed_text import read_transcript
from seqtrain.features.losses import seconds_in
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.settings import NonNegative, Table, convert

# The columns of the audio and of the text, and the audio's folder: for read speech, and for spontaneous speech.
_COMMON_VOICE = ("path", "sentence", "clips"), ("audio_file", "transcription", "audios")
_ROUNDED_SECONDS = 0.1  # a duration this near its file's stands for the whole file


class _NemoRow(msgspec.Struct, frozen=True):
    audio_filepath: str
    text: str | None = None
    normalized_text: str | None = None
    text_filepath: str | None = None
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

    rows = list(dict.fromkeys(json_rows(path, read)))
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
        try:
            text = _text_of(row, path)
        except InputError as error:
            yield Entry(f"{name}-{round(1000 * start):09}", Skip("unreadable transcript", str(error)))
            continue
        if row.offset is not None or uses[file] > 1:
            yield Entry(f"{name}-{round(1000 * start):09}", file, text, speaker, name, start, end)
        elif row.duration and file.is_file() and end < (seconds_in(file) or math.inf) - _ROUNDED_SECONDS:
            yield Entry(name, file, text, speaker, name, start, end)
        else:
            yield Entry(name, file, text, speaker)


def _text_of(row: _NemoRow, manifest: Path) -> str | None:
    if row.text is None and row.text_filepath:
        return read_transcript(_beside(manifest, row.text_filepath))
    return row.normalized_text if row.text is None else row.text


def _beside(manifest: Path, name: str) -> Path:
    name = os.path.expanduser(name)  # noqa: PTH111, which leaves an unknown user's name as it is
    beside = manifest.parent / name
    return Path(name) if os.path.isfile(name) and not os.path.isfile(beside) else beside  # noqa: PTH113


def common_voice(path: Path) -> Iterator[Entry]:
    """A key starts with its speaker, as Kaldi needs."""
    columns = ManifestColumns(path)
    for number, row in enumerate(table_rows(path), 1):
        layout = next((each for each in _COMMON_VOICE if {*each[:2]} <= row.keys()), None)
        if layout is None:
            raise InputError(f"{path}: expected the columns path and sentence, found {', '.join(row)}")
        file, text, folder = layout
        columns.note(row, (file, text, "client_id"))
        if not row[file]:
            raise InputError(f"{path}: row {number} has no {file}")
        audio = path.parent / folder / row[file]
        speaker = row.get("client_id")
        yield Entry(f"{speaker}-{audio.stem}" if speaker else audio.stem, audio, row[text], speaker)
    columns.finish()
