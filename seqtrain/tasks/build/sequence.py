"""The stages of a build. Each is one or two commands, which it logs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.lang import DENOMINATOR_GRAPH
from seqtrain.graphs.pronunciations import LETTERS
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import FST, from_graph, read_graph
from seqtrain.kaldi.writing import write_object
from seqtrain.lm.pruning import Limits
from seqtrain.lm.stored import load_ngrams
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.precision import fastest_for_training
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.build.inputs import BuildInputs, BuildOptions
from seqtrain.tasks.build.lm_text import write_lm_text
from seqtrain.tasks.build.sizes import Sizes, spoken_length
from seqtrain.tasks.build.stages import Places, Stages, as_command
from seqtrain.tasks.build.verdict import Verdict
from seqtrain.tasks.data import split_data
from seqtrain.tasks.decode import decode
from seqtrain.tasks.features import FeatureOptions, compute_features
from seqtrain.tasks.graph import make_graphs
from seqtrain.tasks.lang import make_lang
from seqtrain.tasks.lm import LmOptions, make_lm
from seqtrain.tasks.train import train
from seqtrain.tasks.tune import tune
from seqtrain.training.preparation import RunOptions
from seqtrain.util.errors import InputError, flag
from seqtrain.util.files import write_text
from seqtrain.util.folders import held
from seqtrain.util.guard import current_guard
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_LM_ORDER = 4
_MOST_WORDS = 200_000
_NGRAMS_IN_A_GRAPH = 500_000
_PHONE_LM_ORDER = 2
_BEAM = 13.0
_LATTICE_BEAM = 6.0


def build(sources: Sequence[Path], folder: Path, options: BuildOptions, watch: Watcher) -> Verdict:
    """Start a build, or go on with the one in `folder`."""
    places = Places(folder)
    places.check_free()
    inputs = BuildInputs(sources, places.all_data, options)
    stages = Stages(folder)
    changes = [name for name, value in inputs.of_the_network.items() if stages.record.network.get(name) != value]
    if changes and places.has_been_trained and not options.restart:
        advice = "Choose another folder, or give --restart to set its model aside"
        raise InputError(f"{folder} holds another build: {' and '.join(changes)} changed. {advice}")

    if not stages.record.network:
        stages.save()
    places.data.mkdir(exist_ok=True)
    with held(places.data):
        _Build(inputs, places, watch).run(stages, starts_afresh=bool(changes) or options.restart)
        verdict = Verdict.of(places, Sizes.of(DataDir(places.train), DataDir(places.train).speakers).hours, options)
        write_text(places.verdict, "".join(f"{line}\n" for line in verdict.lines()))
    return verdict


class _Build:
    def __init__(self, inputs: BuildInputs, places: Places, watch: Watcher) -> None:
        self._inputs = inputs
        self._options = inputs.options
        self._places = places
        self._watch = watch

    def run(self, stages: Stages, starts_afresh: bool) -> None:
        of_the_data = self.features, self.split
        of_the_graph = self.language_model, self.graph, self.tuning
        record = stages.record
        folder = str(self._places.folder.resolve())
        if starts_afresh:
            record.finished = []
        if record.folder != folder:
            stages.forget([stage.__name__ for stage in of_the_data])
        if record.graph != self._inputs.of_the_graph:
            stages.forget([stage.__name__ for stage in (self.text, *of_the_graph)])
        record.folder = folder
        record.network = self._inputs.of_the_network
        record.graph = self._inputs.of_the_graph
        stages.save()

        stages.run(self.corpus)
        if self.training.__name__ not in record.finished:
            self._say_what_to_expect()
        for stage in *of_the_data, self.text, self.lang, self.training, *of_the_graph:
            stages.run(stage)

    @cached_property
    def _sizes(self) -> Sizes:
        data = DataDir(self._places.all_data)
        return Sizes.of(data, self._inputs.lists.speakers)

    def _say_what_to_expect(self) -> None:
        options = self._options
        sizes = self._sizes
        epochs = self._inputs.settings.given.get("training", {}).get("epochs") or sizes.epochs(options.quick)
        minutes = sizes.minutes(epochs, bool(options.lm or options.lm_text), options.threads)
        log.info(
            "with %s of speech, the build takes about %d min. If it is stopped, the same command goes on",
            spoken_length(sizes.hours),
            minutes,
        )
        if self._inputs.language == LETTERS and not options.lexicon:
            log.warning("with no --language, letters stand for sounds. In English that makes half as many errors again")

    def corpus(self) -> None:
        target = self._places.all_data
        with as_command("data import", *self._inputs.sources, target, "--case", "usual", "--strip-punctuation"):
            self._inputs.lists.write(target)

    def features(self) -> None:
        if rate := self._sizes.sample_rate:
            options = FeatureOptions(
                {"kind": "fbank", "sample_rate": rate}, threads=self._options.threads, mixes_channels=True
            )
            with as_command("features", self._places.all_data, "--sample-rate", rate, "--mix-channels"):
                compute_features(self._places.all_data, options, self._watch)

    def split(self) -> None:
        places = self._places
        share = self._sizes.held_out_share
        by_utterance = not self._sizes.can_hold_speakers_out
        flags = "--share", share, *["--by-utterance"] * by_utterance
        with as_command("data split", places.all_data, places.train, places.held_out, *flags):
            split_data(places.all_data, places.train, places.held_out, share, 0, by_utterance)

    def text(self) -> None:
        """It comes before training, so that a fault in the user's text shows early."""
        if not self._options.lm:
            write_lm_text(self._inputs, self._places)

    def lang(self) -> None:
        places = self._places
        language = self._inputs.language
        write_text(places.training_words, self._inputs.lexicon_text(self._inputs.words))
        _make_way_for(places.lang)
        with as_command("lang", places.training_words, places.lang, "--language", language, "--word-positions"):
            make_lang(places.training_words, places.lang, language=language, word_positions=True)
        with as_command("graph", places.lang, places.lang, "--data", places.train):
            make_graphs(places.lang, places.lang, None, [places.train], _PHONE_LM_ORDER)

    def training(self) -> None:
        places = self._places
        options = self._options
        settings = self._inputs.settings
        chosen: dict[str, object] = {}
        # A stopped run has these in its record, and may now be on another CPU.
        if options.restart or not places.has_been_trained:
            if options.quick:
                chosen["epochs"] = self._sizes.epochs(is_quick=True)
            if not settings.config().scorer.is_module:
                chosen["precision"] = fastest_for_training()
        chosen = {name: value for name, value in chosen.items() if not settings.gives("training", name)}
        supervision = {"criterion": "lfmmi", "graph": str(places.lang)}
        given = supervision | chosen | {"valid": places.held_out, "threads": options.threads, "config": options.config}
        flags = [part for name, value in given.items() if value for part in (flag(name), value)]
        request = replace(settings, flags={"supervision": supervision, "training": chosen})
        run = RunOptions(valid_dir=places.held_out, threads=options.threads, restart=options.restart)
        with as_command("train", places.train, places.folder, *flags, *["--restart"] * options.restart):
            train(places.train, places.folder, request, run, Ranks(), self._watch)

    def language_model(self) -> None:
        """The graph gets a small model, and the whole one then chooses among the graph's best paths."""
        places = self._places
        if given := self._options.lm:
            with as_command("lm", given, places.large_lm):
                make_lm(given, places.large_lm, LmOptions())
        else:
            flags = "--order", _LM_ORDER, "--no-keys", "--max-words", _MOST_WORDS
            with as_command("lm", places.lm_text, places.large_lm, *flags):
                make_lm(places.lm_text, places.large_lm, LmOptions(_LM_ORDER, has_keys=False, max_words=_MOST_WORDS))
        if self._is_lm_large:
            with as_command("lm", places.large_lm, places.small_lm, "--max-ngrams", _NGRAMS_IN_A_GRAPH):
                make_lm(places.large_lm, places.small_lm, LmOptions(limits=Limits(max_ngrams=_NGRAMS_IN_A_GRAPH)))

    @cached_property
    def _is_lm_large(self) -> bool:
        return sum(load_ngrams(self._places.large_lm).sizes) > _NGRAMS_IN_A_GRAPH

    def graph(self) -> None:
        places = self._places
        language = self._inputs.language
        lm = places.small_lm if self._is_lm_large else places.large_lm
        write_text(places.lm_words, self._inputs.lexicon_text(load_ngrams(lm).words))
        _make_way_for(places.graph)
        with as_command("lang", places.lm_words, places.graph, "--model", places.folder, "--language", language):
            make_lang(places.lm_words, places.graph, model_path=places.folder, language=language)
        with as_command("graph", places.graph, places.graph, "--lm", lm):
            make_graphs(places.graph, places.graph, str(lm), [], _PHONE_LM_ORDER)
        denominator = places.lang / DENOMINATOR_GRAPH  # for --adapt
        with as_command("copy", "fst", denominator, places.graph / DENOMINATOR_GRAPH):
            write_object(places.graph / DENOMINATOR_GRAPH, FST, from_graph(read_graph(denominator)))

    def tuning(self) -> None:
        places = self._places
        model = ModelToRun(places.folder, threads=self._options.threads)
        search = SearchOptions(str(places.graph))
        if self._is_lm_large:
            search = replace(search, lm=str(places.large_lm), beam=_BEAM, lattice_beam=_LATTICE_BEAM)
        flags = [part for name, value in search.given().items() for part in (flag(name), value)]
        with as_command("tune", places.folder, places.held_out, *flags):
            tune(model, places.held_out, search)
        with as_command("decode", places.folder, places.held_out, places.decoded):
            decode(model, places.held_out, places.decoded, SearchOptions())


def _make_way_for(folder: Path) -> None:
    """An earlier one's graphs would not fit the new lexicon."""
    if folder.exists():
        current_guard().set_aside([folder])
