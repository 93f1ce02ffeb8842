"""The stages of a build with no --init: a small network, a lexicon, a language model and a graph."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.lang import DENOMINATOR_GRAPH, load_lang
from seqtrain.graphs.pronunciations import LETTERS
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import FST, from_graph, read_graph
from seqtrain.kaldi.writing import write_object
from seqtrain.lm.pruning import Limits
from seqtrain.lm.stored import load_ngrams
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.build.first_model import NGRAMS_IN_A_GRAPH, PHONE_LM_ORDER, make_training_lang, train_first_model
from seqtrain.tasks.build.plan import Plan, Stage
from seqtrain.tasks.build.selection import Judge
from seqtrain.tasks.build.stages import Places, Stages, as_command, as_flags, make_way_for
from seqtrain.tasks.build.verdict import Verdict
from seqtrain.tasks.decode import decode
from seqtrain.tasks.features import FeatureOptions, compute_features
from seqtrain.tasks.graph import make_graphs
from seqtrain.tasks.lang import make_lang
from seqtrain.tasks.lm import LmOptions, make_lm
from seqtrain.tasks.tune import tune
from seqtrain.training.rehearsal import Rehearsal, rehearsing
from seqtrain.util.files import write_text

log = logging.getLogger(__name__)

_JUDGES_BEAM = 11.0
_BEAM = 13.0
_LATTICE_BEAM = 6.0


class FromScratch(Plan):
    def run(self, stages: Stages, starts_afresh: bool) -> None:
        given = self._inputs.settings.given
        has_convolutions = "wav.scp" in self._inputs.lists.keyed
        rehearsal = Rehearsal(has_convolutions, given.get("training", {}).get("precision"), is_of_a_build=True)
        with rehearsing(rehearsal, self._options.threads):
            super().run(stages, starts_afresh)

    def before_selecting(self) -> tuple[Stage, ...]:
        return self.features, self.first_model

    def judge(self) -> Judge:
        first = Places(self._places.first)
        return Judge(self._to_run(first.folder), SearchOptions(str(first.graph), beam=_JUDGES_BEAM))

    def stages(self) -> tuple[Stage, ...]:
        return (
            self.more_features,
            self.split,
            self.text,
            self.lang,
            self.training,
            self.language_model,
            self.graph,
            self.tuning,
        )

    def of_the_data(self) -> tuple[Stage, ...]:
        return self.features, self.more_features, self.split

    def of_the_search(self) -> tuple[Stage, ...]:
        return self.text, self.language_model, self.graph, self.tuning

    def verdict(self) -> Verdict:
        vocabulary = load_lang(self._places.graph).lexicon
        return Verdict.of(self._places, self._options, vocabulary)

    def _say_what_to_expect(self) -> None:
        options = self._options
        sizes = self._sizes
        epochs = self._inputs.given_epochs or sizes.epochs(options.quick)
        self._say_time(sizes.minutes(epochs, bool(options.lm or options.lm_text), options.threads))
        if self._inputs.language == LETTERS and not options.lexicon:
            log.warning("with no --language, letters stand for sounds. In English that makes half as many errors again")

    def features(self) -> None:
        self._compute_features(self._places.all_data)

    def first_model(self) -> None:
        portions = self._selection.portions
        if not self._options.teacher and (portions.needs_cutting or portions.is_worth_checking):
            log.info(
                "a rough first model is trained, to %s the transcripts", "align" if portions.needs_cutting else "check"
            )
            train_first_model(self._inputs, self._places.all_data, portions, Places(self._places.first), self._watch)

    def more_features(self) -> None:
        for folder in filter(Path.exists, (self._places.cut, self._places.labelled)):
            self._compute_features(folder)

    def _compute_features(self, folder: Path) -> None:
        if rate := self._sizes.sample_rate:
            options = FeatureOptions(
                {"kind": "fbank", "sample_rate": rate}, threads=self._options.threads, mixes_channels=True
            )
            with as_command("features", folder, "--sample-rate", rate, "--mix-channels"):
                compute_features(folder, options, self._watch)

    def lang(self) -> None:
        transcripts = DataDir(self._places.usable).text.values()
        make_training_lang(self._inputs, self._places, sorted({word for words in transcripts for word in words}))

    def training(self) -> None:
        chosen = {"epochs": self._sizes.epochs(is_quick=True)} if self._options.quick else {}
        self._train({"criterion": "lfmmi", "graph": str(self._places.lang)}, {"training": chosen})

    def language_model(self) -> None:
        """The graph gets a small model, and the whole one then chooses among the graph's best paths."""
        places = self._places
        self._make_large_lm()
        if self._is_lm_large:
            with as_command("lm", places.large_lm, places.small_lm, "--max-ngrams", NGRAMS_IN_A_GRAPH):
                make_lm(places.large_lm, places.small_lm, LmOptions(limits=Limits(max_ngrams=NGRAMS_IN_A_GRAPH)))

    @cached_property
    def _is_lm_large(self) -> bool:
        return sum(load_ngrams(self._places.large_lm).sizes) > NGRAMS_IN_A_GRAPH

    def graph(self) -> None:
        places = self._places
        language = self._inputs.language
        lm = places.small_lm if self._is_lm_large else places.large_lm
        write_text(places.lm_words, self._inputs.lexicon_text(load_ngrams(lm).words))
        make_way_for(places.graph)
        with as_command("lang", places.lm_words, places.graph, "--model", places.folder, "--language", language):
            make_lang(places.lm_words, places.graph, model_path=places.folder, language=language)
        with as_command("graph", places.graph, places.graph, "--lm", lm):
            make_graphs(places.graph, places.graph, str(lm), [], PHONE_LM_ORDER)
        denominator = places.lang / DENOMINATOR_GRAPH  # for --adapt
        with as_command("copy", "fst", denominator, places.graph / DENOMINATOR_GRAPH):
            write_object(places.graph / DENOMINATOR_GRAPH, FST, from_graph(read_graph(denominator)))

    def tuning(self) -> None:
        places = self._places
        model = ModelToRun(places.folder, threads=self._options.threads, precision="auto")
        search = SearchOptions(str(places.graph))
        if self._is_lm_large:
            search = replace(search, lm=str(places.large_lm), beam=_BEAM, lattice_beam=_LATTICE_BEAM)
        with as_command("tune", places.folder, places.held_out, *as_flags(search.given())):
            tune(model, places.held_out, search)
        with as_command("decode", places.folder, places.held_out, places.decoded):
            decode(model, places.held_out, places.decoded, SearchOptions())
