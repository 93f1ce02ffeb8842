"""Corpora that are trees of files: LibriSpeech, Hugging Face's audio folders, and audio with transcripts beside it."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from seqtrain.corpora.listing import Entry
from seqtrain.corpora.records import ManifestColumns, json_rows, table_rows
from seqtrain.util.errors import InputError, Skip, examples
from seqtrain.util.files import read_keyed_lines, read_text
from seqtrain.util.folders import SET_ASIDE

log = logging.getLogger(__name__)

AUDIO_SUFFIXES = ".flac", ".wav", ".opus", ".ogg", ".oga", ".mp3", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64"
METADATA = "metadata.csv", "metadata.jsonl"
_TRANSCRIPT_SUFFIXES = ".txt", ".lab", ".TXT"
_TEXT_COLUMNS = "transcription", "text", "sentence", "transcript", "normalized_text"


def files_in(folder: Path) -> list[Path]:
    """List all files below it, through links too, but for those that are hidden or set aside."""
    files = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent).resolve()
        folders[:] = [] if place in seen else sorted(name for name in folders if not name.startswith((".", SET_ASIDE)))
        files += [] if place in seen else [Path(parent, name) for name in names if not name.startswith(".")]
        seen.add(place)
    return sorted(files)


def audio_files(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in AUDIO_SUFFIXES]


def is_listing(path: Path) -> bool:
    return path.name in METADATA or path.name.endswith(".trans.txt")


def transcript_beside(audio: Path) -> Path | None:
    return next(filter(Path.is_file, map(audio.with_suffix, _TRANSCRIPT_SUFFIXES)), None)


def warn_of_passed_over(folder: Path, files: Sequence[Path]) -> None:
    """Name and count, for each suffix, the files that were not used."""
    for suffix, count in Counter(path.suffix.lower() for path in files).most_common():
        names = (path.relative_to(folder) for path in files if path.suffix.lower() == suffix)
        log.warning("%s: %d %s files are passed over: %s", folder, count, suffix or "other", examples(names))


def key_of(audio: Path, folder: Path) -> str:
    """Name a file by its path below the folder, which tells it from others of its name."""
    parts = audio.relative_to(folder).parts if audio.is_relative_to(folder) else (audio.name,)
    return "-".join([*(part for part in parts[:-1] if part != ".."), audio.stem])


def librispeech(folder: Path) -> Iterator[Entry]:
    for path in files_in(folder):
        if path.name.endswith(".trans.txt"):
            for key, text in read_keyed_lines(path).items():
                files = [path.parent / f"{key}{suffix}" for suffix in AUDIO_SUFFIXES]
                yield Entry(key, next(filter(Path.is_file, files), files[0]), text, key.partition("-")[0])


def audio_folder(source: Path) -> Iterator[Entry]:
    """Read every metadata file below a folder, or the one that is named."""
    folder = source if source.is_dir() else source.parent
    for path in [each for each in files_in(source) if each.name in METADATA] if source.is_dir() else [source]:
        columns = ManifestColumns(path)
        for row in table_rows(path) if path.suffix.lower() == ".csv" else json_rows(path, dict):
            if not (name := columns.first_of(row, "file_name", "audio_file_name")):
                raise InputError(f"{path}: a row has no file_name; its columns are {', '.join(row)}")
            audio = path.parent / name
            speaker = columns.first_of(row, "speaker_id", "speaker", "client_id")
            yield Entry(key_of(audio, folder), audio, columns.first_of(row, *_TEXT_COLUMNS), speaker)
        columns.finish()


def with_transcripts(folder: Path) -> Iterator[Entry]:
    """The folder that a file lies in, below this one, names its speaker."""
    for audio in audio_files(folder):
        key = key_of(audio, folder)
        speaker = "-".join(audio.relative_to(folder).parts[:-1])
        transcript = transcript_beside(audio)
        try:
            yield Entry(key, audio, read_text(transcript) if transcript else None, speaker)
        except InputError as error:
            yield Entry(key, Skip("unreadable transcript", str(error)))
