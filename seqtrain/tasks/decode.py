"""`seqtrain decode`."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqtrain.arrays import Floats, Ints
from seqtrain.criteria.sources import Sources, SupervisionSettings, flag
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.errors import InputError, Skip, located
from seqtrain.files import whole_file
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.settings import convert, merged
from seqtrain.tally import Tally
from seqtrain.training.inference import scorer_outputs
from seqtrain.training.model import Model
from seqtrain.training.model_file import load_model

log = logging.getLogger(__name__)

Decoder = Callable[[str, Floats], list[str] | Skip]


def decode(
    model_path: Path,
    data_dir: Path,
    out_dir: Path,
    graph: str | None = None,
    words: Path | None = None,
    transition_model: str | None = None,
    search: Mapping[str, Any] | None = None,
) -> None:
    model, data, tally, search = load_model(model_path), DataDir(data_dir), Tally(), merged(search or {})
    if out_dir.resolve() == data_dir.resolve() or (out_dir / "feats.scp").exists():
        raise InputError(f"{out_dir} is a data directory, and decoding would overwrite its text")
    if graph is None:
        if options := [*search, *(["transition_model"] if transition_model else [])]:
            raise InputError(f"{flag(options[0])} needs --graph")
        decoder = _greedy_decoder(model, words)
    else:
        transitions = Sources(
            SupervisionSettings(transition_model=transition_model), model.outputs(model_path)
        ).transitions
        settings = convert({"acoustic_scale": model.acoustic_scale, **search}, SearchSettings)
        decoder = _graph_decoder(model, graph, words, transitions.pdf if transitions else model.pdf_of_id, settings)
    with whole_file(out_dir / "text") as text:
        for key, outputs in scorer_outputs(model, model.reader(data), data.keys, tally):
            if isinstance(found := decoder(key, model.log_likelihoods(outputs)), Skip):
                tally.skip(key, found)
            else:
                tally.count(key)
                text.write(" ".join([key, *found]).encode() + b"\n")
        tally.check(data)
    log.info("%s; wrote %s", tally, out_dir / "text")


def _names(words: Path | None, ids: Ints, origin: str) -> dict[int, str]:
    """With no symbol table, each id stands for itself."""
    names = read_symbols(words) if words else {i: str(i) for i in ids.tolist()}
    if missing := set(ids.tolist()) - names.keys():
        raise InputError(f"{words} has no symbol for {max(missing)}, which {origin} can output")
    return names


def _greedy_decoder(model: Model, words: Path | None) -> Decoder:
    if not model.has_blank:
        raise InputError("only a CTC model can be decoded without a graph; give --graph HCLG.fst --words words.txt")
    if (units := model.units) is not None:
        if words:
            raise InputError("--words needs --graph: this model knows its own units")
        return lambda _, scores: units.decode(greedy_labels(scores))
    names = _names(words, np.arange(1, model.scorer.outputs), "the model")
    return lambda _, scores: [names[label] for label in greedy_labels(scores)]


def _graph_decoder(
    model: Model, name: str, words: Path | None, pdf_of_id: Ints | None, settings: SearchSettings
) -> Decoder:
    graph = read_graph(name)
    column_of_label = np.arange(-1, model.scorer.outputs) if pdf_of_id is None else pdf_of_id
    limit = len(column_of_label) - 1
    has = f"{limit} outputs, and no --transition-model" if pdf_of_id is None else f"{limit} transition-ids"
    if graph.max_label > limit:
        raise InputError(f"{name}: its labels reach {graph.max_label}, but the model has {has}")
    if graph.max_label < 0.7 * limit:
        log.warning(
            "%s: its labels reach only %d, and the model has %s. Is it this model's graph?", name, graph.max_label, has
        )
    search, names = (
        BeamSearch(graph, column_of_label, settings),
        _names(words, np.unique(graph.word[graph.word != 0]), name),
    )

    def decoder(key: str, scores: Floats) -> list[str] | Skip:
        with located(name):
            path = search.best_path(scores)
        if isinstance(path, Skip):
            return path
        if not path.is_final:
            log.warning("%s: no path reached a final state, so the best partial one is written", key)
        return [names[word] for word in path.words]

    return decoder
