"""The utterances of another corpus, and their way into a data directory."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from seqtrain.corpora.lists import SUBTITLED, Lists
from seqtrain.features.losses import Kept, check_losses, seconds_in
from seqtrain.kaldi.data_dir import as_key
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import MAX_SKIPPED, Tally
from seqtrain.util.text import words_of

log = logging.getLogger(__name__)

# wav.scp would take such a name for a command, for an offset or for two lines, or would lose a part of it.
_MISREAD = re.compile(r"[|\s]\Z|:[0-9]+\Z|[\n\r\ud800-\udfff]")


@dataclass(frozen=True)
class Entry:
    key: str
    audio: Path | str | Skip  # a string is a command that the corpus gives as such
    text: str | None = None
    speaker: str | None = None
    recording: str | None = None  # for a part of one
    start: float = 0.0
    end: float = -1.0
    channel: int | None = None
    subtitles: Path | None = None  # that gave its times, which may then be off

    def seconds(self) -> float | None:
        if self.end >= 0:
            return self.end - self.start
        whole = seconds_in(self.audio) if isinstance(self.audio, Path) else None
        return None if whole is None else max(0.0, whole - self.start)


def lists_of(
    entries: Iterable[Entry], source: object, max_skipped: float = MAX_SKIPPED, needs_text: bool = True
) -> Lists:
    """Where some utterances have a transcript, the others are skipped, if text is needed. An empty one is none."""
    listed = list(dict.fromkeys(entries))
    has_text = any(words_of(entry.text or "") for entry in listed)
    has_segments = any(entry.recording for entry in listed)
    keyed: dict[str, dict[str, str]] = {name: {} for name in ("wav.scp", "utt2spk", "text", "segments")}
    tally = Tally(max_skipped)
    for entry in listed:
        key = as_key(entry.key)
        place = (needs_text and has_text and _lacking_text(entry)) or _place(entry.audio)
        if key in tally.done or key in tally.skipped:
            raise InputError(f"{source}: two utterances are called {key}")
        if isinstance(place, Skip):
            tally.skip(key, place)
            continue
        tally.count(key)
        recording = as_key(entry.recording or key)
        if keyed["wav.scp"].setdefault(recording, place) != place:
            raise InputError(f"{source}: two recordings are called {recording}")
        keyed["utt2spk"][key] = as_key(entry.speaker or key)
        if words := words_of(entry.text or ""):
            keyed["text"][key] = " ".join(words)
        if entry.subtitles:
            keyed.setdefault(SUBTITLED, {})[recording] = as_key(entry.subtitles.name)
        channel = "" if entry.channel is None else f" {entry.channel}"
        keyed["segments"][key] = f"{recording} {entry.start:.10g} {entry.end:.10g}{channel}"
    by_key = {as_key(entry.key): entry for entry in listed}
    kept = check_losses(tally, source, lambda key: by_key[key].seconds(), Kept())
    if not has_text:
        if needs_text:
            log.warning("%s: none of its %d utterances has a transcript, so there is no text", source, len(listed))
        del keyed["text"]
    if not has_segments:
        del keyed["segments"]
    if tally.skipped:
        log.info("%s", tally)
    return Lists(keyed, kept=kept)


def _lacking_text(entry: Entry) -> Skip | None:
    if isinstance(entry.audio, Skip) or words_of(entry.text or ""):
        return None
    return Skip("no transcript" if entry.text is None else "empty transcript")


def _place(audio: Path | str | Skip) -> str | Skip:
    if isinstance(audio, Skip):
        return audio
    if isinstance(audio, str):
        return Skip("command of several lines") if {"\n", "\r"} & set(audio) else f"{audio} |"
    place = str(audio.absolute())
    if _MISREAD.search(place):
        return Skip("file name that wav.scp cannot hold", repr(place))
    return place if os.path.isfile(place) else Skip("no audio", f"there is no {place}")  # noqa: PTH113
