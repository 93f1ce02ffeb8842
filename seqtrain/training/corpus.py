"""The utterances that a run can use. One pass over all of them finds every fault before training starts."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.sources import Sources
from seqtrain.errors import Skip
from seqtrain.features.reader import FeatureReader
from seqtrain.tally import Tally

_ENOUGH_SPEAKERS = 10


@dataclass(frozen=True)
class Corpus:
    """Only keys and lengths are in memory."""

    reader: FeatureReader
    lengths: dict[str, int]  # after subsampling
    tally: Tally

    def subset(self, keys: set[str]) -> "Corpus":
        return Corpus(self.reader, {key: length for key, length in self.lengths.items() if key in keys}, self.tally)

    def __str__(self) -> str:
        return f"{len(self.lengths)} utterances ({sum(self.lengths.values()):,} frames)"


def usable_length(key: str, reader: FeatureReader, objective: Objective) -> int | Skip:
    if isinstance(features := reader.normalised(key), Skip):
        return features
    length = reader.settings.output_frames(len(features))
    supervision = objective.prepare(key, length)
    return supervision if isinstance(supervision, Skip) else length


def survey(reader: FeatureReader, sources: Sources, objective: Objective) -> Corpus:
    data, tally, lengths = reader.data, Tally(sources.settings.max_skipped), {}
    sources.check_keys(data.keys, data.features.name)
    for key in data.keys:
        if isinstance(length := usable_length(key, reader, objective), Skip):
            tally.skip(key, length)
        else:
            tally.count(key)
            lengths[key] = length
    tally.check(data)
    sources.check_lattices_match()
    sources.check_alignments_are_paths()
    objective.check_set_up(list(lengths))
    return Corpus(reader, lengths, tally)


def _original(name: str) -> str:
    """Copies at other speeds must stay on the same side as what they were made from."""
    return re.sub(r"^sp[0-9.]+-", "", name)


def hold_out(corpus: Corpus, share: float) -> tuple[Corpus, Corpus]:
    """Training and validation parts. Whole speakers go where there are enough, and the same ones for every seed."""
    wanted, speakers = int(share * len(corpus.lengths)), corpus.reader.data.speakers
    group_of = {key: _original(speakers.get(key, key)) for key in corpus.lengths}
    sizes = Counter(group_of.values())
    if len(sizes) < _ENOUGH_SPEAKERS or min(sizes.values()) > 2 * wanted:
        group_of = {key: _original(key) for key in group_of}
        sizes = Counter(group_of.values())
    chosen, count = set(), 0
    for group in sorted(sizes, key=lambda name: zlib.crc32(name.encode())):
        if count < wanted and count + sizes[group] <= min(2 * wanted, len(group_of) - 1):
            chosen.add(group)
            count += sizes[group]
    held = {key for key, group in group_of.items() if group in chosen}
    return corpus.subset(group_of.keys() - held), corpus.subset(held)
