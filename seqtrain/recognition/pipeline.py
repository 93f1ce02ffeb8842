"""A model and its graph, ready to recognise or align any sound."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.corpora.timed_text import read_transcript
from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.lang import RECORD, Lang, load_lang
from seqtrain.recognition.adaptation import FRAMES_OF_A_SPEAKER, Adapter, Hypothesis
from seqtrain.recognition.audio import Sound
from seqtrain.recognition.chance import fits_by_chance
from seqtrain.recognition.long_alignment import align_text
from seqtrain.recognition.scoring import AudioFrontEnd, ScoredAudio
from seqtrain.recognition.segments import AgreedSegment, heard_segments, sound_segments
from seqtrain.recognition.transducer_alignment import align_with_transducer
from seqtrain.recognition.typed_text import Typed, read_typed
from seqtrain.recognition.vocabulary import Vocabulary
from seqtrain.recognition.word_aligner import Aligned, WordAligner
from seqtrain.recognition.words import Clock, Transcription, Word
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.opening import Searches, check_options, with_tuning
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import Hotwords, read_hotwords
from seqtrain.search.protocol import Search, TimedWord
from seqtrain.util.errors import InputError, examples, located

log = logging.getLogger(__name__)

_SURE = 0.8  # the mean confidence of a phrase's words


class UnusableTranscript(InputError):
    """It does not fit its recording, or the model."""


class GivenText(NamedTuple):
    text: str
    name: str = "the transcript"  # for errors

    @classmethod
    def read(cls, path: Path) -> "GivenText":
        return cls(read_transcript(path), str(path))


class AlignedText(NamedTuple):
    transcription: Transcription
    segments: list[AgreedSegment]


class Pipeline:
    """Each part is read when it is first needed, since aligning needs no decoding graph."""

    def __init__(self, to_run: ModelToRun, options: SearchOptions) -> None:
        if options.graph and not Path(options.graph).exists():
            raise InputError(f"{options.graph}: no such graph")
        self.model = to_run.load(trainable=options.adapt)
        self._given_scale = options.acoustic_scale
        options = with_tuning(self.model, options)
        check_options(self.model.outputs, options)
        self.to_run = to_run
        self.options = options
        self._searches = Searches(self.model, options)
        self._with_hotwords = lru_cache(1)(lambda phrases: self._searches.open(hotwords=phrases))
        self._adapter = Adapter(self.model, options.folder, to_run.threads) if options.adapt else None

    def running(self) -> AbstractContextManager[None]:
        return self.to_run.running(self.model)

    @cached_property
    def front_end(self) -> AudioFrontEnd:
        with located(self.to_run):
            return AudioFrontEnd(self.model)

    @cached_property
    def search(self) -> Search:
        return self._searches.open()

    @cached_property
    def _lang(self) -> Lang | None:
        options = self.options
        return load_lang(options.folder) if options.graph and (options.folder / RECORD).is_file() else None

    def search_with(self, hotwords: Hotwords | None) -> Search:
        """Give the search for one call. Its hotwords take the place of those that the options name."""
        return self.search if hotwords is None else self._with_hotwords(read_hotwords(hotwords))

    def transcribe(self, sound: Sound, search: Search | None = None) -> Transcription:
        return self._transcription(*self._recognised(sound, search or self.search))

    def label(self, sound: Sound) -> AlignedText:
        """Recognise, and give the stretches that are sure enough to train on."""
        words, clock = self._recognised(sound, self.search)
        return AlignedText(self._transcription(words, clock), heard_segments(words, clock, _SURE))

    def _recognised(self, sound: Sound, search: Search) -> tuple[list[TimedWord], Clock]:
        with (
            self._scored(sound) as (audio, clock),
            self._adapter.adapted_to(self._hypotheses(audio, clock)) if self._adapter else nullcontext(),
        ):
            return list(search.timed(audio.pieces())), clock

    def _transcription(self, words: list[TimedWord], clock: Clock) -> Transcription:
        is_rejected = not words if self.options.grammar else None
        return Transcription(tuple(map(clock.word, words)), clock.duration, is_rejected=is_rejected)

    def align(self, sound: Sound, transcript: GivenText) -> AlignedText:
        options = self.options
        lang = self._lang
        with located(self.to_run):
            vocabulary = Vocabulary(lang, self.model.outputs.units)
        typed, text = read_typed(transcript.text, vocabulary.known_as)
        unknown = [each.word for each in text if not each.is_known]
        if not text:
            raise UnusableTranscript(f"{transcript.name} holds no words")
        if 2 * len(unknown) > len(text):
            raise UnusableTranscript(
                f"the model cannot pronounce most words of {transcript.name}, such as {examples(unknown)}"
            )
        if unknown:
            log.warning("%d words are unknown, so any speech matches them: %s", len(unknown), examples(unknown))

        if self.model.outputs.joint:
            align = partial(align_with_transducer, self.model)
        else:
            align = partial(align_text, WordAligner(self.model, vocabulary.lang(), options.graph, self._given_scale))
        with self._scored(sound) as (audio, clock):
            aligned = align(text, audio.pieces())
        if not aligned.words or fits_by_chance(aligned, len(text)):
            raise UnusableTranscript(
                f"none of the {len(text)} words of {transcript.name} is found; is it this recording's?"
            )
        words = tuple(_as_typed(each, aligned, clock) for each in typed)
        return AlignedText(Transcription(words, clock.duration), sound_segments(text, aligned, clock))

    @contextmanager
    def _scored(self, sound: Sound) -> Iterator[tuple[ScoredAudio, Clock]]:
        with self.running(), closing(ScoredAudio(self.front_end, sound.rate)) as audio:
            for block in sound.blocks:
                audio.add(block)
            audio.add(np.zeros(0, np.float32), is_last=True)
            yield audio, Clock(self.model.frame_seconds, audio.duration)

    def _hypotheses(self, audio: ScoredAudio, clock: Clock) -> dict[str, Hypothesis]:
        """Recognise the start of a recording, and cut it into utterances at its pauses."""
        search = self.search_with(()) if self.options.hotwords else self.search
        assert isinstance(search, GraphSearch)
        stride = self.model.stride
        heard = search.first_pass().timed(audio.pieces())
        words = list(takewhile(lambda word: word.end * stride <= FRAMES_OF_A_SPEAKER, heard))
        hypotheses = {}
        for start, end, said in heard_segments(words, clock, least_confidence=0.0):
            first, stop = (stride * round(time / clock.frame_seconds) for time in (start, end))
            hypotheses[str(start)] = Hypothesis(audio.normalised(first, stop), said)
        return hypotheses


def _as_typed(typed: Typed, aligned: Aligned, clock: Clock) -> Word:
    """Join the parts of a word such as `well-known`."""
    parts = [aligned.words[place] for place in typed.parts if place in aligned.words]
    if not parts:
        return Word(typed.word)
    confidence = min(part.confidence for part in parts)
    phones = tuple(phone for part in parts for phone in part.phones)
    whole = clock.word(TimedWord(typed.word, parts[0].start, parts[-1].end, confidence, phones))
    return replace(whole, pieces=tuple(_as_typed(clause, aligned, clock) for clause in typed.clauses))
