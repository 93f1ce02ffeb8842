"""Decoding through a graph: its files, its language models, and the checks that they belong to the model."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.data.sources import check_transition_model
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import without_sure_blanks
from seqtrain.decoding.lattice_paths import best_words
from seqtrain.decoding.lm_swap import LmSwap
from seqtrain.engines.loading import ModelToRun
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.lattice import Lattice
from seqtrain.graphs.lang import DECODING_GRAPH, GRAPH_LM, RECORD, WORDS, load_lang
from seqtrain.graphs.separators import with_free_separators
from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.symbols import names_of
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.lm.stored import open_lm
from seqtrain.lm.vocabulary import check_same_vocabulary
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import Table, convert, merged
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

_USUAL_SHARE_OF_LABELS = 0.7
_TELLING_LABELS = 30


class Decoded(NamedTuple):
    words: list[str]
    lattice: Lattice | None = None


@dataclass(frozen=True)
class GraphOptions:
    graph: str | None = None  # an FST, or a folder with HCLG.fst
    words: Path | None = None
    transition_model: str | None = None
    search: Table = field(default_factory=dict)  # the fields of SearchSettings; None for "not given"
    lattices: bool = False
    lm: str | None = None  # takes the place of the graph's
    old_lm: str | None = None  # the graph's, where its folder does not have it
    adapt: bool = False  # to each speaker, after a first pass
    beam_size: int | None = None  # of CTC's prefix search, where there is no graph


def graph_folder(graph: str) -> Path:
    return Path(graph) if Path(graph).is_dir() else Path(graph).parent


class GraphDecoder:
    def __init__(self, model: Model[ScorerWeights], to_run: ModelToRun, options: GraphOptions) -> None:
        self._writes_lattices = options.lattices
        self._settings = _search_settings(model, options)
        # A written lattice must have every frame.
        self._skips_blanks = model.has_blank and not options.lattices

        given = str(options.graph)
        place = Path(given, DECODING_GRAPH) if Path(given).is_dir() else given
        name = str(place)
        folder = graph_folder(given)
        self.folder = folder
        words = options.words or (folder / WORDS if (folder / WORDS).is_file() else None)
        old_lm = _old_lm(options, folder, words)
        has_lang = options.transition_model is None and (folder / RECORD).is_file()
        lang = load_lang(folder) if has_lang else None
        columns = model.columns_for(lang, folder) if lang else None

        graph = read_graph(place)
        if graph.final.max() == -np.inf:
            raise InputError(f"{name}: it has no final state; it may be cut short")
        if lang:
            graph = with_free_separators(graph, lang)
        if columns is None:
            columns = _columns_of_labels(model, to_run, options.transition_model, name, graph)
        with located(name):
            self.search = BeamSearch(graph, columns, self._settings)
        outputs = np.unique(graph.word[graph.word != 0])
        del graph
        self.names = names_of(outputs, words, name)
        self._swap = None
        if options.lm and old_lm:
            self._swap = open_swap({word: self.names[word] for word in outputs.tolist()}, old_lm, options.lm)

    def quick_words(self, scores: Floats) -> list[str] | None:
        """Find the best whole path by the graph's own language model, if there is one."""
        found = self.search.decode(scores, lattice=False)
        if isinstance(found, Skip) or not found.is_final:
            return None
        return [self.names[word] for word in found.words]

    def decode(self, key: str, scores: Floats) -> Decoded | Skip:
        settings = self._settings
        if self._skips_blanks:
            scores = without_sure_blanks(scores, settings.blank_margin + settings.blank_penalty)
        found = self.search.decode(scores, lattice=self._writes_lattices or self._swap is not None)
        if isinstance(found, Skip):
            return found
        if not found.is_final:
            log.warning("%s: no path reached a final state, so the best partial one is written", key)
        if found.lattice and found.lattice_beam < settings.lattice_beam:
            log.warning("%s: its lattice grew too large, so in places the beam is only %.1f", key, found.lattice_beam)
        if not (self._swap and found.lattice):
            return Decoded([self.names[word] for word in found.words], found.lattice)

        beam = settings.lattice_beam if self._writes_lattices else 0.0
        with located(key):
            lattice = self._swap.apply(found.lattice, found.lattice.scores(settings.acoustic_scale), beam)
        if isinstance(lattice, Skip):
            return lattice
        words = best_words(lattice, lattice.scores(settings.acoustic_scale))
        return Decoded([self.names[word] for word in words], lattice if self._writes_lattices else None)


