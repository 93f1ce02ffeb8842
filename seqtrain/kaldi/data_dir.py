"""Kaldi's data directories. The files may be in any order, since they are joined by key."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.tables import Table
from seqtrain.kaldi.transcripts import Transcripts, read_transcripts
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.files import fields, read_keyed_lines
from seqtrain.util.text import normalised

T = TypeVar("T")


def as_key(name: str) -> str:
    """Make a name fit to be a key, which ends at the first space, and in a CTM file must not start a comment."""
    key = "_".join(name.split()) or "_"
    return f"_{key}" if key.startswith(";;") else key


def utterances_by_speaker(speakers: Mapping[str, object]) -> dict[str, list[str]]:
    """Turn `utt2spk` into `spk2utt`, sorted."""
    keys: dict[str, list[str]] = {}
    for key in sorted(speakers):
        keys.setdefault(str(speakers[key]), []).append(key)
    return dict(sorted(keys.items()))


def _keys_in(path: Path) -> Collection[str]:
    """A list that cannot be read has none here, and stops the command that needs it."""
    with suppress(InputError):
        return read_transcripts(path) if path.name == "text" else read_keyed_lines(path)
    return ()


class DataDir:
    """Each file is read when it is first needed. `by_audio` leaves feats.scp unread, for who makes it anew."""

    def __init__(self, path: Path, by_audio: bool = False) -> None:
        if path.is_file():
            raise InputError(f"{path} is a file, not a data directory; `seqtrain transcribe` takes audio files")
        if not path.is_dir():
            raise InputError(f"{path}: no such data directory")
        self.path = path
        self._listings = ("segments", "wav.scp") if by_audio else ("feats.scp", "segments", "wav.scp")

    def __str__(self) -> str:
        return str(self.path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def needed(self, name: str) -> Path:
        if not self.has(name):
            raise InputError(f"{self.path}: the data directory has no {name}")
        return self.path / name

    @cached_property
    def features(self) -> Table[Floats]:
        return Table(self.needed("feats.scp"), MATRIX)

    @cached_property
    def keys(self) -> list[str]:
        return sorted(self.features.keys())

    def listed_besides(self, keys: Iterable[str]) -> list[str]:
        """Find the other utterances that any list has."""
        names = "text", "utt2spk", "segments" if self.has("segments") else "wav.scp"
        listed = {key for name in names if self.has(name) for key in _keys_in(self.path / name)}
        present = set(map(normalised, keys))
        return sorted({normalised(key): key for key in sorted(listed) if normalised(key) not in present}.values())

    @cached_property
    def text(self) -> Transcripts:
        return self._by_listed_keys(read_transcripts(self.needed("text")))

    @cached_property
    def speakers(self) -> dict[str, str]:
        """By utterance. With no `utt2spk`, each utterance is its own speaker."""
        if not self.has("utt2spk"):
            return {key: key for key in self.keys}
        speakers = read_keyed_lines(self.path / "utt2spk")
        for key, speaker in speakers.items():
            if len(fields(speaker)) != 1:
                raise InputError(f"{self.path / 'utt2spk'}: {key}: expected one speaker, found `{speaker}`")
        return self._by_listed_keys(speakers)

    @cached_property
    def cmvn(self) -> Table[Floats] | None:
        return Table(self.path / "cmvn.scp", MATRIX) if self.has("cmvn.scp") else None

    def _by_listed_keys(self, values: dict[str, T]) -> dict[str, T]:
        """Spell the keys as the list of utterances does. Keys that come from file names may be decomposed."""
        name = next((name for name in self._listings if self.has(name)), None)
        if name is None or all(map(str.isascii, values)):
            return values
        listed = read_keyed_lines(self.path / name)
        spelling = {normalised(key): key for key in listed}
        return {key if key in listed else spelling.get(normalised(key), key): value for key, value in values.items()}
