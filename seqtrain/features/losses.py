"""How much of a corpus is left, in utterances and in speech, after each step from its import to training."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal

import msgspec

from seqtrain.features.audio_file import open_audio
from seqtrain.features.frame_shift import USUAL_SHIFT
from seqtrain.features.recordings import Recording, Segment, recordings
from seqtrain.features.speeds import without_speed_prefix
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import Settings, Share, from_json
from seqtrain.util.tally import Tally

KEPT = "kept.json"

SecondsOf = Callable[[str], float | None]

_MEASURED = 200  # utterances, of those done and of those skipped
_ROUNDING = 1e-9


class Kept(Settings, frozen=True):
    """The shares of a corpus that have not been skipped."""

    format_version: Literal[1] = 1
    utterances: Share = 1.0
    speech: Share = 1.0

    @classmethod
    def read(cls, folder: Path) -> "Kept":
        if not (folder / KEPT).exists():
            return cls()
        text = read_text(folder / KEPT)
        with located(folder / KEPT):
            return from_json(text, cls)

    @classmethod
    def of_parts(cls, parts: Iterable[tuple["Kept", int]]) -> "Kept":
        """Join directories, each with the number of utterances that it has left."""
        wholes = [(kept, count / kept.utterances) for kept, count in parts if count and kept.utterances]
        total = sum(whole for _, whole in wholes)
        if all(kept == cls() for kept, _ in wholes):
            return cls()
        utterances = sum(kept.utterances * whole for kept, whole in wholes) / total
        return cls(utterances=utterances, speech=sum(kept.speech * whole for kept, whole in wholes) / total)

    def text(self) -> str:
        return msgspec.json.encode(self).decode() + "\n"

    def after(self, done: Collection[str], skipped: Collection[str], seconds_of: SecondsOf) -> "Kept":
        """Take one more step's skips off. Where the length of one side is unknown, it is taken for the other's."""
        if not skipped:
            return self
        usual = _mean_seconds(done, seconds_of) or 0.0
        lost = _mean_seconds(skipped, seconds_of)
        utterances = len(done) / (len(done) + len(skipped))
        speech = usual * len(done) / (usual * len(done) + lost * len(skipped)) if usual and lost else utterances
        return Kept(utterances=self.utterances * utterances, speech=self.speech * speech)


def _mean_seconds(keys: Collection[str], seconds_of: SecondsOf) -> float | None:
    sample = sorted(keys)[:: 1 + len(keys) // _MEASURED]
    known = [seconds for seconds in map(seconds_of, sample) if seconds is not None]
    return fmean(known) if known else None


def check_losses(tally: Tally, source: object, seconds_of: SecondsOf, before: Kept | None = None) -> Kept:
    """Hold the limit on skips for speech too, and with `before` for all steps together. Returns what is left."""
    tally.check(source)
    kept = (before or Kept()).after(tally.done, tally.skipped, seconds_of)
    if 1 - min(kept.utterances, kept.speech) > tally.max_skipped + _ROUNDING:
        lost = f"{1 - kept.utterances:.0%} of the utterances and {1 - kept.speech:.0%} of the speech are left out"
        steps = f", with those of the earlier steps (see {KEPT})" if before not in (None, Kept()) else ""
        limit = f"the limit is {tally.max_skipped:.0%}" + ("" if before is None else ", by --max-skipped")
        raise InputError(f"{source}: too many skips ({limit}): {lost}{steps}. Here: {tally}")
    return kept


def check_skips(tally: Tally, data: DataDir) -> None:
    """Do so for a command that only uses a directory, and makes nothing to train on."""
    check_losses(tally, data, Durations(data))


def seconds_in(file: Path) -> float | None:
    """Read a file's length from its header."""
    with suppress(InputError), open_audio(file) as audio:
        return audio.length / audio.rate if audio.length is not None else None
    return None


class Durations:
    """The seconds of a directory's utterances, as far as they can be told. With `by_audio`, features say nothing."""

    def __init__(self, data: DataDir, by_audio: bool = False) -> None:
        self._data = data
        self._has_features = data.has("feats.scp") and not by_audio

    def __call__(self, key: str) -> float | None:
        with suppress(InputError):
            if self._has_features and (features := self._data.features.get(key)) is not None:
                return len(features) * USUAL_SHIFT
            if found := self._segments.get(key) or self._segments.get(without_speed_prefix(key)):
                return _seconds_of(*found)
        return None

    @cached_property
    def _segments(self) -> dict[str, tuple[Recording, Segment]]:
        listed = recordings(self._data) if self._data.has("wav.scp") or self._data.has("segments") else []
        return {segment.key: (recording, segment) for recording in listed for segment in recording.segments}


def _seconds_of(recording: Recording, segment: Segment) -> float | None:
    if segment.end >= 0:
        return segment.end - segment.start
    with recording.open() as audio:
        return None if audio.length is None else max(0.0, audio.length / audio.rate - segment.start)
