"""What recognition and alignment give back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from seqtrain.search.protocol import TimedWord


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
    pieces: tuple["Word", ...] = field(default=(), repr=False)  # of a long stretch in a script with no spaces


@dataclass(frozen=True)
class Transcription:
    words: tuple[Word, ...]
    duration: float  # of the audio
    text: str = field(default="", repr=False, compare=False)  # the words, with spaces between them
    is_rejected: bool | None = None  # with a grammar: whether the speech is none of its sentences

    def __post_init__(self) -> None:
        if not self.text:  # a stream gives it, so that it need not join all its words again and again
            object.__setattr__(self, "text", " ".join(each.word for each in self.words))


@dataclass(frozen=True)
class Clock:
    """Turns frames into times, to the millisecond."""

    frame_seconds: float
    duration: float

    def time(self, frame: int) -> float:
        return round(min(frame * self.frame_seconds, self.duration), 3)

    def word(self, found: TimedWord) -> Word:
        phones = tuple(Phone(phone, self.time(start), self.time(end)) for phone, start, end in found.phones)
        pieces = tuple(map(self.word, found.pieces))
        return Word(
            found.word, self.time(found.start), self.time(found.end), round(found.confidence, 4), phones, pieces
        )
