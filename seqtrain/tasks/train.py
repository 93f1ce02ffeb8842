"""`seqtrain train`."""

import logging
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from seqtrain.engines.loading import open_engine, scorer_threads
from seqtrain.model.names import FINAL_MODEL
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.building import set_precision
from seqtrain.scorers.network import Network
from seqtrain.scorers.protocol import count_parameters
from seqtrain.training.experiment import FROZEN, STYLED, Experiment
from seqtrain.training.guided_start import guide
from seqtrain.training.preparation import Preparation, Prepared, RunOptions
from seqtrain.training.record import RECORD, Record
from seqtrain.training.rehearsal import Rehearsal, rehearsing
from seqtrain.training.request import Request
from seqtrain.training.restyling import Texts, restyle, write_styled
from seqtrain.training.tensorboard import Events, tensorboard_library
from seqtrain.training.trainer import FailedRun, Trainer
from seqtrain.util.errors import InputError
from seqtrain.util.journal import keeping_a_journal
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)


def train(data_dir: Path, exp_dir: Path, request: Request, options: RunOptions, ranks: Ranks, watch: Watcher) -> bool:
    """Start or resume the run in `exp_dir`, and say whether there was anything to do.

    Only the first rank touches that folder, but for the outputs of frozen layers.
    """
    if options.tensorboard:
        tensorboard_library()  # if it is missing, say so before the survey
    with Experiment(exp_dir, options.restart) if ranks.is_first else nullcontext() as experiment:
        earlier = ranks.gather(experiment.earlier_record() if experiment is not None else None, Record | None)[0]

        def check(record: Record) -> None:
            _check_one_job(record, exp_dir, ranks)
            if experiment is not None:
                with keeping_a_journal():  # of its own, since the folder's files are no part of the data
                    experiment.check(record)

        with keeping_a_journal():
            run = Preparation(data_dir, request, options, ranks, earlier, check).complete()
        if earlier:
            log.info("settings that are not given again come from %s; --restart starts afresh", exp_dir / RECORD)
        if _has_finished(run.record, experiment, ranks):
            log.info("this run has finished already: %s is up to date", exp_dir / FINAL_MODEL)
            return False

        _log_set_up(run)
        set_precision(run.model.scorer, run.precision)
        if run.config.training.guided_start and not (earlier or options.init):
            guide(run, options.threads)
        _keep_frozen_outputs(run, exp_dir / FROZEN)
        styled = None
        if run.lacks:
            with scorer_threads(run.model.scorer, options.threads):
                styled = restyle(run, exp_dir / STYLED if earlier and ranks.is_first else None, ranks, watch)
        _train_to_the_end(run, options, experiment, ranks, watch, styled)
        if "valid" in run.record.paths and run.valid:
            log.info("validation: %s", run.valid.tally)
        log.info("%s; wrote %s", run.corpus.tally, exp_dir / FINAL_MODEL)
    return True


def rehearsing_for(request: Request, options: RunOptions, ranks: Ranks) -> AbstractContextManager[None]:
    """Let a first run of LF-MMI on a CPU, which has the most to compile, use a second core for that."""
    given = request.given
    has_lfmmi = "lfmmi" in str(given.get("supervision", {}).get("criterion"))
    if not has_lfmmi or options.cuda or ranks.count > 1:
        return nullcontext()
    return rehearsing(Rehearsal(False, given.get("training", {}).get("precision")), options.threads)


def _check_one_job(record: Record, exp_dir: Path, ranks: Ranks) -> None:
    first, first_folder = ranks.gather((record, str(exp_dir)), tuple[Record, str])[0]
    changes = first.differences(record)
    if str(exp_dir) != first_folder:
        changes.append(f"its folder is {exp_dir}")
    if changes:
        raise InputError(
            f"all ranks train one model, but this one differs from the first: {'; '.join(changes)}. "
            "For separate runs, set SEQTRAIN_NO_MPI=1"
        )


def _has_finished(record: Record, experiment: Experiment | None, ranks: Ranks) -> bool:
    is_finished = False
    if experiment is not None:
        experiment.check(record)
        is_finished = experiment.is_finished
        if is_finished:
            experiment.drop_checkpoints()  # in case it died just after writing its final model
    return ranks.gather(is_finished, bool)[0]


def _log_set_up(run: Prepared) -> None:
    scorer = run.model.scorer
    log.info("%s on %s; validating on %s", run.objective, run.corpus, run.valid or "nothing")
    sizes = f"{scorer.inputs} inputs, {run.model.outputs.count} outputs and {count_parameters(scorer):,} parameters"
    log.info("%s with %s; its products are in %s", scorer.settings.name, sizes, run.precision)
    if top := run.config.fine_tuning.top_layers:
        log.info("only the top %d layers learn, with %s parameters", top, f"{sum(scorer.trained_sizes.values()):,}")


def _keep_frozen_outputs(run: Prepared, folder: Path) -> None:
    """Compute the layers that do not learn only once, unless masks make each epoch's waveforms differ."""
    config = run.config
    scorer = run.model.scorer
    if isinstance(scorer, Network) or not config.fine_tuning.top_layers or config.masking.time_share:
        return
    if scorer.is_on_host:
        from seqtrain.scorers.pretrained.frozen_layers import keep_frozen_outputs

        top_layers = config.fine_tuning.top_layers
        keep_frozen_outputs(scorer.module, top_layers, folder, run.record.data["init"], config.training.precision)


def _train_to_the_end(
    run: Prepared,
    options: RunOptions,
    experiment: Experiment | None,
    ranks: Ranks,
    watch: Watcher,
    styled: Texts | None,
) -> None:
    settings = run.config.engine_settings(ranks.count, options.threads, run.groups)
    with open_engine(run.model.scorer, run.objective, settings) as engine:
        trainer = Trainer(run, engine, ranks, experiment)
        if experiment is not None and styled:
            write_styled(experiment.folder / STYLED, styled)
        events = None
        if experiment is not None and options.tensorboard:
            events = experiment.enter_context(closing(Events(experiment.folder)))
        try:
            trainer.train(watch, events)
        except FailedRun:
            if experiment is not None:
                experiment.mark_diverged()
            ranks.wait_for_all()
            raise
    if experiment is not None:
        experiment.finish(run.model, run.is_large)
