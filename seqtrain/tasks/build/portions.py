"""The kinds of utterance in a build's corpus, each of which needs another treatment."""

from typing import NamedTuple

from seqtrain.corpora.lists import SUBTITLED, Lists
from seqtrain.corpora.transcript_files import LONGEST_UTTERANCE
from seqtrain.features.losses import Durations
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.files import fields

_FEWEST_TO_CHECK = 600  # seconds. A model learns less than that by heart, with all its faults.
_LONGEST_UNCUT = 120  # seconds, that a first model can learn from


class Portions(NamedTuple):
    """Each has the seconds of its utterances, by key."""

    short: dict[str, float]
    subtitled: dict[str, float]  # segments whose times may be off
    long: dict[str, float]
    untranscribed: dict[str, float]

    @classmethod
    def of(cls, lists: Lists, data: DataDir) -> "Portions":
        portions = cls({}, {}, {}, {})
        durations = Durations(data)
        has_audio = "wav.scp" in lists.keyed
        texts, segments, subtitled = (lists.keyed.get(name, {}) for name in ("text", "segments", SUBTITLED))
        for key in lists.keys:
            seconds = durations(key) or 0.0
            if not texts.get(key):
                portions.untranscribed[key] = seconds
            elif key in segments and fields(segments[key])[0] in subtitled:
                portions.subtitled[key] = seconds
            elif has_audio and seconds > LONGEST_UTTERANCE:
                portions.long[key] = seconds
            else:
                portions.short[key] = seconds
        return portions

    @property
    def needs_cutting(self) -> bool:
        return bool(self.subtitled or self.long)

    @property
    def is_worth_checking(self) -> bool:
        return sum(self.short.values()) >= _FEWEST_TO_CHECK

    @property
    def to_start_from(self) -> dict[str, float]:
        return self.short | self.subtitled | {key: each for key, each in self.long.items() if each <= _LONGEST_UNCUT}
