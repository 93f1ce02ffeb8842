"""Recordings with a transcript in a file beside each."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from seqtrain.corpora.audio_folders import AUDIO_SUFFIXES, audio_files, files_in, key_of
from seqtrain.corpora.listing import Entry
from seqtrain.corpora.timed_text import SUBTITLE_SUFFIXES, Cue, is_timed, read_cues, spoken_text
from seqtrain.features.audio_file import open_audio
from seqtrain.features.losses import seconds_in
from seqtrain.util.errors import InputError, Skip, examples
from seqtrain.util.files import read_text

TRANSCRIPT_SUFFIXES = ".txt", ".lab", ".textgrid", *SUBTITLE_SUFFIXES  # the first that is there counts
LONGEST_UTTERANCE = 40  # seconds

_VERSIONS = "", "normalized", "original"  # as in LibriTTS
_LANGUAGE = re.compile(r"[a-z]{2,3}(?:[-_]\w+)*")
_SAMPLE_NUMBERS = re.compile(r"\s*0 ([0-9]{4,9}) ")
_LONGEST_RUN = 20  # seconds of cues that are joined
_LONGEST_PAUSE = 1.0


class TranscriptFiles:
    """Finds `talk.srt` for `talk.mp4`, or else `talk.en.srt`, `talk.normalized.txt` or `talk.mp4.txt`."""

    def __init__(self, folder: Path, language: str | None = None) -> None:
        self._language = (language or "").lower()[:2]
        self._by_name: dict[Path, list[tuple[str, Path]]] = {}
        files = files_in(folder)
        recordings = {path.with_suffix("") for path in files if path.suffix.lower() in AUDIO_SUFFIXES}
        for path in files:
            if path.suffix.lower() in TRANSCRIPT_SUFFIXES:
                name = path.with_suffix("")
                self._by_name.setdefault(name, []).append(("", path))
                tag = "" if name.suffix.lower() in AUDIO_SUFFIXES else name.suffix[1:]
                if name.suffix and name not in recordings and (tag in _VERSIONS or _LANGUAGE.fullmatch(tag)):
                    self._by_name.setdefault(name.with_suffix(""), []).append((tag, path))

    def all_of(self, audio: Path) -> list[Path]:
        return [path for _, path in self._by_name.get(audio.with_suffix(""), [])]

    def of(self, audio: Path) -> list[Path]:
        """List one version of a recording's transcript, in each format that it has."""
        found = self._by_name.get(audio.with_suffix(""), [])
        tags = {tag for tag, _ in found}
        languages = sorted(tag for tag in tags if tag not in _VERSIONS and tag.startswith(self._language))
        chosen = next((tag for tag in _VERSIONS if tag in tags), None)
        if chosen is None and len({tag[:2] for tag in languages}) > 1:
            advice = "keep one, or choose one by `data import --language` or `build --language`"
            raise InputError(f"{audio} has transcripts in {examples(languages)}; {advice}")
        chosen = next(iter(languages), None) if chosen is None else chosen
        paths = (path for tag, path in found if tag == chosen)
        return sorted(paths, key=lambda path: TRANSCRIPT_SUFFIXES.index(path.suffix.lower()))


def with_transcripts(folder: Path, language: str | None = None) -> Iterator[Entry]:
    """The folder that a file lies in, below this one, names its speaker."""
    transcripts = TranscriptFiles(folder, language)
    for audio in audio_files(folder):
        whole = Entry(key_of(audio, folder), audio, None, "-".join(audio.relative_to(folder).parts[:-1]))
        try:
            yield from _entries(whole, audio, transcripts.of(audio))
        except InputError as error:
            yield Entry(whole.key, Skip("unreadable transcript", str(error)))


def _entries(whole: Entry, audio: Path, transcripts: list[Path]) -> list[Entry]:
    """A long recording is cut at the times of its transcript, if it has one with times."""
    timed = next(filter(is_timed, transcripts), None)
    seconds = seconds_in(audio) if timed else None
    is_short = seconds is not None and seconds <= LONGEST_UTTERANCE
    if timed is None or (is_short and timed != transcripts[0]):
        text = _without_sample_numbers(read_text(transcripts[0]), audio) if transcripts else None
        return [Entry(whole.key, audio, text, whole.speaker)]

    subtitles = timed if timed.suffix.lower() in SUBTITLE_SUFFIXES else None
    cues = [cue._replace(text=spoken_text(cue.text)) if subtitles else cue for cue in read_cues(timed)]
    cues = [cue for cue in cues if any(map(str.isalnum, cue.text))]
    if not cues or (is_short and cues[0].speaker is None):
        return [Entry(whole.key, audio, " ".join(cue.text for cue in cues), whole.speaker)]
    entries = []
    for number, (start, end, text, tier) in enumerate(_joined(cues), 1):
        speaker = f"{whole.key}-{tier}" if tier else whole.speaker or whole.key
        key = f"{speaker if tier else whole.key}-{number:05}"
        end = min(end, seconds or end) if start < (seconds or end) else end
        entries.append(Entry(key, audio, text, speaker, whole.key, start, max(start, end), subtitles=subtitles))
    return entries


def _joined(cues: Iterable[Cue]) -> list[Cue]:
    """Join a speaker's cues that follow each other. The longer a run, the less it matters if its ends are off."""
    runs: list[Cue] = []
    for cue in cues:
        last = runs[-1] if runs else None
        follows = last and last.speaker == cue.speaker and cue.start - last.end <= _LONGEST_PAUSE
        if last and follows and last.start <= cue.end <= last.start + _LONGEST_RUN:
            runs[-1] = last._replace(end=max(last.end, cue.end), text=f"{last.text} {cue.text}")
        else:
            runs.append(cue)
    return runs


def _without_sample_numbers(text: str, audio: Path) -> str:
    """TIMIT's transcripts start with their first and their last sample."""
    if match := _SAMPLE_NUMBERS.match(text):
        with open_audio(audio) as file:
            if abs(int(match[1]) - (file.length or 0)) <= file.rate:
                return text[match.end() :]
    return text
