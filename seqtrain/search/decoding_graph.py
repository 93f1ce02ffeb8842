"""A graph to search, with its words and language models, and the checks that they belong to the model."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from seqtrain.decoding.lm_swap import LmSwap, open_swap
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import DECODING_GRAPH, GRAPH_LM, RECORD, WORDS, Lang, load_lang
from seqtrain.graphs.separators import with_free_separators
from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.symbols import names_of
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.search.options import SearchOptions
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.sources import check_transition_model
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_text

log = logging.getLogger(__name__)

_USUAL_SHARE_OF_LABELS = 0.7
_TELLING_LABELS = 30


@dataclass(frozen=True)
class DecodingGraph:
    fst: Graph
    columns: Ints  # by label
    names: Mapping[int, str]  # by word
    lang: Lang | None  # a graph from elsewhere has none
    swap: LmSwap | None = None
    name: str = "the graph"  # for messages

    @classmethod
    def of(cls, fst: Graph, lang: Lang, columns: Ints) -> "DecodingGraph":
        return cls(fst, columns, dict(enumerate(lang.lexicon, 1)), lang)

    @classmethod
    def read(cls, outputs: Outputs, options: SearchOptions) -> "DecodingGraph":
        folder = options.folder
        given = options.graph or ""
        place: FileName = folder / DECODING_GRAPH if folder == Path(given) else given
        words = options.words or (folder / WORDS if (folder / WORDS).is_file() else None)
        old_lm = _old_lm(options, words)
        lang = load_lang(folder) if options.transition_model is None and (folder / RECORD).is_file() else None
        columns = outputs.columns_for(lang, folder) if lang else None

        fst = read_graph(place)
        if fst.final.max() == -np.inf:
            raise InputError(f"{place}: it has no final state; it may be cut short")
        if lang:
            fst = with_free_separators(fst, lang)
        if columns is None:
            columns = _columns_of_labels(outputs, options.transition_model, str(place), fst)
        used = np.unique(fst.word[fst.word != 0])
        names = names_of(used, words, str(place))
        swap = open_swap({word: names[word] for word in used.tolist()}, old_lm, options.lm or "") if old_lm else None
        has_its_words = lang and used.max(initial=0) <= len(lang.lexicon)
        return cls(fst, columns, names, lang if has_its_words else None, swap, str(place))


def _old_lm(options: SearchOptions, words: Path | None) -> FileName | None:
    """Find the model whose scores must come out before those of --lm go in."""
    folder = options.folder
    if not options.lm:
        return None
    if words is None:
        raise InputError(f"--lm needs --words, since {folder} has no {WORDS}")
    if options.old_lm is None and not (folder / GRAPH_LM).is_file():
        raise InputError(f"{folder} has no {GRAPH_LM}; name the model that the graph was built from with --old-lm")
    return options.old_lm or folder / GRAPH_LM


def _columns_of_labels(outputs: Outputs, transition_model: str | None, name: str, graph: Graph) -> Ints:
    """Map the labels of a graph from elsewhere: transition-ids if there is a transition model, and else pdf + 1."""
    pdf_of_id = outputs.pdf_of_id
    if transition_model:
        transitions = read_transition_model(transition_model)
        check_transition_model(transitions, transition_model, outputs)
        pdf_of_id = transitions.pdf
    columns = np.arange(-1, outputs.count) if pdf_of_id is None else pdf_of_id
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
    _check_stated_pdfs(Path(name).parent / "num_pdfs", outputs.count)
    return columns


def _check_stated_pdfs(path: Path, outputs: int) -> None:
    """Kaldi's mkgraph.sh notes beside a graph how many pdfs its model has."""
    if os.path.isfile(path) and (stated := read_text(path).strip()) != str(outputs):  # noqa: PTH113
        raise InputError(f"{path}: the graph is of a model with {stated[:20]} pdfs, and this one has {outputs}")
