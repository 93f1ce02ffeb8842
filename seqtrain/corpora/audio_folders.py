"""Corpora that are trees of files: LibriSpeech, LJSpeech and Hugging Face's audio folders."""

import csv
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from seqtrain.corpora.listing import Entry
from seqtrain.corpora.records import ManifestColumns, rows_in
from seqtrain.util.errors import InputError, examples
from seqtrain.util.files import read_keyed_lines, read_text, split_lines
from seqtrain.util.folders import SET_ASIDE

log = logging.getLogger(__name__)

_OF_SOUND = ".flac", ".wav", ".opus", ".ogg", ".oga", ".mp3", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64"
_OF_MEDIA = (
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".ac3", ".mka", ".weba", ".wv", ".ape", ".mp2"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".mpg", ".mpeg", ".m2ts", ".ogv"),
)
AUDIO_SUFFIXES = *_OF_SOUND, *_OF_MEDIA
METADATA = "metadata.csv", "metadata.jsonl", "metadata.parquet"
_TEXT_COLUMNS = "transcription", "text", "sentence", "transcript", "normalized_text"
_LJSPEECH_ROW = re.compile(r"\s*[^,;\t|\n]+\|")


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
    """List the recordings below it. A video is not one more, where its sound lies beside it."""
    files = [path for path in files_in(folder) if path.suffix.lower() in AUDIO_SUFFIXES]
    best: dict[Path, Path] = {}
    for path in sorted(files, key=lambda path: AUDIO_SUFFIXES.index(path.suffix.lower())):
        best.setdefault(path.with_suffix(""), path)
    return [path for path in files if path.suffix.lower() in _OF_SOUND or best[path.with_suffix("")] == path]


def is_listing(path: Path) -> bool:
    return path.name in METADATA or path.name.endswith(".trans.txt")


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
        if path.suffix.lower() == ".csv" and _LJSPEECH_ROW.match(read_text(path)):
            yield from _ljspeech(path)
            continue
        columns = ManifestColumns(path)
        for row in rows_in(path):
            if not (name := columns.first_of(row, "file_name", "audio_file_name")):
                raise InputError(f"{path}: a row has no file_name; its columns are {', '.join(row)}")
            audio = path.parent / name
            speaker = columns.first_of(row, "speaker_id", "speaker", "client_id")
            yield Entry(key_of(audio, folder), audio, columns.first_of(row, *_TEXT_COLUMNS), speaker)
        columns.finish()


def _ljspeech(table: Path) -> Iterator[Entry]:
    """Each line has a clip's name, its text, and perhaps that text with its numbers spelled out, between bars."""
    for line in filter(str.strip, split_lines(read_text(table))):
        is_quoted = line.startswith('"')  # LJSpeech's own quotation marks are only text
        name, *texts = map(str.strip, next(csv.reader([line], delimiter="|")) if is_quoted else line.split("|"))
        files = [table.parent / folder / f"{name}{suffix}" for folder in ("wavs", "") for suffix in (*_OF_SOUND, "")]
        audio = next(filter(Path.is_file, files), files[0])
        yield Entry(audio.stem, audio, next(filter(None, reversed(texts[:2])), None))
