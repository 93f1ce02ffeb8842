"""What every build does. Each stage is one or two commands, which it logs."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from seqtrain.corpora.lists import Lists
from seqtrain.engines.loading import ModelToRun
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.runtime.allocator import give_memory_back
from seqtrain.runtime.ranks import Ranks
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.build.inputs import FEWEST_UTTERANCES, BuildInputs
from seqtrain.tasks.build.lm_text import write_lm_text
from seqtrain.tasks.build.selection import Judge, Selection
from seqtrain.tasks.build.sizes import Sizes, spoken_length
from seqtrain.tasks.build.stages import Places, Stages, as_command, as_flags, device_flags, make_way_for
from seqtrain.tasks.build.verdict import Verdict
from seqtrain.tasks.data import split_data
from seqtrain.tasks.lm import LmOptions, make_lm
from seqtrain.tasks.train import train
from seqtrain.training.preparation import RunOptions
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Table
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

Stage = Callable[[], None]

_LM_ORDER = 4
_MOST_WORDS = 200_000


class Plan(ABC):
    def __init__(self, inputs: BuildInputs, places: Places, watch: Watcher) -> None:
        self._inputs = inputs
        self._options = inputs.options
        self._places = places
        self._watch = watch
        self._selection = Selection(inputs, places, watch)
        self._sizes_of = cache(lambda folder: Sizes.of(DataDir(folder), Lists.read(folder).speakers))

    @abstractmethod
    def stages(self) -> tuple[Stage, ...]:
        """List all that follow the selection of the data."""

    @abstractmethod
    def judge(self) -> Judge | None:
        """Give the model that aligns and checks the transcripts, where there is no teacher."""

    def checker(self) -> Judge | None:
        """Give the judge, for the short utterances that will be trained on as they are."""
        return self.judge()

    def before_selecting(self) -> tuple[Stage, ...]:
        return ()

    @abstractmethod
    def of_the_data(self) -> tuple[Stage, ...]:
        """List those whose files name the build's folder."""

    @abstractmethod
    def of_the_search(self) -> tuple[Stage, ...]:
        """List those that another language model outdates."""

    @abstractmethod
    def verdict(self) -> Verdict: ...

    @abstractmethod
    def _say_what_to_expect(self) -> None: ...

    def run(self, stages: Stages, starts_afresh: bool) -> None:
        record = stages.record
        folder = str(self._places.folder.resolve())
        if starts_afresh:
            record.finished = []
        if record.folder != folder:
            stages.forget([stage.__name__ for stage in self.of_the_data()])
        if record.graph != self._inputs.of_the_graph:
            stages.forget([stage.__name__ for stage in self.of_the_search()])
        record.folder = folder
        record.network = self._inputs.of_the_network
        record.graph = self._inputs.of_the_graph
        stages.save()

        stages.run(self.corpus)
        if "training" not in record.finished:
            self._say_what_to_expect()
        for stage in *self.before_selecting(), self.cutting, self.labelling, self.checking, *self.stages():
            if self._options.init or self._options.teacher:
                give_memory_back()  # the large model of one stage must go before the next loads its own
            stages.run(stage)

    def corpus(self) -> None:
        target = self._places.all_data
        cleaning = () if self._options.init else ("--case", "usual", "--strip-punctuation")
        language = as_flags({"language": self._inputs.form.language})
        make_way_for(*self._places.of_the_selection)
        with as_command("data import", *self._inputs.sources, target, *cleaning, *language):
            self._inputs.lists.write(target)

    def cutting(self) -> None:
        if self._selection.portions.needs_cutting and (judge := self._teacher or self.judge()):
            self._selection.cut(judge)

    def labelling(self) -> None:
        if self._teacher and self._selection.portions.untranscribed:
            self._selection.label(self._teacher)

    def checking(self) -> None:
        if self._selection.portions.is_worth_checking and (judge := self._teacher or self.checker()):
            self._selection.check(judge)

    @property
    def _teacher(self) -> Judge | None:
        return Judge(self._to_run(self._options.teacher), SearchOptions()) if self._options.teacher else None

    def _to_run(self, model: Path) -> ModelToRun:
        return ModelToRun(model, cuda=self._options.cuda, threads=self._options.threads, precision="auto")

    def split(self) -> None:
        places = self._places
        self._selection.join()
        if (count := len(Lists.read(places.usable).keys)) < FEWEST_UTTERANCES:
            raise InputError(f"{places.usable}: {count} utterances are usable, and a build needs {FEWEST_UTTERANCES}")
        share = self._sizes.held_out_share
        by_utterance = not self._sizes.can_hold_speakers_out
        flags = "--share", share, *["--by-utterance"] * by_utterance
        with as_command("data split", places.usable, places.train, places.held_out, *flags):
            split_data(places.usable, places.train, places.held_out, share, 0, by_utterance)

    def text(self) -> None:
        """It comes before training, so that a fault in the user's text shows early."""
        if not self._options.lm:
            write_lm_text(self._inputs, self._places)

    def _make_large_lm(self) -> None:
        places = self._places
        if given := self._options.lm:
            with as_command("lm", given, places.large_lm):
                make_lm(given, places.large_lm, LmOptions())
        else:
            flags = "--order", _LM_ORDER, "--no-keys", "--max-words", _MOST_WORDS
            with as_command("lm", places.lm_text, places.large_lm, *flags):
                make_lm(places.lm_text, places.large_lm, LmOptions(_LM_ORDER, has_keys=False, max_words=_MOST_WORDS))

    @property
    def _sizes(self) -> Sizes:
        """Of all that is given, until the usable part is known."""
        return self._sizes_of(self._places.usable)

    def _say_time(self, minutes: int) -> None:
        found = f"with {spoken_length(self._sizes.hours)} of speech, the build takes about {minutes} min"
        if self._options.teacher:
            found += ", besides the time that the teacher takes to hear it"
        log.info("%s. If it is stopped, the same command goes on", found)

    def _train(self, supervision: Table, chosen: Mapping[str, Table]) -> None:
        """The user's settings come before those that are `chosen`."""
        places = self._places
        options = self._options
        settings = self._inputs.settings
        # A stopped run has these in its record, and may now be on another CPU.
        is_new = options.restart or not places.has_been_trained
        tables = {
            table: {name: value for name, value in values.items() if is_new and not settings.gives(table, name)}
            for table, values in chosen.items()
        }
        given = {**supervision, "init": options.init}
        given |= {name: value for values in tables.values() for name, value in values.items()}
        given |= {"valid": places.held_out, "threads": options.threads, "config": options.config}
        given |= {"restart": options.restart}
        request = replace(settings, flags={"supervision": supervision, **tables})
        run = RunOptions(options.init, None, places.held_out, options.threads, options.cuda, options.restart)
        with as_command("train", places.train, places.folder, *as_flags(given), *device_flags(options.cuda)):
            train(places.train, places.folder, request, run, Ranks(), self._watch)
