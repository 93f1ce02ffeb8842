"""Decoding, numerator and denominator graphs. kaldifst and kaldilm do the general FST work."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import BACKOFF, Lang
from seqtrain.graphs.phone_model import phone_model
from seqtrain.graphs.transducers import lexicon_transducer
from seqtrain.kaldi.fsts import FST, from_graph, to_graph
from seqtrain.kaldi.tables import read_object
from seqtrain.kaldi.transcripts import END, START
from seqtrain.lm.arpa import arpa_text
from seqtrain.lm.ngram import NgramModel, Words
from seqtrain.lm.vocabulary import check_same_vocabulary
from seqtrain.util.errors import InputError, examples
from seqtrain.util.extras import from_extra
from seqtrain.util.scratch import ScratchFailure, writing_scratch

if TYPE_CHECKING:
    from kaldifst import StdVectorFst

log = logging.getLogger(__name__)

_DRAWS = 20_000  # of spoken forms, for the phone model: at least 3 and at most 50 for each transcript
_ARPA_TO_FST = (
    "import sys, kaldilm; kaldilm.arpa2fst(*sys.argv[1:3], disambig_symbol=sys.argv[3], read_symbol_table=sys.argv[4])"
)


class GraphCompiler:
    """Its graphs read transition-ids and write words, except the denominator."""

    def __init__(self, lang: Lang) -> None:
        self._lang = lang
        self._fst = from_extra("prep", "kaldifst")
        self._hmm = self._theirs(lang.topology.transducer(), "olabel")

    def _theirs(self, graph: Graph, sorted_by: str) -> "StdVectorFst":
        with writing_scratch(), tempfile.NamedTemporaryFile() as file:
            file.write(FST.to_binary(from_graph(graph)))
            file.flush()
            fst = self._fst.StdVectorFst.read(file.name)
        self._fst.arcsort(fst, sorted_by)
        return fst

    @staticmethod
    def _ours(fst: "StdVectorFst") -> Graph:
        with writing_scratch(), tempfile.NamedTemporaryFile() as file:
            if not fst.write(file.name):
                raise ScratchFailure("it may be full")
            return to_graph(read_object(Path(file.name), FST))

    @cached_property
    def _lexicon(self) -> "StdVectorFst":
        return self._theirs(lexicon_transducer(self._lang, disambiguate=False), "olabel")

    def _expanded(self, phones: "StdVectorFst") -> Graph:
        return self._ours(self._fst.compose(self._hmm, phones))

    def training_graph(self, words: list[str]) -> Graph:
        """Build every way to say these words of the lexicon. A word's label is on its first frame."""
        sentence = self._fst.make_linear_acceptor([self._lang.word_ids[word] for word in words])
        phones = self._fst.compose(self._lexicon, sentence)
        self._fst.rmepsilon(phones)
        return self._expanded(phones)

    def denominator(self, transcripts: Sequence[list[str]], order: int) -> Graph:
        """Build LF-MMI's denominator graph, whose labels are pdf + 1."""
        if not any(transcripts):
            raise InputError("the transcripts hold no words")
        draws = int(np.clip(_DRAWS // len(transcripts), 3, 50))
        graph = self._expanded(self._theirs(phone_model(self._lang, transcripts, order, draws), "ilabel"))
        label = self._lang.topology.pdf_of_id[graph.label] + 1
        return replace(graph, label=label, word=label)

    def decoding_graph(self, model: NgramModel) -> Graph:
        lexicon = self._theirs(lexicon_transducer(self._lang, disambiguate=True), "olabel")
        words = self._fst.compose(lexicon, self._grammar(model))
        self._fst.determinize_star(words, use_log=True)
        self._fst.minimize_encoded(words)
        graph = self._ours(words)
        phones, known = map(len, (self._lang.phones, self._lang.lexicon))
        label = graph.label * (graph.label <= phones)
        word = graph.word * (graph.word <= known)
        return self._expanded(self._theirs(replace(graph, label=label, word=word), "ilabel"))

    def _grammar(self, model: NgramModel) -> "StdVectorFst":
        from_extra("prep", "kaldilm")
        with writing_scratch(), tempfile.TemporaryDirectory() as folder:
            arpa, fst, words = (Path(folder, name) for name in ("lm.arpa", "G.fst", "words.txt"))
            arpa.write_bytes(arpa_text(_within_lexicon(model, self._lang)).encode())
            words.write_bytes(self._lang.word_table().encode())
            # In a process of its own, since it logs to stderr and aborts on what it does not like.
            done = subprocess.run([sys.executable, "-Pc", _ARPA_TO_FST, arpa, fst, BACKOFF, words], capture_output=True)
            if done.returncode:
                raise InputError(f"kaldilm failed: {done.stderr.decode(errors='replace').strip()[-200:]}")
            if (grammar := self._fst.StdVectorFst.read(str(fst))) is None:
                raise ScratchFailure("it may be full")
            return grammar


def _within_lexicon(model: NgramModel, lang: Lang) -> NgramModel:
    """Keep the n-grams of the lexicon's words, spelled as it spells them."""
    known = {START: START, END: END, **lang.spellings}
    words = model.words
    check_same_vocabulary("the LM", words, "the lexicon", lang.spellings)
    if missing := [word for word in words if word not in known]:
        log.warning("%d words of the LM are not in the lexicon, and are left out: %s", len(missing), examples(missing))
    if unused := [word for word in lang.spellings if (word,) not in model.probabilities]:
        log.warning(
            "%d words of the lexicon are not in the LM, and cannot be decoded: %s", len(unused), examples(unused)
        )

    def kept(values: dict[Words, float]) -> dict[Words, float]:
        usable = (ngram for ngram in values if all(word in known for word in ngram))
        return {tuple(known[word] for word in ngram): values[ngram] for ngram in usable}

    probabilities = kept(model.probabilities)
    return NgramModel(max(map(len, probabilities)), probabilities, kept(model.backoffs))
