"""What `--graph` gives a criterion that searches: each transcript's own graph, and one graph of all their rivals."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.compiler import training_graph, weak_graph
from seqtrain.graphs.lang import DECODING_GRAPH, GRAPH_LM, RECORD, Lang, load_lang
from seqtrain.graphs.missing_words import with_spelled_words
from seqtrain.graphs.separators import with_free_separators
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.transcripts import END
from seqtrain.lm.kneser_ney import estimate
from seqtrain.lm.ngram import NgramModel
from seqtrain.lm.numbered_text import NumberedText
from seqtrain.lm.stored import open_lm
from seqtrain.supervision.transcripts import Transcripts
from seqtrain.util.arrays import Flags, Ints
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transcript:
    words: Ints  # in the lexicon's numbers
    graph: Graph  # of every way to say them

    checksummed_fields = ("words", "graph")


class SearchSpace:
    """By default the rivals come from a unigram of the transcripts, and the folder needs to hold only the lexicon."""

    def __init__(self, folder: Path, transcripts: Transcripts, uses_graph_lm: bool, lang: Lang | None = None) -> None:
        if not (lang or (folder / RECORD).is_file()):
            raise InputError(
                f"--graph {folder}: expected a folder with a {RECORD}, as `seqtrain lang` and `seqtrain graph` make. "
                "With a graph from elsewhere, give --alignments and --lattices instead"
            )
        self.folder = folder
        self._transcripts = transcripts
        self._uses_graph_lm = uses_graph_lm
        self.lang: Lang = with_spelled_words(lang or load_lang(folder), transcripts.units, transcripts.words)
        with located(folder):
            self.lang.check_covers(transcripts.words.values())
        self._names = ["", *self.lang.lexicon]

    @cached_property
    def graph(self) -> Graph:
        """The graph that rivals are searched in."""
        if not self._uses_graph_lm:
            log.info("the search has a unigram of the transcripts, with %d words", len(self.lm.words))
            return weak_graph(self.lang, self.lm)
        path = self._needed(DECODING_GRAPH)
        graph = read_graph(path)
        if graph.max_label >= len(self.lang.is_pause) or graph.word.max(initial=0) >= len(self._names):
            raise InputError(f"{path} has labels or words that {self.folder / RECORD} lacks")
        return with_free_separators(graph, self.lang)

    @cached_property
    def lm(self) -> NgramModel:
        """The graph's language model. Words of validation data are in the unigram, but do not count towards it."""
        if self._uses_graph_lm:
            return open_lm(self._needed(GRAPH_LM))
        usable = {key: list(map(normalised, words)) for key, words in self._known.items() if isinstance(words, list)}
        counted = [usable[key] for key in sorted(self._transcripts.training_keys) if key in usable]
        if not any(counted):
            raise InputError(f"no transcript is in the words of {self.folder}: it has {examples(self.lang.lexicon)}")
        vocabulary = {word for words in usable.values() for word in words}
        return estimate(NumberedText.of(counted).in_vocabulary(vocabulary, END), order=1).model

    def contents(self) -> Graph | None:
        """Give the graph that has been searched, if any, by which a run knows this folder again."""
        return vars(self).get("graph")

    def transcript(self, key: str) -> Transcript | Skip:
        words = self._known.get(key, self._transcripts.absent)
        if isinstance(words, Skip):
            return words
        ids = np.array([self.lang.word_ids[word] for word in words], np.int32)
        if self._uses_graph_lm and not self._is_in_graph[ids].all():
            return Skip("word not in the graph", examples(self._names[i] for i in ids[~self._is_in_graph[ids]]))
        return Transcript(ids, training_graph(self.lang, words))

    def sentence(self, words: Ints) -> Graph:
        """Build every way to say these words."""
        return training_graph(self.lang, [self._names[word] for word in words])

    def lm_score(self, words: Ints) -> float:
        """Compute the natural log of a sentence's probability."""
        spelled = [*(normalised(self._names[word]) for word in words), END]
        ids = np.array([self.lm.word_ids.get(word, -1) for word in spelled])
        return float(np.log(10) * self.lm.scores_along(ids).sum())

    @cached_property
    def _known(self) -> Mapping[str, list[str] | Skip]:
        return {key: self.lang.known_words(words, key) for key, words in self._transcripts.words.items()}

    @cached_property
    def _is_in_graph(self) -> Flags:
        return np.bincount(self.graph.word, minlength=len(self._names)) > 0

    def _needed(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise InputError(f"--graph-lm: {self.folder} has no {name}; `seqtrain graph --lm` makes it")
        return self.folder / name
