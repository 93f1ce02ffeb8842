"""The utterances that a run can use. One pass over all of them finds every fault before training starts."""

import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from seqtrain.criteria.objective import Objective
from seqtrain.data.feature_reader import FeatureReader
from seqtrain.data.sources import Sources
from seqtrain.runtime.ranks import Ranks
from seqtrain.util.arrays import Floats, bytes_in, checksum, checksum_text
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

MAX_FRAMES = 1 << 22
_ENOUGH_SPEAKERS = 10
_KEPT_BYTES = 1 << 27
_OVERHEAD_BYTES = 2000  # of the objects around one utterance's arrays


class _Examples:
    """Normalised features and their supervision. A corpus that fits in _KEPT_BYTES is read only once."""

    def __init__(self, reader: FeatureReader, objective: Objective) -> None:
        self._reader = reader
        self._objective = objective
        self._kept: dict[str, tuple[Floats, Any]] = {}
        self._room = _KEPT_BYTES if objective.is_stateless else 0

    def get(self, key: str, checksums: Counter[str] | None = None) -> tuple[Floats, Any] | Skip:
        if key in self._kept:
            return self._kept[key]
        if isinstance(stored := self._reader.stored(key), Skip):
            return stored
        if checksums is not None:
            checksums["features"] += checksum([key, stored, self._reader.cmvn_source(key)])
        if isinstance(features := self._reader.with_cmvn(key, stored), Skip):
            return features
        if len(features) > MAX_FRAMES:
            raise InputError(
                f"{self._reader.data}: {key}: {len(features):,} frames is past the limit of {MAX_FRAMES:,}"
            )
        if isinstance(
            supervision := self._objective.prepare(key, self._reader.settings.output_frames(len(features))), Skip
        ):
            return supervision
        if self._room > 0:
            self._kept[key] = features, supervision
            self._room -= bytes_in(self._kept[key]) + _OVERHEAD_BYTES
            if self._room <= 0:
                self._kept.clear()
        return features, supervision


@dataclass(frozen=True)
class Corpus:
    reader: FeatureReader
    lengths: dict[str, int]  # after subsampling
    tally: Tally
    _examples: _Examples
    _checksums: Counter[str]

    def subset(self, keys: set[str]) -> "Corpus":
        return replace(self, lengths={key: length for key, length in self.lengths.items() if key in keys})

    def example(self, key: str) -> tuple[Floats, Any]:
        found = self._examples.get(key)
        if isinstance(found, Skip) or self.reader.settings.output_frames(len(found[0])) != self.lengths[key]:
            raise InputError(f"{key} is not as it was when training began. Have its files changed?")
        return found

    def transcript(self, key: str) -> str | None:
        with suppress(InputError, KeyError):  # it is only shown, and the criterion may have no use for it
            return " ".join(self.reader.data.text[key])
        return None

    def description(self) -> dict[str, str]:
        """Of all that was surveyed."""
        return {"data": str(self)} | {name: checksum_text(total) for name, total in self._checksums.items()}

    def __str__(self) -> str:
        return f"{len(self.lengths)} utterances ({sum(self.lengths.values()):,} frames)"


def survey(reader: FeatureReader, sources: Sources, objective: Objective, ranks: Ranks) -> Corpus:
    """Each rank reads its share, and all learn the result."""
    data = reader.data
    examples = _Examples(reader, objective)
    own = list[int | Skip]()
    sources.check_keys(data.keys, data.features.name)
    any(not isinstance(reader.stored(key), Skip) for key in data.keys)  # so that every rank expects the same columns
    sources.checksums = checksums = Counter[str]()
    for key in ranks.share(data.keys):
        found = examples.get(key, checksums)
        own.append(found if isinstance(found, Skip) else reader.settings.output_frames(len(found[0])))
    sources.checksums = None

    by_rank = ranks.gather(own, list[int | Skip])
    tally = Tally(sources.settings.max_skipped)
    lengths = {}
    for index, key in enumerate(data.keys):
        if isinstance(length := by_rank[index % ranks.count][index // ranks.count], Skip):
            tally.skip(key, length)
        else:
            tally.count(key)
            lengths[key] = length
    tally.check(data)
    ranks.sum(sources.evidence)
    sources.check_lattices_match()
    sources.check_alignments_are_paths()
    sources.evidence[:] = 0
    objective.check_set_up(list(lengths))
    return Corpus(
        reader, lengths, tally, examples, sum(map(Counter, ranks.gather(dict(checksums), dict[str, int])), Counter())
    )


def _original(name: str) -> str:
    """Copies at other speeds must stay on the same side as what they were made from."""
    return re.sub(r"^sp[0-9.]+-", "", name)


def hold_out(corpus: Corpus, share: float) -> tuple[Corpus, Corpus]:
    """Training and validation parts. Whole speakers go where there are enough, and the same ones for every seed."""
    wanted = int(share * len(corpus.lengths))
    speakers = corpus.reader.data.speakers
    group_of = {key: _original(speakers.get(key, key)) for key in corpus.lengths}
    sizes = Counter(group_of.values())
    if len(sizes) < _ENOUGH_SPEAKERS or min(sizes.values()) > 2 * wanted:
        group_of = {key: _original(key) for key in group_of}
        sizes = Counter(group_of.values())
    chosen = set()
    count = 0
    for group in sorted(sizes, key=lambda name: zlib.crc32(name.encode())):
        if count < wanted and count + sizes[group] <= min(2 * wanted, len(group_of) - 1):
            chosen.add(group)
            count += sizes[group]
    held = {key for key, group in group_of.items() if group in chosen}
    return corpus.subset(group_of.keys() - held), corpus.subset(held)
