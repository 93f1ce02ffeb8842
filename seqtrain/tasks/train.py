"""`seqtrain train`."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from seqtrain.criteria.objective import Objective, Totals
from seqtrain.errors import InputError, examples
from seqtrain.features.reader import FeatureReader
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.tally import Tally
from seqtrain.training.config import Config, Request, criterion_defaults
from seqtrain.training.corpus import Corpus, hold_out, survey
from seqtrain.training.inference import derivatives, scorer_outputs
from seqtrain.training.initial_model import initial_model
from seqtrain.training.model import Model
from seqtrain.training.model_file import FINAL_MODEL, load_model, save_model
from seqtrain.training.trainer import DIVERGED, Trainer, count_workers

log = logging.getLogger(__name__)

Watcher = Callable[[float, str], None]  # takes the share of the run that is done, and a line of status


def train(
    data_dir: Path,
    exp_dir: Path,
    request: Request,
    *,
    init: Path | None = None,
    valid_dir: Path | None = None,
    threads: int = 1,
    watch: Watcher = lambda progress, status: None,
) -> None:
    if (exp_dir / FINAL_MODEL).exists():
        raise InputError(f"{exp_dir} already holds a trained model; remove it, or choose another folder")
    given = load_model(init) if init else None
    config = request.training_config(given)
    data = [DataDir(path) for path in (data_dir, valid_dir) if path]
    sources, terms = request.open(given.outputs(init) if given else None, data, criterion_defaults(given))

    reader = given.reader(data[0]) if given else FeatureReader(data[0], config.features)
    corpus, valid = survey(reader, sources, Objective(terms)), None
    if valid_dir is None and config.training.valid_share:
        corpus, valid = hold_out(corpus, config.training.valid_share)
        if not valid.lengths:
            log.warning("too few utterances to hold any out: the validation figure is of the training data")
            valid = corpus
    model = initial_model(config, corpus, sources, terms[0], given)
    if valid_dir is not None:
        valid = survey(model.reader(data[1]), sources, Objective(terms))
        if shared := sorted(valid.lengths.keys() & corpus.lengths.keys()):
            log.warning("%d validation utterances are also trained on: %s", len(shared), examples(shared))

    exp_dir.mkdir(parents=True, exist_ok=True)
    if not os.access(exp_dir, os.W_OK):
        raise InputError(f"{exp_dir}: cannot write here")
    objective, scorer = Objective(terms, model.log_priors), model.scorer
    log.info("%s on %s; validating on %s", objective, corpus, valid or "nothing")
    log.info(
        "%s with %d inputs, %d outputs and %s parameters",
        config.scorer.name,
        scorer.inputs,
        scorer.outputs,
        f"{scorer.weights.size:,}",
    )
    if given and valid:
        log.info("before training: valid %s", _validate(model, objective, valid))
    _run_epochs(model, objective, corpus, valid, config, threads, watch)
    save_model(model, exp_dir / FINAL_MODEL)
    if valid_dir and valid:
        log.info("validation: %s", valid.tally)
    log.info("%s; wrote %s", corpus.tally, exp_dir / FINAL_MODEL)


def _run_epochs(
    model: Model,
    objective: Objective,
    corpus: Corpus,
    valid: Corpus | None,
    config: Config,
    threads: int,
    watch: Watcher,
) -> None:
    workers, epochs = count_workers(config, threads), config.training.epochs
    averaged, weights = min(config.training.average_epochs, epochs), model.scorer.weights
    mean = np.zeros_like(weights)
    with ThreadPoolExecutor(workers) as pool, threadpool_limits(threads if workers == 1 else 1):
        trainer = Trainer(model, objective, corpus, config, pool, workers)
        for epoch in range(1, epochs + 1):
            start = time.perf_counter()
            for so_far in trainer.epoch(epoch):
                speed = f"{so_far.frames * config.features.subsampling / (time.perf_counter() - start):,.0f} frames/s"
                loss = so_far.totals.per_frame().get("loss", 0.0)
                watch(so_far.progress, f"epoch {epoch}/{epochs}, loss {loss:.4f}, {speed}")
            corpus.tally.check(corpus.reader.data)
            parts = [f"train {so_far.totals}", f"{speed}, {so_far.padding:.0%} padding"]
            if valid:
                parts.insert(1, f"valid {_validate(model, objective, valid)}")
            elif epoch == epochs:  # the last update must not have broken the model
                _validate(model, objective, corpus.subset(set(list(corpus.lengths)[:8])))
            if so_far.failed_updates:
                parts.append(f"{so_far.failed_updates} updates left out as not finite")
            log.info("epoch %d/%d: %s", epoch, epochs, "; ".join(parts))
            if epoch > epochs - averaged:
                mean += weights / averaged
    if averaged > 1:
        weights[:] = mean
        figure = f": valid {_validate(model, objective, valid)}" if valid else ""
        log.info("averaged the last %d epochs%s", averaged, figure)


def _validate(model: Model, objective: Objective, corpus: Corpus) -> Totals:
    totals, tally = Totals(), Tally()
    for _, _, result in derivatives(objective, scorer_outputs(model, corpus.reader, corpus.lengths, tally), tally):
        totals.add(result)
    if totals.frames == 0:
        raise InputError(DIVERGED)
    return totals
