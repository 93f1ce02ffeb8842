"""All that comes before a run's first step: its settings are checked, its data surveyed, and its first model made."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.registry import parse_mixture
from seqtrain.data.inputs import Inputs
from seqtrain.data.readers import open_inputs
from seqtrain.data.supervision import OtherOutputs, SupervisionSettings
from seqtrain.engines.loading import Runnable, placed, unnamed_code
from seqtrain.engines.settings import ParameterGroup
from seqtrain.features.losses import Durations, Kept, check_losses
from seqtrain.graphs.phone_set import SPACE
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model import Model
from seqtrain.model.model_file import load_model
from seqtrain.runtime.device import claim_gpu
from seqtrain.runtime.ranks import Ranks
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus, held_out_keys
from seqtrain.training.fine_tuning import parameter_groups, with_head_start
from seqtrain.training.initial_model import front_end_for, given_scorer, random_scorer, suited_to
from seqtrain.training.output_names import output_names
from seqtrain.training.output_vectors import start_from_vectors
from seqtrain.training.record import Record
from seqtrain.training.request import Request, criterion_defaults
from seqtrain.training.survey import survey
from seqtrain.training.training_config import searches
from seqtrain.util.checksums import checksum, checksum_text
from seqtrain.util.errors import InputError, examples

log = logging.getLogger(__name__)

_LARGE_MODEL = 25_000_000  # parameters


@dataclass(frozen=True)
class RunOptions:
    """What `train` takes besides its settings."""

    init: Path | None = None
    init_output: str | None = None
    valid_dir: Path | None = None
    threads: int = 1
    cuda: bool = False
    restart: bool = False
    tensorboard: bool = False


@dataclass(frozen=True)
class Prepared:
    config: Config
    record: Record
    model: Model[Runnable]
    objective: Objective
    corpus: Corpus
    valid: Corpus | None
    is_continued: bool  # from an --init model, with its output layer
    output_names: list[str]
    groups: tuple[ParameterGroup, ...]
    is_large: bool  # so its folder keeps few copies of it
    kept_models: int


class Preparation:
    """Making one is quick, and gives a `record` of the settings.

    `complete` reads the data, and adds their checksums. A run that is resumed has passed the checks of its start.
    """

    def __init__(
        self, data_dir: Path, request: Request, options: RunOptions, ranks: Ranks, is_resumed: bool = False
    ) -> None:
        if options.init and options.init_output:
            raise InputError("--init-output starts a new model, so it does not go with --init")
        request.check_scorer_named()
        self._options = options
        self._ranks = ranks
        self._is_resumed = is_resumed
        self._gpu = claim_gpu() if options.cuda else None
        self._given = given = load_model(options.init) if options.init else None
        if given and given.scorer.settings.is_users_code and not request.config().scorer.is_users_code:
            raise InputError(f"{options.init}: {unnamed_code(given.scorer.settings.name)}")
        self._config = request.training_config(given)
        _check_schedule(self._config, options, ranks)
        self._continued = None if self._config.fine_tuning.new_output else given  # with its output layer
        if self._continued and self._continued.lacks_output_layer:
            raise InputError(f"{options.init} has no output layer, so it needs --new-output")
        if self._continued is None and not is_resumed:
            _check_can_start(self._config.supervision, has_init=given is not None)

        self._is_keeping_given = request.gives("training", "keep_models")
        self._is_waiting_given = request.gives("fine_tuning", "freeze_steps")
        self._data = [DataDir(path) for path in (data_dir, options.valid_dir) if path]
        outputs = self._continued.outputs(options.init) if self._continued else None
        defaults = criterion_defaults(self._continued, self._config.supervision)
        with self._advising_new_output():
            self._sources, self._terms = request.open(outputs, self._data, defaults)
        paths = {"data": data_dir, "valid": options.valid_dir, "init": options.init}
        self.record = Record.of(self._config, self._terms, paths, normalises_text=not request.verbatim_text)

    def complete(self) -> Prepared:
        speeds = self._config.training.speeds
        data = self._data[0]
        reader = self._given.reader(data, speeds) if self._given else open_inputs(data, self._config.features, speeds)
        # Only a module can tell how it subsamples, and the survey counts the frames that are left.
        scorer = self._first_scorer(reader) if self._config.scorer.is_module else None
        subsampling = scorer.subsampling if scorer else NO_SUBSAMPLING
        with self._advising_new_output():
            corpus = self._survey(reader, subsampling)
        self.record.data |= {name: checksum_text(total) for name, total in self._sources.file_checksums().items()}
        if self._config.supervision.graph:
            self.record.has_free_separators = self._sources.search_space.lang.silence == SPACE
        valid = None
        if not self._options.valid_dir and self._config.training.valid_share:
            corpus, valid = self._hold_out(corpus)
        model = self._first_model(scorer or self._first_scorer(reader), corpus)
        if self._options.valid_dir:
            valid = self._survey(model.reader(self._data[1]), subsampling, prefix="validation ")
            if shared := sorted(valid.lengths.keys() & corpus.lengths.keys()):
                log.warning("%d validation utterances are also trained on: %s", len(shared), examples(shared))
        _warn_of_short_windows(self._config, model.scorer.outputs)
        objective = Objective(self._terms, model.normalisation)
        is_large = sum(model.scorer.trained_sizes.values()) > _LARGE_MODEL
        config = self._config if self._is_waiting_given else with_head_start(self._config, len(corpus.lengths))
        return Prepared(
            config=config,
            record=self.record,
            model=model,
            objective=objective,
            corpus=corpus,
            valid=valid,
            is_continued=self._continued is not None,
            output_names=output_names(model, self._sources),
            groups=parameter_groups(model, config),
            is_large=is_large,
            kept_models=0 if is_large and not self._is_keeping_given else self._config.training.keep_models,
        )

    @contextmanager
    def _advising_new_output(self) -> Iterator[None]:
        try:
            yield
        except OtherOutputs as error:
            if self._continued is None:
                raise
            raise InputError(f"{error}. For other outputs, give --new-output") from None

    def _survey(self, reader: Inputs, subsampling: Subsampling, prefix: str = "") -> Corpus:
        objective = Objective.without_model(self._terms)
        corpus, description = survey(reader, subsampling, self._sources, objective, self._ranks)
        self.record.data |= {prefix + name: value for name, value in description.items()}
        if not self._is_resumed:
            data = reader.data
            check_losses(corpus.tally, data, Durations(data), Kept.read(data.path))
            self._sources.check_transcripts(set(map(reader.original, corpus.lengths)), data)
        return corpus

    def _hold_out(self, corpus: Corpus) -> tuple[Corpus, Corpus]:
        held = held_out_keys(corpus.lengths, corpus.reader.speakers, self._config.training.valid_share)
        if not held:
            log.warning("too few utterances to hold any out: the validation figure is of the training data")
        valid = corpus.subset(held) if held else corpus
        self.record.data["held-out keys"] = checksum_text(checksum(list(valid.lengths)))
        return corpus.subset(corpus.lengths.keys() - held), valid

    def _first_scorer(self, reader: Inputs) -> Runnable:
        if self._given:
            return given_scorer(self._given, self._config, self._sources, self._gpu)
        if reader.dim is None:
            reader.find_dim()
        return random_scorer(self._config, reader.dim or 1, self._sources, self._gpu)  # with none, the survey stops

    def _first_model(self, scorer: Runnable, corpus: Corpus) -> Model[Runnable]:
        given = self._given
        vectors = self._options.init_output
        if given:
            arrays = given.scorer.weights, given.log_priors, given.front_end.shift, given.front_end.scale
            self.record.data["init"] = checksum_text(checksum(arrays))
        if self._continued:
            model = self._continued.with_scorer(scorer)
        else:
            front_end = given.front_end if given else front_end_for(corpus)
            model = Model(front_end, scorer, acoustic_scale=1.0, softmax=False, units=self._sources.units)
        is_new = self._continued is None
        model = suited_to(self._terms[0].criterion, model, corpus, self._sources, self._ranks, is_new)
        if vectors:
            self.record.data["init-output"] = checksum_text(checksum(start_from_vectors(model, vectors)))
        return model.with_scorer(placed(model.scorer, self._gpu))


def _check_can_start(supervision: SupervisionSettings, has_init: bool) -> None:
    """Refuse to give random weights to a criterion that only refines."""
    if searches(supervision):
        why = "searches with the model"
    elif next(iter(parse_mixture(supervision.criterion))) in ("mmi", "smbr", "mpfe"):
        why = "refines the model that made the lattices"
    else:
        return
    advice = "train a new output layer with ce, ctc or lfmmi first" if has_init else "give --init"
    raise InputError(f"--criterion {supervision.criterion} {why}, so it needs a trained one; {advice}")


def _check_schedule(config: Config, options: RunOptions, ranks: Ranks) -> None:
    training = config.training
    if options.cuda and training.update == "chunk":
        raise InputError("--update chunk does not go with --device cuda, where utterances are scored whole")
    if training.patience and not (options.valid_dir or training.valid_share):
        raise InputError("--patience needs validation data: give --valid, or a training.valid_share")
    if training.patience and training.average_epochs > 1:
        raise InputError("--patience keeps the best epoch, so it does not go with training.average_epochs")
    if ranks.count > 1 and not config.bmuf.windows:
        if training.update == "chunk":
            raise InputError("--update chunk on several ranks needs --bmuf")
        if ranks.count > training.window_utterances:
            log.warning("some of the %d ranks will be idle; raise training.window_utterances", ranks.count)


def _warn_of_short_windows(config: Config, outputs: int) -> None:
    training = config.training
    allowed = training.frames_in_a_window(outputs)
    if allowed < training.window_frames:
        log.warning(
            "with %d outputs a window holds only %d frames, where training.window_frames is %d; "
            "for more, raise training.window_scores to %d",
            outputs,
            allowed,
            training.window_frames,
            outputs * training.window_frames,
        )
