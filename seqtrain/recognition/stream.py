"""Recognising audio while it arrives."""

from collections.abc import Iterator
from contextlib import closing
from copy import copy

from numpy.typing import ArrayLike

from seqtrain.features.resampling import check_rate
from seqtrain.recognition.audio import BLOCK, Sound, mono
from seqtrain.recognition.pipeline import Pipeline
from seqtrain.recognition.scoring import ScoredAudio
from seqtrain.recognition.words import Clock, Transcription, Word
from seqtrain.search.phrases import Hotwords
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.row_file import RowFile

# In seconds.
_UPDATE = 0.3
_PIECE = 1


class Stream:
    """`accept` gives the words so far, and `finish` those of the whole recording.

    The search gets each frame once its context has arrived, normalised by all that has been heard, and a copy of the
    search guesses at the newer ones. The statistics of the whole are known only at the end, so the audio waits in a
    temporary file for one last pass.
    """

    def __init__(self, pipeline: Pipeline, sample_rate: int, hotwords: Hotwords | None = None) -> None:
        check_rate(sample_rate)
        self._pipeline = pipeline
        self._rate = sample_rate
        self._search = pipeline.search_with(hotwords)
        self._state = self._search.start(pipeline.front_end.frames_in(_PIECE))
        self._samples = RowFile(1)
        self._audio = ScoredAudio(pipeline.front_end, sample_rate, is_live=True)
        self._searched = 0  # frames
        self._settled = self._latest = Transcription((), 0.0)

    def accept(self, samples: ArrayLike) -> Transcription:
        """Take the next piece, of any size. The last few words of the result may still change."""
        block = mono(samples)
        self._check_open()
        self._samples.append(block)
        if len(self._samples) - self._audio.samples >= _UPDATE * self._rate:
            with self._pipeline.running():
                for waiting in self._blocks_from(self._audio.samples):
                    self._audio.add(waiting)
                    self._update()
        return self._latest

    def finish(self) -> Transcription:
        """End the stream, and give exactly what `transcribe` would for all its audio."""
        self._check_open()
        self._audio.close()
        with closing(self._samples):
            return self._pipeline.transcribe(Sound(self._rate, self._blocks_from(0)), self._search)

    def _check_open(self) -> None:
        if self._samples.file.closed:
            raise InputError("this stream has finished; start another")

    def _blocks_from(self, first: int) -> Iterator[Floats]:
        return (self._samples[start : start + BLOCK].ravel() for start in range(first, len(self._samples), BLOCK))

    def _update(self) -> None:
        frames = self._audio.frames
        if frames == 0:
            return
        scores = self._audio.scores(self._searched, frames)
        sure = max(0, len(scores) - self._pipeline.front_end.context)
        self._searched += sure
        clock = Clock(self._pipeline.model.frame_seconds, self._audio.duration)
        self._settled = _followed_by(
            self._settled, list(map(clock.word, self._state.advance(scores[:sure], False))), clock
        )
        guessed = copy(self._state).advance(scores[sure:], is_end=True)
        self._latest = _followed_by(self._settled, list(map(clock.word, guessed)), clock)


def _followed_by(before: Transcription, words: list[Word], clock: Clock) -> Transcription:
    text = " ".join(filter(None, [before.text, *(each.word for each in words)]))
    return Transcription(before.words + tuple(words), clock.duration, text)
