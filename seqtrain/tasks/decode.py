"""`seqtrain decode`."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqtrain.data.sources import Sources, SupervisionSettings, flag
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.engines.inference import scorer_outputs
from seqtrain.engines.running import ModelToRun
from seqtrain.fsa.lattice import Lattice
from seqtrain.graphs.lang import DECODING_GRAPH, RECORD, WORDS, load_lang
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.lattices import LATTICE, from_lattice
from seqtrain.kaldi.symbols import names_of
from seqtrain.kaldi.writing import write_table
from seqtrain.model.model import Model
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.runtime.threads import map_in_order
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.files import whole_file, write_text
from seqtrain.util.settings import convert, merged
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

LATTICES = "lat.gz"
DECODED = "data_dir"  # names the directory whose transcripts the words can be scored against

Decoder = Callable[[str, Floats], tuple[list[str], Lattice | None] | Skip]


@dataclass(frozen=True)
class GraphOptions:
    graph: str | None = None  # an FST, or a folder with HCLG.fst
    words: Path | None = None
    transition_model: str | None = None
    search: Mapping[str, Any] | None = None
    lattices: bool = False


def check_output_folder(folder: Path) -> None:
    if (folder / "feats.scp").exists() or (folder / "wav.scp").exists():
        raise InputError(f"{folder} is a data directory, and the hypotheses would overwrite its text")


def decode(
    to_run: ModelToRun, data_dir: Path, out_dir: Path, options: GraphOptions, threads: int = 1, job: Job = WHOLE
) -> None:
    model = to_run.load()
    data = DataDir(data_dir)
    tally = Tally()
    check_output_folder(out_dir)
    decoder = _greedy_decoder(model, options) if options.graph is None else _graph_decoder(model, to_run, options)
    scored = scorer_outputs(model, model.reader(data), job.keys(data.keys), tally)
    with ExitStack() as stack:
        text = stack.enter_context(whole_file(out_dir / job.file("text")))
        if options.lattices:
            write_lattice = stack.enter_context(write_table(out_dir / job.file(LATTICES), LATTICE))
        for (key, _), found in map_in_order(
            lambda each: decoder(each[0], model.log_likelihoods(each[1])), scored, threads
        ):
            if isinstance(found, Skip):
                tally.skip(key, found)
                continue
            tally.count(key)
            text.write(" ".join([key, *found[0]]).encode() + b"\n")
            if found[1]:
                write_lattice(key, from_lattice(found[1]))
        tally.check(data)
    if job.number <= 1 and (options.graph or options.words or (model.units and model.units.kind != "phone")):
        write_text(out_dir / DECODED, f"{data_dir.resolve()}\n")
    log.info("%s; wrote %s%s", tally, out_dir / job.file("text"), f" and {job.file(LATTICES)}" * options.lattices)


def _greedy_decoder(model: Model, options: GraphOptions) -> Decoder:
    given = {
        **(options.search or {}),
        "transition_model": options.transition_model,
        "lattices": options.lattices or None,
    }
    if needless := merged(given):
        raise InputError(f"{flag(next(iter(needless)))} needs --graph")
    if not model.has_blank:
        raise InputError("only a CTC model can be decoded without a graph; give --graph HCLG.fst --words words.txt")
    if (units := model.units) is not None:
        if options.words:
            raise InputError("--words needs --graph: this model knows its own units")
        return lambda _, scores: (units.decode(greedy_labels(scores)), None)
    names = names_of(np.arange(1, model.scorer.outputs), options.words, "the model")
    return lambda _, scores: ([names[label] for label in greedy_labels(scores)], None)


def _graph_decoder(model: Model, to_run: ModelToRun, options: GraphOptions) -> Decoder:
    name = str(options.graph)
    name = str(Path(name, DECODING_GRAPH)) if Path(name).is_dir() else name
    folder = Path(name).parent
    graph = read_graph(name)
    if options.transition_model is None and (folder / RECORD).is_file():
        columns = model.columns_for(load_lang(folder), folder)
    else:
        columns = _columns(model, to_run, options.transition_model, name, graph.max_label)
    search = merged(options.search or {})
    if "lattice_beam" in search and not options.lattices:
        raise InputError("--lattice-beam needs --lattices")
    settings = convert({"acoustic_scale": model.acoustic_scale, **search}, SearchSettings)
    words = options.words or (folder / WORDS if (folder / WORDS).is_file() else None)
    names = names_of(np.unique(graph.word[graph.word != 0]), words, name)
    with located(name):
        beam_search = BeamSearch(graph, columns, settings)

    def decoder(key: str, scores: Floats) -> tuple[list[str], Lattice | None] | Skip:
        if isinstance(found := beam_search.decode(scores, lattice=options.lattices), Skip):
            return found
        if not found.is_final:
            log.warning("%s: no path reached a final state, so the best partial one is written", key)
        return [names[word] for word in found.words], found.lattice

    return decoder


def _columns(model: Model, to_run: ModelToRun, transition_model: str | None, graph: str, max_label: int) -> Ints:
    """By label, for a graph from elsewhere: transition-ids if there is a transition model, and otherwise pdf + 1."""
    given = Sources(SupervisionSettings(transition_model=transition_model), model.outputs(to_run)).transitions
    pdf_of_id = given.pdf if given else model.pdf_of_id
    columns = np.arange(-1, model.scorer.outputs) if pdf_of_id is None else pdf_of_id
    limit = len(columns) - 1
    has = f"{limit} outputs, and no --transition-model" if pdf_of_id is None else f"{limit} transition-ids"
    if max_label > limit:
        raise InputError(f"{graph}: its labels reach {max_label}, but the model has {has}")
    if max_label < 0.7 * limit:
        log.warning(
            "%s: its labels reach only %d, and the model has %s. Is it this model's graph?", graph, max_label, has
        )
    return columns
