"""What recognition and alignment give back."""

from dataclasses import dataclass
from typing import NamedTuple


class Phone(NamedTuple):
    phone: str
    start: float
    end: float


@dataclass(frozen=True)
class Word:
    """Times are in seconds. A transcript's word that was not found has no times and no confidence."""

    word: str
    start: float | None = None
    end: float | None = None
    confidence: float | None = None
    phones: tuple[Phone, ...] = ()


@dataclass(frozen=True)
class Transcription:
    words: tuple[Word, ...]
    duration: float  # of the audio

    @property
    def text(self) -> str:
        return " ".join(each.word for each in self.words)


class Found(NamedTuple):
    """A word in frames of scores."""

    word: str
    start: int
    end: int
    confidence: float
    phones: tuple[tuple[str, int, int], ...] = ()

    def shifted(self, frames: int) -> "Found":
        phones = tuple((phone, start + frames, end + frames) for phone, start, end in self.phones)
        return self._replace(start=self.start + frames, end=self.end + frames, phones=phones)


@dataclass(frozen=True)
class Clock:
    """Turns frames into times, to the millisecond."""

    frame_seconds: float
    duration: float

    def time(self, frame: int) -> float:
        return round(min(frame * self.frame_seconds, self.duration), 3)

    def word(self, found: Found) -> Word:
        phones = tuple(Phone(phone, self.time(start), self.time(end)) for phone, start, end in found.phones)
        return Word(found.word, self.time(found.start), self.time(found.end), round(found.confidence, 4), phones)
