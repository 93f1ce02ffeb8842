"""A model and its graph, ready to recognise or align any sound."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.lang import RECORD, load_lang
from seqtrain.recognition.adaptation import FRAMES_OF_A_SPEAKER, Adapter, Hypothesis
from seqtrain.recognition.audio import Sound
from seqtrain.recognition.long_alignment import align_text
from seqtrain.recognition.scoring import AudioFrontEnd, ScoredAudio
from seqtrain.recognition.segments import AgreedSegment, sound_segments
from seqtrain.recognition.transducer_alignment import align_with_transducer
from seqtrain.recognition.typed_text import Typed, read_typed
from seqtrain.recognition.vocabulary import Vocabulary
from seqtrain.recognition.word_aligner import Aligned, WordAligner, Written
from seqtrain.recognition.words import Clock, Transcription, Word
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.opening import Searches, check_options, with_tuning
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import Hotwords, read_hotwords
from seqtrain.search.protocol import Search, TimedWord
from seqtrain.util.errors import InputError, examples, located
from seqtrain.util.files import read_text

log = logging.getLogger(__name__)


class GivenText(NamedTuple):
    text: str
    name: str = "the transcript"  # for errors

    @classmethod
    def read(cls, path: Path) -> "GivenText":
        return cls(read_text(path), str(path))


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
        self._to_run = to_run
        self.options = options
        self._searches = Searches(self.model, options)
        self._with_hotwords = lru_cache(1)(lambda phrases: self._searches.open(hotwords=phrases))
        self._adapter = Adapter(self.model, options.folder, to_run.threads) if options.adapt else None

    def running(self) -> AbstractContextManager[None]:
        return self._to_run.running(self.model)

    @cached_property
    def front_end(self) -> AudioFrontEnd:
        with located(self._to_run):
            return AudioFrontEnd(self.model)

    @cached_property
    def search(self) -> Search:
        return self._searches.open()

    def search_with(self, hotwords: Hotwords | None) -> Search:
        """Give the search for one call. Its hotwords take the place of those that the options name."""
        return self.search if hotwords is None else self._with_hotwords(read_hotwords(hotwords))

    def transcribe(self, sound: Sound, search: Search | None = None) -> Transcription:
        search = search or self.search
        with self._scored(sound) as (audio, clock):
            with self._adapter.adapted_to(self._hypotheses(audio, clock)) if self._adapter else nullcontext():
                words = tuple(map(clock.word, search.timed(audio.pieces())))
            return Transcription(words, clock.duration, is_rejected=not words if self.options.grammar else None)

    def align(self, sound: Sound, transcript: GivenText) -> AlignedText:
        options = self.options
        lang = load_lang(options.folder) if options.graph and (options.folder / RECORD).is_file() else None
        with located(self._to_run):
            vocabulary = Vocabulary(lang, self.model.outputs.units)
        typed, text = read_typed(transcript.text, vocabulary.known_as)
        unknown = [each.word for each in text if not each.is_known]
        if not text:
            raise InputError(f"{transcript.name} holds no words")
        if 2 * len(unknown) > len(text):
            raise InputError(f"the model cannot pronounce most words of {transcript.name}, such as {examples(unknown)}")
        if unknown:
            log.warning("%d words are unknown, so any speech matches them: %s", len(unknown), examples(unknown))

        if self.model.outputs.joint:
            align = partial(align_with_transducer, self.model)
        else:
            align = partial(align_text, WordAligner(self.model, vocabulary.lang(), options.graph, self._given_scale))
        with self._scored(sound) as (audio, clock):
            aligned = align(text, audio.pieces())
        if not aligned.words:
            raise InputError(f"none of the {len(text)} words of {transcript.name} is found; is it this recording's?")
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
        words = dict(enumerate(takewhile(lambda word: word.end * stride <= FRAMES_OF_A_SPEAKER, heard)))
        text = [Written(word.word) for word in words.values()]
        hypotheses = {}
        for start, end, said in sound_segments(text, Aligned(words, np.zeros(audio.frames, bool)), clock):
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
    return clock.word(TimedWord(typed.word, parts[0].start, parts[-1].end, confidence, phones))
