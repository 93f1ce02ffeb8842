"""The utterances that a run can use, and their division into training and validation parts."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from seqtrain.criteria.objective import Objective, Supervisions
from seqtrain.features.speeds import without_speed_prefix
from seqtrain.inputs.protocol import Inputs
from seqtrain.streams.subsampling import Subsampling
from seqtrain.util.arrays import Floats, bytes_in
from seqtrain.util.checksums import checksum
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

T = TypeVar("T")

MAX_FRAMES = 1 << 22
_ENOUGH_SPEAKERS = 10
_KEPT_BYTES = 1 << 27
_OVERHEAD_BYTES = 2000  # of the objects around one utterance's arrays


class Example(NamedTuple):
    features: Floats  # [stored frames, dim], after CMVN
    frames: int  # after subsampling
    supervisions: Supervisions


class _Kept(Generic[T]):
    """Values by key, for as long as those of the whole corpus fit in _KEPT_BYTES."""

    def __init__(self, is_allowed: bool) -> None:
        self._values: dict[str, T] = {}
        self._room = _KEPT_BYTES if is_allowed else 0

    @property
    def has_room(self) -> bool:
        return self._room > 0

    def get(self, key: str, read: Callable[[], T | Skip]) -> T | Skip:
        if key in self._values:
            return self._values[key]
        value = read()
        if self.has_room and not isinstance(value, Skip):
            self._values[key] = value
            self._room -= bytes_in(value) + _OVERHEAD_BYTES
            if not self.has_room:
                self._values.clear()
        return value


class Examples:
    """Reads an utterance's features and supervision. Of a small corpus, either is read only once."""

    def __init__(self, reader: Inputs, objective: Objective, subsampling: Subsampling) -> None:
        reader.max_frames = MAX_FRAMES
        self.reader = reader
        self._objective = objective
        self._subsampling = subsampling
        self._features = _Kept[Floats](is_allowed=True)
        self._supervisions = _Kept[Supervisions](objective.is_stateless)

    def get(self, key: str, checksums: Counter[str] | None = None) -> Example | Skip:
        features = self._features.get(key, partial(self._read_features, key, checksums))
        if isinstance(features, Skip):
            return features
        frames = self.reader.output_frames(features, self._subsampling)
        if isinstance(frames, Skip):
            return frames
        supervisions = self._supervisions.get(key, partial(self._objective.prepare, self.reader.original(key), frames))
        return supervisions if isinstance(supervisions, Skip) else Example(features, frames, supervisions)

    def length(self, key: str, checksums: Counter[str] | None = None) -> int | Skip:
        example = self.get(key, checksums)
        return example if isinstance(example, Skip) else example.frames

    @property
    def fit_in_memory(self) -> bool:
        return self._features.has_room

    def forget_supervisions(self) -> None:
        self._supervisions = _Kept[Supervisions](self._objective.is_stateless)

    def fits(self, supervisions: Supervisions, stored_frames: int) -> bool:
        """Say whether an utterance may be changed to this length."""
        frames = self._subsampling.output_frames(self.reader.settings.output_frames(stored_frames))
        return frames > 0 and self._objective.fits(supervisions, frames)

    def _read_features(self, key: str, checksums: Counter[str] | None) -> Floats | Skip:
        stored = self.reader.stored(key)
        if isinstance(stored, Skip):
            return stored
        if checksums is not None:
            checksums["features"] += checksum([key, stored, self.reader.cmvn_source(key)])
        return self.reader.with_cmvn(key, stored)


@dataclass(frozen=True)
class Corpus:
    """The parts of one directory share its tally."""

    examples: Examples
    lengths: dict[str, int]  # after subsampling
    tally: Tally

    @property
    def reader(self) -> Inputs:
        return self.examples.reader

    def subset(self, keys: Collection[str]) -> "Corpus":
        return replace(self, lengths={key: length for key, length in self.lengths.items() if key in keys})

    def example(self, key: str) -> Example:
        found = self.examples.get(key)
        if isinstance(found, Skip) or found.frames != self.lengths[key]:
            raise InputError(f"{key} is not as it was when training began. Have its files changed?")
        return found

    def transcript(self, key: str) -> str | None:
        with suppress(InputError, KeyError):  # it is only shown, and the criterion may have no use for it
            return " ".join(self.reader.data.text[self.reader.original(key)])
        return None

    def __str__(self) -> str:
        return f"{len(self.lengths)} utterances ({sum(self.lengths.values()):,} frames)"


def held_out_keys(keys: Collection[str], speakers: Mapping[str, str], share: float) -> set[str]:
    """Choose the validation part: whole speakers where there are enough, and the same ones for every seed.

    A speed copy stays on the same side as what it was made from.
    """
    wanted = int(share * len(keys))
    group_of = {key: without_speed_prefix(speakers.get(key, key)) for key in keys}
    sizes = Counter(group_of.values())
    if len(sizes) < _ENOUGH_SPEAKERS or min(sizes.values()) > 2 * wanted:
        group_of = {key: without_speed_prefix(key) for key in keys}
        sizes = Counter(group_of.values())

    most = min(2 * wanted, len(keys) - 1)
    chosen = set()
    count = 0
    for group in sorted(sizes, key=lambda name: zlib.crc32(name.encode())):
        if count < wanted and count + sizes[group] <= most:
            chosen.add(group)
            count += sizes[group]
    return {key for key, group in group_of.items() if group in chosen}