def open_swap(names: Mapping[int, str], old_lm: FileName, new_lm: FileName) -> LmSwap:
    old = open_lm(old_lm)
    new = open_lm(new_lm)
    check_same_vocabulary(str(new_lm), new.words, str(old_lm), old.words)
    spellings = map(normalised, names.values())
    if lacking := [word for word in spellings if word in old.word_ids and word not in new.word_ids]:
        fate = "cannot be decoded" if new.unknown is None else f"are scored as {new.vocabulary[new.unknown]}"
        log.warning("%s lacks %d words of the graph, which %s: %s", new_lm, len(lacking), fate, examples(lacking))
    return LmSwap(names, old, new)


def _search_settings(model: Model[ScorerWeights], options: GraphOptions) -> SearchSettings:
    given = merged(options.search)
    if options.beam_size:
        raise InputError("--beam-size is for a search with no --graph; in a graph, --max-active limits the search")
    if "lattice_beam" in given and not (options.lattices or options.lm):
        raise InputError("--lattice-beam needs --lattices or --lm")
    if "blank_margin" in given and (options.lattices or not model.has_blank):
        raise InputError("--blank-margin needs a CTC model, and no --lattices")
    if given.get("blank_penalty") and not model.has_blank:
        raise InputError("--blank-penalty needs a CTC model")
    return convert({"acoustic_scale": model.acoustic_scale, **given}, SearchSettings)


def _old_lm(options: GraphOptions, folder: Path, words: Path | None) -> FileName | None:
    """Find the model whose scores must come out before those of --lm go in."""
    if not options.lm:
        if options.old_lm:
            raise InputError("--old-lm needs --lm")
        return None
    if words is None:
        raise InputError(f"--lm needs --words, since {folder} has no {WORDS}")
    if options.old_lm is None and not (folder / GRAPH_LM).is_file():
        raise InputError(f"{folder} has no {GRAPH_LM}; name the model that the graph was built from with --old-lm")
    return options.old_lm or folder / GRAPH_LM


def _columns_of_labels(
    model: Model[ScorerWeights], to_run: ModelToRun, transition_model: str | None, name: str, graph: Graph
) -> Ints:
    """Map the labels of a graph from elsewhere: transition-ids if there is a transition model, and else pdf + 1."""
    pdf_of_id = model.pdf_of_id
    if transition_model:
        transitions = read_transition_model(transition_model)
        check_transition_model(transitions, transition_model, model.outputs(to_run))
        pdf_of_id = transitions.pdf
    columns = np.arange(-1, model.scorer.outputs) if pdf_of_id is None else pdf_of_id
    limit = len(columns) - 1
    has = f"{limit} outputs, and no --transition-model" if pdf_of_id is None else f"{limit} transition-ids"
    max_label = graph.max_label
    if max_label > limit:
        raise InputError(f"{name}: its labels reach {max_label}, but the model has {has}")
    if max_label < _USUAL_SHARE_OF_LABELS * limit:
        doubt = f"{name}: its labels reach only {max_label}, and the model has {has}"
        # A small grammar picks labels here and there. Only another model's graph uses most of the first, and no more.
        if np.count_nonzero(np.bincount(graph.label)) > max(max_label / 2, _TELLING_LABELS):
            raise InputError(f"{doubt}, so it is a graph of another model")
        log.warning("%s. Is it this model's graph?", doubt)
    _check_stated_pdfs(Path(name).parent / "num_pdfs", model.scorer.outputs)
    return columns


def _check_stated_pdfs(path: Path, outputs: int) -> None:
    """Kaldi's mkgraph.sh notes beside a graph how many pdfs its model has."""
    if os.path.isfile(path) and (stated := read_text(path).strip()) != str(outputs):  # noqa: PTH113
        raise InputError(f"{path}: the graph is of a model with {stated[:20]} pdfs, and this one has {outputs}")
