"""`seqtrain decode`."""

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.engines.loading import ModelToRun
from seqtrain.features.losses import check_skips
from seqtrain.inputs.protocol import unusable
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.lattices import LATTICE, from_lattice
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.tables import Table
from seqtrain.kaldi.writing import write_table
from seqtrain.model.model import Model
from seqtrain.model.model_file import load_model
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.runtime.threads import map_in_order
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.search.opening import Searches, with_tuning
from seqtrain.search.options import SearchOptions
from seqtrain.search.protocol import Decoded, Search
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import write_text
from seqtrain.util.guard import Kind
from seqtrain.util.outputs import reserve, retire, together, whole_file
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

LATTICES = "lat.gz"
NBEST = "nbest"
DECODED = "data_dir"  # names the directory whose transcripts the words can be scored against
HYPOTHESES = Kind("hypotheses")


def check_output_folder(folder: Path) -> None:
    if (folder / "feats.scp").exists() or (folder / "wav.scp").exists():
        raise InputError(f"{folder} is a data directory, and the hypotheses would overwrite its text")


class Scoring(NamedTuple):
    model: Model[ScorerWeights]
    options: SearchOptions  # with those that the model holds
    searches: Searches
    search: Search
    scores: Iterator[tuple[str, Floats]]  # each usable utterance's log-likelihoods


@contextmanager
def scoring(
    to_run: ModelToRun,
    data_dir: Path,
    options: SearchOptions,
    tally: Tally,
    lattices: bool = False,
    job: Job = WHOLE,
    scores: str | None = None,
) -> Iterator[Scoring]:
    """Open a model and its search, and score a directory. `scores` is a table that `forward` wrote."""
    if scores and (options.adapt or to_run.scorer or to_run.cuda or to_run.precision not in ("auto", "float32")):
        raise InputError(
            "with --scores the model is not run, so --adapt, --device, --precision and --scorer do not apply"
        )
    with nullcontext() if scores else to_run.open(trainable=options.adapt) as running:
        model: Model[ScorerWeights] = running or load_model(to_run.path)
        data = DataDir(data_dir)
        options = with_tuning(model, options)
        searches = Searches(model, options)
        search = searches.open(lattices=lattices)
        if running is None:
            scored = _stored_scores(Table(str(scores), MATRIX), model, job.keys(model.reader(data).keys), tally)
        elif options.adapt:
            from seqtrain.tasks.adapted_scoring import AdaptedScoring

            scored = AdaptedScoring(
                running, to_run, data, searches.open(hotwords=()) if searches.hotwords else search, options.folder
            ).outputs(tally, job)
        else:
            scored = to_run.outputs(running, data, tally, job)
        with closing(scored):  # so Ctrl-C stops its threads
            normalised = ((key, model.outputs.log_likelihoods(outputs)) for key, outputs in scored)
            yield Scoring(model, options, searches, search, scored if scores else normalised)


def decode(
    to_run: ModelToRun,
    data_dir: Path,
    out_dir: Path,
    options: SearchOptions,
    lattices: bool = False,
    job: Job = WHOLE,
    scores: str | None = None,
) -> None:
    tally = Tally()
    check_output_folder(out_dir)
    with together(), ExitStack() as files:
        reserve(out_dir / job.file("text"), HYPOTHESES)
        model, options, _, search, scored = files.enter_context(
            scoring(to_run, data_dir, options, tally, lattices, job, scores)
        )

        def work(entry: tuple[str, Floats]) -> Decoded | Skip:
            key, log_likelihoods = entry
            with located(key):
                return search.best(log_likelihoods)

        text = files.enter_context(whole_file(out_dir / job.file("text"), HYPOTHESES))
        if lattices:
            write_lattice = files.enter_context(write_table(out_dir / job.file(LATTICES), LATTICE))
        for (key, _), found in map_in_order(work, scored, to_run.threads):
            if isinstance(found, Skip):
                tally.skip(key, found)
                continue
            tally.count(key)
            for warning in found.warnings:
                log.warning("%s: %s", key, warning)
            text.write(" ".join([key, *found.words]).encode() + b"\n")
            if found.lattice:
                write_lattice(key, from_lattice(found.lattice))
        check_skips(tally, DataDir(data_dir))
        written, unwritten = (["text", LATTICES], [NBEST]) if lattices else (["text"], [LATTICES, NBEST])
        retire(job.outdated(out_dir, written, unwritten))
        if job.number <= 1:
            gives_words = (
                options.graph or options.words or (model.outputs.units and model.outputs.units.kind != "phone")
            )
            _name_references(out_dir, data_dir if gives_words else None)

    also = f" and {job.file(LATTICES)}" if lattices else ""
    log.info("%s; wrote %s%s", tally, out_dir / job.file("text"), also)


def _name_references(out_dir: Path, data_dir: Path | None) -> None:
    if data_dir:
        write_text(out_dir / DECODED, f"{data_dir.resolve()}\n")
    else:
        retire([out_dir / DECODED])


def _stored_scores(
    table: Table[Floats], model: Model[ScorerWeights], keys: Iterable[str], tally: Tally
) -> Generator[tuple[str, Floats], None, None]:
    for key in keys:
        scores = table.get(key)
        if scores is None:
            tally.skip(key, Skip("no scores", f"{table.name} has {examples(table.keys())}"))
        elif skip := unusable(scores, "scores"):
            tally.skip(key, skip)
        elif scores.shape[1] != model.outputs.columns:
            found = f"{scores.shape[1]} columns, but the model has {model.outputs.columns}"
            raise InputError(f"{table.name}: {key}: {found}")
        else:
            yield key, scores.astype(np.float32, copy=False)
