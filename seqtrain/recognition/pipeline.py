"""A model and its graph, ready to recognise or align any sound."""

import logging
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.lang import RECORD, Lang, load_lang
from seqtrain.recognition.audio import Sound
from seqtrain.recognition.graph_decoder import GraphDecoder, GraphOptions, graph_folder
from seqtrain.recognition.graph_search import GraphSearch
from seqtrain.recognition.greedy_search import greedy_words
from seqtrain.recognition.long_alignment import align_text
from seqtrain.recognition.scoring import Scoring
from seqtrain.recognition.segments import Segment, sound_segments
from seqtrain.recognition.spans import Search, in_spans
from seqtrain.recognition.typed_text import Typed, read_typed
from seqtrain.recognition.vocabulary import Vocabulary
from seqtrain.recognition.word_aligner import Aligned, WordAligner
from seqtrain.recognition.words import Clock, Found, Transcription, Word
from seqtrain.util.errors import InputError, examples, flag, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import merged

log = logging.getLogger(__name__)


class Transcript(NamedTuple):
    text: str
    name: str = "the transcript"  # for errors

    @classmethod
    def read(cls, path: Path) -> "Transcript":
        return cls(read_text(path), str(path))


class AlignedText(NamedTuple):
    transcription: Transcription
    segments: list[Segment]


class Pipeline:
    """Each part is read when it is first needed, since aligning needs no decoding graph."""

    def __init__(self, to_run: ModelToRun, options: GraphOptions) -> None:
        if options.graph and not Path(options.graph).exists():
            raise InputError(f"{options.graph}: no such graph")
        self.model = to_run.load()
        self._to_run = to_run
        self._options = options

    def running(self) -> AbstractContextManager[None]:
        return self._to_run.running(self.model)

    @cached_property
    def scoring(self) -> Scoring:
        with located(self._to_run):
            return Scoring(self.model)

    @cached_property
    def search(self) -> Search:
        if self._options.graph:
            decoder = GraphDecoder(self.model, self._to_run, self._options)
            aligner = self._aligner(self._lang) if self._lang else None
            return GraphSearch(decoder.search, decoder.names, aligner, self.scoring.frame_seconds)
        if needless := merged(self._options.search):
            raise InputError(f"{flag(next(iter(needless)))} needs --graph")
        if not self.model.has_blank:
            raise InputError(f"{self._to_run} is no CTC model, so it needs --graph")
        return partial(greedy_words, self.model.units)

    def transcribe(self, sound: Sound) -> Transcription:
        search = self.search
        scoring = self.scoring
        with self.running():
            heard = scoring.hear(sound)
            clock = Clock(scoring.frame_seconds, heard.duration)
            found = in_spans(search, scoring.pieces(heard.stored), scoring.frame_seconds)
            return Transcription(tuple(map(clock.word, found)), heard.duration)

    def align(self, sound: Sound, transcript: Transcript) -> AlignedText:
        with located(self._to_run):
            vocabulary = Vocabulary(self._lang, self.model.units)
        typed, text = read_typed(transcript.text, vocabulary.known_as)
        unknown = [each.word for each in text if not each.is_known]
        if not text:
            raise InputError(f"{transcript.name} holds no words")
        if 2 * len(unknown) > len(text):
            raise InputError(f"the model cannot pronounce most words of {transcript.name}, such as {examples(unknown)}")
        if unknown:
            log.warning("%d words are unknown, so any speech matches them: %s", len(unknown), examples(unknown))

        scoring = self.scoring
        with self.running():
            heard = scoring.hear(sound)
            aligned = align_text(self._aligner(vocabulary.lang()), text, scoring.pieces(heard.stored))
        if not aligned.words:
            raise InputError(f"none of the {len(text)} words of {transcript.name} is found; is it this recording's?")
        clock = Clock(scoring.frame_seconds, heard.duration)
        words = tuple(_as_typed(each, aligned, clock) for each in typed)
        return AlignedText(Transcription(words, heard.duration), sound_segments(text, aligned, clock))

    @cached_property
    def _lang(self) -> Lang | None:
        folder = graph_folder(self._options.graph) if self._options.graph else None
        return load_lang(folder) if folder and (folder / RECORD).is_file() else None

    def _aligner(self, lang: Lang) -> WordAligner:
        model = self.model
        columns = model.columns_for(lang, self._options.graph)
        scale = self._options.search.get("acoustic_scale") or model.search_scale
        has_phones = model.units is None or model.units.kind == "phone"
        return WordAligner(lang, columns, model.scorer.outputs, scale, self.scoring.frame_seconds, has_phones)


def _as_typed(typed: Typed, aligned: Aligned, clock: Clock) -> Word:
    """Join the parts of a word such as `well-known`."""
    parts = [aligned.words[place] for place in typed.parts if place in aligned.words]
    if not parts:
        return Word(typed.word)
    confidence = min(part.confidence for part in parts)
    phones = tuple(phone for part in parts for phone in part.phones)
    return clock.word(Found(typed.word, parts[0].start, parts[-1].end, confidence, phones))
