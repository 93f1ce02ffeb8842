"""Corpora that are trees of files: LibriSpeech, Hugging Face's audio folders, and audio with transcripts beside it."""

import os
from collections.abc import Iterator
from pathlib import Path

from seqtrain.corpora.listing import Entry
from seqtrain.corpora.records import first_of, json_rows, table_rows
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.files import read_keyed_lines, read_text

AUDIO_SUFFIXES = ".flac", ".wav", ".opus", ".ogg", ".oga", ".mp3", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64"
METADATA = "metadata.csv", "metadata.jsonl"
_TRANSCRIPT_SUFFIXES = ".txt", ".lab", ".TXT"
_TEXT_COLUMNS = "transcription", "text", "sentence", "transcript", "normalized_text"


def files_in(folder: Path) -> list[Path]:
    """List all files below it, through links too, but for hidden ones."""
    files = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent).resolve()
        folders[:] = [] if place in seen else sorted(name for name in folders if not name.startswith("."))
        files += [] if place in seen else [Path(parent, name) for name in names if not name.startswith(".")]
        seen.add(place)
    return sorted(files)


def audio_files(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in AUDIO_SUFFIXES]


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
        for row in table_rows(path) if path.suffix.lower() == ".csv" else json_rows(path, dict):
            if not (name := first_of(row, "file_name", "audio_file_name")):
                raise InputError(f"{path}: a row has no file_name; its columns are {', '.join(row)}")
            audio = path.parent / name
            speaker = first_of(row, "speaker_id", "speaker", "client_id")
            yield Entry(key_of(audio, folder), audio, first_of(row, *_TEXT_COLUMNS), speaker)


def with_transcripts(folder: Path) -> Iterator[Entry]:
    """The folder that a file lies in, below this one, names its speaker."""
    for audio in audio_files(folder):
        key = key_of(audio, folder)
        speaker = "-".join(audio.relative_to(folder).parts[:-1])
        transcript = next(filter(Path.is_file, map(audio.with_suffix, _TRANSCRIPT_SUFFIXES)), None)
        try:
            yield Entry(key, audio, read_text(transcript) if transcript else None, speaker)
        except InputError as error:
            yield Entry(key, Skip("unreadable transcript", str(error)), text="")
