"""What every build does. Each stage is one or two commands, which it logs."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

from seqtrain.kaldi.data_dir import DataDir
from seqtrain.runtime.ranks import Ranks
from seqtrain.tasks.build.inputs import BuildInputs
from seqtrain.tasks.build.lm_text import write_lm_text
from seqtrain.tasks.build.sizes import Sizes, spoken_length
from seqtrain.tasks.build.stages import Places, Stages, as_command
from seqtrain.tasks.build.verdict import Verdict
from seqtrain.tasks.data import split_data
from seqtrain.tasks.lm import LmOptions, make_lm
from seqtrain.tasks.train import train
from seqtrain.training.preparation import RunOptions
from seqtrain.util.errors import flag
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

    @abstractmethod
    def stages(self) -> tuple[Stage, ...]:
        """List all that follow `corpus`."""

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
        for stage in self.stages():
            stages.run(stage)

    def corpus(self) -> None:
        target = self._places.all_data
        cleaning = () if self._options.init else ("--case", "usual", "--strip-punctuation")
        with as_command("data import", *self._inputs.sources, target, *cleaning):
            self._inputs.lists.write(target)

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

    def _make_large_lm(self) -> None:
        places = self._places
        if given := self._options.lm:
            with as_command("lm", given, places.large_lm):
                make_lm(given, places.large_lm, LmOptions())
        else:
            flags = "--order", _LM_ORDER, "--no-keys", "--max-words", _MOST_WORDS
            with as_command("lm", places.lm_text, places.large_lm, *flags):
                make_lm(places.lm_text, places.large_lm, LmOptions(_LM_ORDER, has_keys=False, max_words=_MOST_WORDS))

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes.of(DataDir(self._places.all_data), self._inputs.lists.speakers)

    @property
    def _given_epochs(self) -> int | None:
        return self._inputs.settings.given.get("training", {}).get("epochs")

    def _say_time(self, minutes: int) -> None:
        found = f"with {spoken_length(self._sizes.hours)} of speech, the build takes about {minutes} min"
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
        given |= {"device": "cuda" if options.cuda else None, "restart": options.restart}
        request = replace(settings, flags={"supervision": supervision, **tables})
        run = RunOptions(options.init, None, places.held_out, options.threads, options.cuda, options.restart)
        with as_command("train", places.train, places.folder, *as_flags(given)):
            train(places.train, places.folder, request, run, Ranks(), self._watch)


def as_flags(options: Mapping[str, object]) -> list[object]:
    flags: list[object] = []
    for name, value in options.items():
        if value is True:
            flags.append(flag(name))
        elif value is not None and value is not False:
            flags += flag(name), value
    return flags
