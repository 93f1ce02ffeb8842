"""`seqtrain decode`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.data.sources import check_transition_model
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.engines.loading import ModelToRun
from seqtrain.fsa.lattice import Lattice
from seqtrain.graphs.lang import DECODING_GRAPH, RECORD, WORDS, load_lang
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.lattices import LATTICE, from_lattice
from seqtrain.kaldi.symbols import names_of
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.kaldi.writing import write_table
from seqtrain.model.model import Model
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.runtime.threads import map_in_order
from seqtrain.scorers.protocol import Scorer
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip, flag, located
from seqtrain.util.files import whole_file, write_text
from seqtrain.util.folders import set_aside
from seqtrain.util.settings import Table, convert, merged
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

LATTICES = "lat.gz"
NBEST = "nbest"
DECODED = "data_dir"  # names the directory whose transcripts the words can be scored against

_USUAL_SHARE_OF_LABELS = 0.7


class _Decoded(NamedTuple):
    words: list[str]
    lattice: Lattice | None = None


Decoder = Callable[[str, Floats], _Decoded | Skip]  # takes a key and its [T, V] log-likelihoods


@dataclass(frozen=True)
class GraphOptions:
    graph: str | None = None  # an FST, or a folder with HCLG.fst
    words: Path | None = None
    transition_model: str | None = None
    search: Table = field(default_factory=dict)  # the fields of SearchSettings; None for "not given"
    lattices: bool = False


def check_output_folder(folder: Path) -> None:
    if (folder / "feats.scp").exists() or (folder / "wav.scp").exists():
        raise InputError(f"{folder} is a data directory, and the hypotheses would overwrite its text")


def decode(to_run: ModelToRun, data_dir: Path, out_dir: Path, options: GraphOptions, job: Job = WHOLE) -> None:
    tally = Tally()
    with to_run.open() as model, ExitStack() as files:
        data = DataDir(data_dir)
        check_output_folder(out_dir)
        decoder = _graph_decoder(model, to_run, options) if options.graph else _greedy_decoder(model, options)
        scored = to_run.outputs(model, data, tally, job)

        def work(entry: tuple[str, Floats]) -> _Decoded | Skip:
            key, outputs = entry
            return decoder(key, model.log_likelihoods(outputs))

        text = files.enter_context(whole_file(out_dir / job.file("text")))
        if options.lattices:
            write_lattice = files.enter_context(write_table(out_dir / job.file(LATTICES), LATTICE))
        for (key, _), found in map_in_order(work, scored, to_run.threads):
            if isinstance(found, Skip):
                tally.skip(key, found)
                continue
            tally.count(key)
            text.write(" ".join([key, *found.words]).encode() + b"\n")
            if found.lattice:
                write_lattice(key, from_lattice(found.lattice))
        tally.check(data)
        written, unwritten = (["text", LATTICES], [NBEST]) if options.lattices else (["text"], [LATTICES, NBEST])
        set_aside(out_dir, job.outdated(out_dir, written, unwritten))

    gives_words = options.graph or options.words or (model.units and model.units.kind != "phone")
    if gives_words and job.number <= 1:
        write_text(out_dir / DECODED, f"{data_dir.resolve()}\n")
    elif job.number <= 1:
        (out_dir / DECODED).unlink(missing_ok=True)
    also = f" and {job.file(LATTICES)}" if options.lattices else ""
    log.info("%s; wrote %s%s", tally, out_dir / job.file("text"), also)


def _greedy_decoder(model: Model[Scorer], options: GraphOptions) -> Decoder:
    others = {"transition_model": options.transition_model, "lattices": options.lattices or None}
    if needless := merged(options.search, others):
        raise InputError(f"{flag(next(iter(needless)))} needs --graph")
    if not model.has_blank:
        raise InputError("only a CTC model can be decoded without a graph; give --graph HCLG.fst --words words.txt")
    units = model.units
    if units is not None:
        if options.words:
            raise InputError("--words needs --graph: this model knows its own units")
        return lambda _, scores: _Decoded(units.decode(greedy_labels(scores)))
    names = names_of(np.arange(1, model.scorer.outputs), options.words, "the model")
    return lambda _, scores: _Decoded([names[label] for label in greedy_labels(scores)])


def _graph_decoder(model: Model[Scorer], to_run: ModelToRun, options: GraphOptions) -> Decoder:
    given = str(options.graph)
    place = Path(given, DECODING_GRAPH) if Path(given).is_dir() else given
    name = str(place)
    folder = Path(place).parent
    graph = read_graph(place)
    if graph.final.max() == -np.inf:
        raise InputError(f"{name}: it has no final state; it may be cut short")
    if options.transition_model is None and (folder / RECORD).is_file():
        columns = model.columns_for(load_lang(folder), folder)
    else:
        columns = _columns_of_labels(model, to_run, options.transition_model, name, graph.max_label)

    search = merged(options.search)
    if "lattice_beam" in search and not options.lattices:
        raise InputError("--lattice-beam needs --lattices")
    settings = convert({"acoustic_scale": model.acoustic_scale, **search}, SearchSettings)
    words = options.words or (folder / WORDS if (folder / WORDS).is_file() else None)
    names = names_of(np.unique(graph.word[graph.word != 0]), words, name)
    with located(name):
        beam_search = BeamSearch(graph, columns, settings)

    def decoder(key: str, scores: Floats) -> _Decoded | Skip:
        found = beam_search.decode(scores, lattice=options.lattices)
        if isinstance(found, Skip):
            return found
        if not found.is_final:
            log.warning("%s: no path reached a final state, so the best partial one is written", key)
        return _Decoded([names[word] for word in found.words], found.lattice)

    return decoder


def _columns_of_labels(
    model: Model[Scorer], to_run: ModelToRun, transition_model: str | None, graph: str, max_label: int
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
    if max_label > limit:
        raise InputError(f"{graph}: its labels reach {max_label}, but the model has {has}")
    if max_label < _USUAL_SHARE_OF_LABELS * limit:
        log.warning(
            "%s: its labels reach only %d, and the model has %s. Is it this model's graph?", graph, max_label, has
        )
    return columns
