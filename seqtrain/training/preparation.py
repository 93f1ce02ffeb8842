"""All that comes before a run's first step: its settings are checked, its data surveyed, and its first model made."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from seqtrain.criteria.objective import Objective, head_columns
from seqtrain.criteria.registry import main_class
from seqtrain.criteria.searching import Searching
from seqtrain.engines.loading import unnamed_code
from seqtrain.engines.settings import ParameterGroup
from seqtrain.features.losses import Durations, Kept, check_losses
from seqtrain.graphs.phone_set import SPACE
from seqtrain.inputs.protocol import Inputs
from seqtrain.inputs.readers import open_inputs
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.filenames import FileName
from seqtrain.model.model import Model
from seqtrain.model.model_file import load_model
from seqtrain.runtime.device import claim_gpu
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.building import Runnable, placed
from seqtrain.scorers.output_layer import add_to_bias
from seqtrain.scorers.precision import Precision, fastest_precision, runs_well
from seqtrain.scorers.protocol import count_parameters
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.supervision.outputs import OtherOutputs, Outputs
from seqtrain.supervision.sources import Sources
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus, held_out_keys
from seqtrain.training.corpus_size import CorpusSize
from seqtrain.training.fine_tuning import parameter_groups
from seqtrain.training.initial_model import (
    checksum_of_model,
    front_end_for,
    given_scorer,
    outputs_after_training,
    random_scorer,
)
from seqtrain.training.kept_survey import KeptSurvey
from seqtrain.training.output_names import output_names
from seqtrain.training.output_vectors import start_from_vectors
from seqtrain.training.record import RECORD, Record
from seqtrain.training.request import Request, criterion_defaults
from seqtrain.training.resolve import resolve, with_head_start
from seqtrain.training.settings_file import as_data
from seqtrain.training.style import Lacks
from seqtrain.training.survey import survey
from seqtrain.training.top_layers import LayerSizes, layers_to_train
from seqtrain.training.word_errors import WordErrorCounter, word_error_counter
from seqtrain.util.checksums import checksum, checksum_text
from seqtrain.util.errors import InputError, examples, located
from seqtrain.util.settings import merged
from seqtrain.util.text import in_case

log = logging.getLogger(__name__)

_LARGE_MODEL = 25_000_000  # parameters
_TOO_LARGE_TO_TRAIN_WHOLE = 400_000_000
_KEPT_MODELS = 3


@dataclass(frozen=True)
class RunOptions:
    """What `train` takes besides its settings."""

    init: Path | None = None
    init_output: FileName | None = None
    valid_dir: Path | None = None
    threads: int = 1
    cuda: bool = False
    restart: bool = False
    tensorboard: bool = False

    def over(self, earlier: Record) -> "RunOptions":
        """Take from a stopped run the paths that are not given again."""
        paths = {name: Path(path) for name, path in earlier.paths.items()}
        vectors = self.init_output or (paths["vectors"] if paths.get("vectors", Path()).is_file() else None)
        return replace(
            self,
            init=self.init or paths.get("init"),
            valid_dir=self.valid_dir or paths.get("valid"),
            init_output=vectors,
        )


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
    count_word_errors: WordErrorCounter | None  # for validation
    sources: Sources
    precision: Precision  # that of the settings, unless this machine lacks it
    lacks: Lacks | None  # the model's case or punctuation, which the transcripts must be given


class Preparation:
    """Making one settles the settings and builds the criteria, and `complete` reads the data.

    `check` is shown the run's record as it grows, so that a difference from the `earlier` run is refused at once.
    That run has passed the checks of its start.
    """

    def __init__(
        self,
        data_dir: Path,
        request: Request,
        options: RunOptions,
        ranks: Ranks,
        earlier: Record | None = None,
        check: Callable[[Record], None] = lambda record: None,
    ) -> None:
        self._options = options = options.over(earlier) if earlier else options
        if options.init and options.init_output:
            raise InputError("--init-output starts a new model, so it does not go with --init")
        self._request = request
        self._ranks = ranks
        self._earlier = earlier
        self._gpu = claim_gpu() if options.cuda else None
        self._given = load_model(options.init) if options.init else None
        self._data = [DataDir(path) for path in (data_dir, options.valid_dir) if path]
        self._config = config = self._resolved()
        _check_schedule(config, options, ranks)
        paths = {"data": data_dir, "valid": options.valid_dir, "init": options.init, "vectors": options.init_output}
        self.record = Record.of(config, paths)
        check(self.record)

        self._continued = None if config.fine_tuning.new_output else self._given  # with its output layer
        if self._continued and self._continued.lacks_output_layer:
            raise InputError(f"{options.init} has no output layer, so it needs --new-output")
        outputs = self._continued.outputs if self._continued else None
        recorded = earlier.config["criteria"] if earlier else None
        with self._advising_new_output():
            self._sources, self._terms = request.open(
                config, outputs, self._data, criterion_defaults(outputs), recorded
            )
        self.record.note_criteria(self._terms)
        check(self.record)

    def _resolved(self) -> Config:
        given = self._request.given
        with located(RECORD):
            stored = as_data(self._earlier.config, given) if self._earlier else None
        criterion = main_class(merged(stored or {}, given).get("supervision", {}).get("criterion"))
        size = CorpusSize.of(self._data[0])
        sizes = LayerSizes.of(self._given.scorer) if self._given else None
        top_layers = layers_to_train(sizes, self._gpu) if sizes and sizes.total > _TOO_LARGE_TO_TRAIN_WHOLE else 0
        config = resolve(
            given, stored=stored, initial=self._given, criterion=criterion, size=size, top_layers=top_layers
        )
        if not (stored or self._request.gives("training", "precision")):
            own = fastest_precision(config.scorer, self._gpu, learns=True)
            first = self._ranks.gather(own, Precision)[0]  # all ranks must record the same
            config = structs.replace(config, training=structs.replace(config.training, precision=first))
        if config.scorer.is_users_code and "name" not in merged(self._request.flags).get("scorer", {}):
            source = self._options.init or (RECORD if self._earlier else self._request.file)
            raise InputError(f"{source}: {unnamed_code(config.scorer.name)}")
        is_new = self._given is None or config.fine_tuning.new_output
        aligns = issubclass(criterion, Searching) and config.supervision.graph
        if is_new and not self._earlier and (criterion.refines or aligns):
            advice = "train a new output layer with ce, ctc or lfmmi first" if self._given else "give --init"
            why = "searches with the model" if aligns else "only refines a model"
            raise InputError(f"--criterion {config.supervision.criterion} {why}, so it needs a trained one; {advice}")
        return config

    def complete(self) -> Prepared:
        lacks = self._what_the_transcripts_lack()
        speeds = self._config.training.speeds
        data = self._data[0]
        reader = self._given.reader(data, speeds) if self._given else open_inputs(data, self._config.features, speeds)
        # Only a module can tell how it subsamples, and the survey counts the frames that are left.
        with self._advising_new_output():
            scorer = self._first_scorer(reader) if self._config.scorer.is_module else None
            subsampling = scorer.subsampling if scorer else NO_SUBSAMPLING
            kept = KeptSurvey.of(self.record, subsampling) if self._ranks.count == 1 else None
            corpus = self._survey(reader, subsampling, kept)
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
        with self._advising_new_output():
            objective = Objective.of_model(self._terms, model.outputs, model.scorer.joint)
        is_large = count_parameters(model.scorer) > _LARGE_MODEL
        config = self._config
        is_unrecorded = self._earlier and "fine_tuning.freeze_steps" in self._earlier.unrecorded
        if is_unrecorded and not self._request.gives("fine_tuning", "freeze_steps"):
            config = with_head_start(config, len(corpus.lengths))
        kept_models = config.training.keep_models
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
            kept_models=(0 if is_large else _KEPT_MODELS) if kept_models is None else kept_models,
            count_word_errors=word_error_counter(model, self._sources, self._terms),
            sources=self._sources,
            precision=self._precision(),
            lacks=lacks,
        )

    def _precision(self) -> Precision:
        recorded = self._config.training.precision
        if runs_well(recorded, self._gpu) or (self._request.gives("training", "precision") and not self._earlier):
            return recorded
        return fastest_precision(self._config.scorer, self._gpu, learns=True)

    def _what_the_transcripts_lack(self) -> Lacks | None:
        """Transcripts take the case of a model that has only one. For one with both, they start in small letters."""
        sources = self._sources
        units = self._continued.outputs.units if self._continued else None
        spells_text = (
            units and units.kind in ("char", "bpe") and not (sources.settings.labels or sources.settings.graph)
        )
        if not (units and spells_text and self._config.fine_tuning.keep_style):
            return None
        if case := units.case_for(map(" ".join, sources.transcripts.values())):
            sources.spellings = {
                key: in_case(" ".join(words), case).split() for key, words in sources.transcripts.items()
            }
            return None
        lacks = Lacks.of(units, sources.transcripts.values())
        if lacks.case:
            sources.spellings = {key: list(map(str.lower, words)) for key, words in sources.transcripts.items()}
        return lacks if any(lacks) else None

    @contextmanager
    def _advising_new_output(self) -> Iterator[None]:
        try:
            yield
        except OtherOutputs as error:
            if self._continued is None:
                raise
            raise InputError(f"{error}. For other outputs, give --new-output") from None

    def _survey(
        self, reader: Inputs, subsampling: Subsampling, kept: KeptSurvey | None = None, prefix: str = ""
    ) -> Corpus:
        objective = Objective.without_model(self._terms)
        corpus, description = survey(reader, subsampling, self._sources, objective, self._ranks, kept)
        self.record.data |= {prefix + name: value for name, value in description.items()}
        if not self._earlier:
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

    @cached_property
    def _outputs(self) -> Outputs:
        """What the outputs are before training."""
        main, *others = self._terms
        if late := [term.name for term in others if term.criterion.takes_joint and not main.criterion.takes_joint]:
            raise InputError(f"--criterion: {late[0]} must come first, as in {late[0]},{main.name}=0.3")
        if self._continued:
            outputs = self._continued.outputs
            if not (outputs.joint and main.criterion.takes_joint):
                return outputs
        else:
            outputs = Outputs(self._sources.num_outputs, units=self._sources.units, joint=main.criterion.new_joint())
        lacking = (term for term in self._terms if term.name not in outputs.heads)
        heads = {term.name: columns for term in lacking if (columns := head_columns(term, outputs))}
        return replace(outputs, heads={**outputs.heads, **heads})

    def _first_scorer(self, reader: Inputs) -> Runnable:
        if self._given:
            return given_scorer(self._given, self._config, self._outputs, self._gpu)
        if reader.dim is None:
            reader.find_dim()
        return random_scorer(self._config, reader.dim or 1, self._outputs, self._gpu)  # with none, the survey stops

    def _first_model(self, scorer: Runnable, corpus: Corpus) -> Model[Runnable]:
        given = self._given
        if given:
            self.record.data["init"] = checksum_of_model(given)
        model = Model(given.front_end if given else front_end_for(corpus), scorer, self._outputs)
        is_new = self._continued is None
        outputs = outputs_after_training(self._terms[0], model, corpus, self._sources, self._ranks, is_new)
        if self._config.supervision.graph and outputs.log_priors is not None and not is_new:
            if not model.outputs.softmax:  # likelihoods become posteriors, and the first scores stay as they were
                add_to_bias(scorer, outputs.log_priors, outputs.unit_names)
            if not (self._earlier and self._earlier.aligns_with_first_priors):
                self._sources.outputs = outputs
        model = replace(model, outputs=outputs)
        if vectors := self._options.init_output:
            self.record.data["init-output"] = checksum_text(checksum(start_from_vectors(model, vectors)))
        return model.with_scorer(placed(scorer, self._gpu))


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
