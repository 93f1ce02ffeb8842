"""Recognising audio while it arrives."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import ArrayLike

from seqtrain.features.resampling import Resampler, check_rate
from seqtrain.recognition.audio import BLOCK, Sound, mono
from seqtrain.recognition.pipeline import Pipeline
from seqtrain.recognition.spans import best_cut
from seqtrain.recognition.words import Clock, Found, Transcription, Word
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.scratch import writing_scratch

# In seconds.
_UPDATE = 0.3
_LONGEST_TAIL = 8
_UNSETTLED = 2

_IN_MEMORY = 1 << 24  # bytes


class Stream:
    """`accept` gives the words so far, and `finish` those of the whole recording.

    Partial results recognise the last few seconds again and again, normalised by all that has been heard. The
    statistics of the whole are known only at the end, so the audio waits in a temporary file for one last pass.
    """

    def __init__(self, pipeline: Pipeline, sample_rate: int) -> None:
        check_rate(sample_rate)
        scoring = pipeline.scoring
        assert scoring.filterbank is not None
        self._pipeline = pipeline
        self._filterbank = scoring.filterbank
        self._rate = sample_rate
        self._resampler = Resampler(sample_rate, scoring.rate)
        self._spool = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._samples = 0
        self._samples_used = 0
        self._unframed = np.zeros(0, np.float32)
        self._statistics = np.zeros((2, self._filterbank.dim + 1))
        self._tail = np.zeros((0, self._filterbank.dim), np.float32)  # features
        self._tail_start = 0  # in frames of scores, as is the next
        self._settled_until = 0
        self._settled: list[Word] = []
        self._latest = Transcription((), 0.0)

    def accept(self, samples: ArrayLike) -> Transcription:
        """Take the next piece, of any size. The last few words of the result may still change."""
        block = mono(samples)
        self._check_open()
        with writing_scratch():
            self._spool.write(block.tobytes())
        self._samples += len(block)
        if self._samples - self._samples_used >= _UPDATE * self._rate:
            with self._pipeline.running():
                for waiting in self._spooled(self._samples_used, _LONGEST_TAIL * self._rate):
                    self._samples_used += len(waiting)
                    self._update(waiting)
        return self._latest

    def finish(self) -> Transcription:
        """End the stream, and give exactly what `transcribe` would for all its audio."""
        self._check_open()
        with self._spool:
            return self._pipeline.transcribe(Sound(self._rate, self._spooled(0, BLOCK)))

    def _check_open(self) -> None:
        if self._spool.closed:
            raise InputError("this stream has finished; start another")

    def _spooled(self, first: int, size: int) -> Iterator[Floats]:
        self._spool.seek(4 * first)
        while data := self._spool.read(4 * size):
            yield np.frombuffer(data, np.float32).copy()

    def _update(self, block: Floats) -> None:
        scoring = self._pipeline.scoring
        self._add_features(block)
        skipped = self._settled_until - self._tail_start  # context
        pieces = list(scoring.pieces(self._tail, self._statistics))
        if sum(map(len, pieces)) <= skipped:
            return
        scores = np.concatenate(pieces)[skipped:]
        words = self._pipeline.search(scores)
        clock = Clock(scoring.frame_seconds, self._samples_used / self._rate)
        timed = [clock.word(word.shifted(self._settled_until)) for word in words]
        self._latest = Transcription((*self._settled, *timed), clock.duration)
        if len(scores) > scoring.frames_in(_LONGEST_TAIL):
            self._settle(words, timed, len(scores))

    def _add_features(self, block: Floats) -> None:
        samples = np.concatenate([self._unframed, self._resampler(block)])
        features = self._filterbank.features(samples)
        self._unframed = samples[len(features) * self._filterbank.settings.step :]
        self._tail = np.concatenate([self._tail, features])
        if len(features):
            self._statistics += self._pipeline.scoring.statistics(features)

    def _settle(self, words: list[Found], timed: list[Word], frames: int) -> None:
        scoring = self._pipeline.scoring
        cut = best_cut(words, frames // 3, frames - scoring.frames_in(_UNSETTLED))
        self._settled += timed[: sum(word.end <= cut for word in words)]
        self._settled_until += cut
        dropped = max(0, self._settled_until - scoring.context - self._tail_start)
        self._tail = self._tail[dropped * self._pipeline.model.stride :]
        self._tail_start += dropped
