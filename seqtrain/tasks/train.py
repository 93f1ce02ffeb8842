"""`seqtrain train`."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seqtrain.criteria.objective import Objective, Term
from seqtrain.data.feature_reader import FeatureReader
from seqtrain.data.sources import Sources
from seqtrain.engines.running import unnamed_code
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model import Model
from seqtrain.model.model_file import FINAL_MODEL, load_model
from seqtrain.runtime.device import find_gpu
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team
from seqtrain.training.config import Config, Request, criterion_defaults
from seqtrain.training.corpus import Corpus, hold_out, survey
from seqtrain.training.experiment import Experiment
from seqtrain.training.initial_model import initial_model
from seqtrain.training.metrics import EpochMetrics, best_epoch
from seqtrain.training.output_vectors import start_from_vectors
from seqtrain.training.record import Record
from seqtrain.training.trainer import Diverged, Trainer
from seqtrain.util.arrays import checksum, checksum_text
from seqtrain.util.errors import InputError, examples
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)


def train(
    data_dir: Path,
    exp_dir: Path,
    request: Request,
    *,
    init: Path | None = None,
    valid_dir: Path | None = None,
    threads: int = 1,
    watch: Watcher = lambda progress, status: None,
    ranks: Ranks | None = None,
    cuda: bool = False,
    init_output: str | None = None,
) -> None:
    if init and init_output:
        raise InputError("--init-output starts a new model, so it does not go with --init")
    gpu = find_gpu() if cuda else None
    ranks = ranks or Ranks()
    given = load_model(init) if init else None
    if given and given.scorer.settings.is_module and not request.config().scorer.is_module:
        raise InputError(f"{init}: {unnamed_code(given.scorer.settings.name)}")
    config = request.training_config(given)
    _check_schedule(config, valid_dir, ranks, cuda)
    data = [DataDir(path) for path in (data_dir, valid_dir) if path]
    sources, terms = request.open(given.outputs(init) if given else None, data, criterion_defaults(given))
    record = Record.of(config, terms, {"data": data_dir, "valid": valid_dir, "init": init})
    _check_one_job(record, exp_dir, ranks)

    with Experiment(exp_dir) as experiment:
        if ranks.is_first:
            experiment.check(record)
        model, corpus, valid = _prepare(config, data, sources, terms, given, record, ranks)
        if init_output:
            record.data["init-output"] = checksum_text(checksum(start_from_vectors(model, init_output)))
        if ranks.is_first:
            experiment.check(record)
        if ranks.gather(experiment.is_finished, bool)[0]:
            experiment.drop_checkpoints()
            log.info("this run has finished already: %s is up to date", exp_dir / FINAL_MODEL)
            return

        objective = Objective(terms, model.log_priors)
        scorer = model.scorer
        log.info("%s on %s; validating on %s", objective, corpus, valid or "nothing")
        sizes = scorer.inputs, scorer.outputs, f"{scorer.weights.size:,}"
        log.info("%s with %d inputs, %d outputs and %s parameters", config.scorer.name, *sizes)
        with Team(threads) as team:
            own_folder = experiment if ranks.is_first else None
            trainer = Trainer(model, objective, (corpus, valid), config, team, ranks, own_folder, gpu)
            trainer.begin(record)
            try:
                with trainer.threads():
                    _run(trainer, config, valid, watch, is_continued=given is not None)
            except Diverged:
                if ranks.is_first:
                    experiment.drop_checkpoints()  # they lead to the same end, and would bar other settings
                ranks.gather(None, None)
                raise
        if ranks.is_first:
            experiment.finish(model)
    if valid_dir and valid:
        log.info("validation: %s", valid.tally)
    log.info("%s; wrote %s", corpus.tally, exp_dir / FINAL_MODEL)


def _check_schedule(config: Config, valid_dir: Path | None, ranks: Ranks, cuda: bool) -> None:
    training = config.training
    if cuda and training.update == "chunk":
        raise InputError("--update chunk does not go with --device cuda, where utterances are scored whole")
    if training.patience and not (valid_dir or training.valid_share):
        raise InputError("--patience needs validation data: give --valid, or a training.valid_share")
    if training.patience and training.average_epochs > 1:
        raise InputError("--patience keeps the best epoch, so it does not go with training.average_epochs")
    if ranks.count > 1 and not config.bmuf.windows:
        if training.update == "chunk":
            raise InputError("--update chunk on several ranks needs --bmuf")
        if ranks.count > training.window_utterances:
            log.warning("some of the %d ranks will be idle; raise training.window_utterances", ranks.count)


def _check_one_job(record: Record, exp_dir: Path, ranks: Ranks) -> None:
    first, first_folder = ranks.gather((record, str(exp_dir)), tuple[Record, str])[0]
    changes = first.differences(record) + [f"its folder is {exp_dir}"] * (str(exp_dir) != first_folder)
    if changes:
        raise InputError(
            f"all ranks train one model, but this one differs from the first: {'; '.join(changes)}. "
            "For separate runs, set SEQTRAIN_NO_MPI=1"
        )


def _prepare(
    config: Config,
    data: list[DataDir],
    sources: Sources,
    terms: list[Term],
    given: Model | None,
    record: Record,
    ranks: Ranks,
) -> tuple[Model, Corpus, Corpus | None]:
    """Survey the data and make the first model. `record` gets their checksums."""
    reader = given.reader(data[0]) if given else FeatureReader(data[0], config.features)
    corpus = survey(reader, sources, Objective(terms), ranks)
    valid = None
    record.data = corpus.description() | {name: checksum_text(each) for name, each in sources.file_checksums().items()}
    if given:
        arrays = given.scorer.weights, given.log_priors, given.front_end.shift, given.front_end.scale
        record.data["init"] = checksum_text(checksum(arrays))
    if len(data) == 1 and config.training.valid_share:
        corpus, valid = hold_out(corpus, config.training.valid_share)
        if not valid.lengths:
            log.warning("too few utterances to hold any out: the validation figure is of the training data")
            valid = corpus
        record.data["held-out keys"] = checksum_text(checksum(list(valid.lengths)))
    model = initial_model(config, corpus, sources, terms[0], given, ranks)
    if len(data) > 1:
        valid = survey(model.reader(data[1]), sources, Objective(terms), ranks)
        record.data |= {f"validation {name}": value for name, value in valid.description().items()}
        if shared := sorted(valid.lengths.keys() & corpus.lengths.keys()):
            log.warning("%d validation utterances are also trained on: %s", len(shared), examples(shared))
    return model, corpus, valid


def _run(trainer: Trainer, config: Config, valid: Corpus | None, watch: Watcher, is_continued: bool) -> None:
    if is_continued and valid and (trainer.progress.epoch, trainer.progress.window) == (1, 0):
        log.info("before training: valid %s", trainer.validate(valid).totals)
    trainer.run(watch)
    history = trainer.progress.history
    training = config.training
    if training.patience and (best := best_epoch(history)):
        early = f"stopped early, after {training.patience} epochs with no gain; " * (len(history) < training.epochs)
        log.info("%sthe final model is that of epoch %d, the best", early, best.epoch)
    if (averaged := min(training.average_epochs, training.epochs)) > 1:
        log.info(
            "averaged the last %d epochs%s", averaged, f": valid {trainer.validate(valid).totals}" if valid else ""
        )
    log.info("time: %s", _time_spent(history))


def _time_spent(history: Sequence[EpochMetrics]) -> str:
    seconds: Counter[str] = Counter()
    for epoch in history:
        seconds.update(epoch.seconds)
    waited = seconds.pop("waiting to read", 0.0)
    total = seconds.total()
    parts = {name: f"{name} {spent:.1f} s ({spent / total:.0%})" for name, spent in seconds.items()}
    parts["reading"] = parts["reading"].replace(")", f"; waited for {waited:.1f} s)")
    return ", ".join(parts.values())
