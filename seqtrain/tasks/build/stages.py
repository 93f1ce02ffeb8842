"""A build's folder, and `build.json`, by which a stopped build goes on."""

import logging
import shlex
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from seqtrain.model.names import FINAL_MODEL
from seqtrain.training.experiment import CHECKPOINTS, Experiment
from seqtrain.util.array_file import check_version
from seqtrain.util.errors import InputError, flag, located
from seqtrain.util.files import read_text, write_text
from seqtrain.util.guard import WORKING, current_guard, guarding
from seqtrain.util.settings import convert, from_json

log = logging.getLogger(__name__)

RECORD = "build.json"
FORMAT_VERSION = 1


class Places:
    """A recogniser needs only the final model, `graph` and `large_lm`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.all_data = self.data / "all"
        self.short = self.data / "short"
        self.cut = self.data / "cut"
        self.labelled = self.data / "labelled"
        self.selected = self.data / "usable"
        self.first = folder / "first"
        self.decoded_short = folder / "decode_short"
        self.faulty = folder / "faulty.tsv"
        self.train = self.data / "train"
        self.held_out = self.data / "held-out"
        self.training_words = self.data / "words.txt"
        self.lang = folder / "lang"
        self.lm = folder / "lm"
        self.lm_text = self.lm / "text.txt"
        self.lm_words = self.lm / "words.txt"
        self.large_lm = self.lm / "large.ngrams"
        self.small_lm = self.lm / "small.ngrams"
        self.graph = folder / "graph"
        self.decoded = folder / "decode_held_out"
        self.decoded_before = folder / "decode_original"
        self.decoded_after = folder / "decode_fine_tuned"
        self.fine_tuned = folder / "fine-tuned.model"  # only where the original was better
        self.verdict = folder / "verdict.txt"

    @property
    def usable(self) -> Path:
        """The data directory that is split."""
        return self.selected if self.selected.exists() else self.all_data

    @property
    def of_the_selection(self) -> tuple[Path, ...]:
        return self.first, self.short, self.cut, self.labelled, self.selected, self.decoded_short, self.faulty

    def check_free(self) -> None:
        """Refuse a folder in which something else has the names that a build uses."""
        if not (self.folder / RECORD).exists():
            of_training = self.folder / FINAL_MODEL, self.folder / CHECKPOINTS
            of_fine_tuning = self.decoded_before, self.decoded_after, self.fine_tuned
            names = self.data, self.lang, self.lm, self.graph, self.decoded, self.verdict, *of_training, *of_fine_tuning
            if taken := next((path for path in (*names, *self.of_the_selection) if path.exists()), None):
                raise InputError(f"{taken} exists, and is not of a build; choose another folder")

    @property
    def has_been_trained(self) -> bool:
        """Whether it holds a finished run, or one that would resume."""
        with Experiment(self.folder) as experiment:
            return experiment.is_finished or experiment.earlier_record() is not None


class BuildRecord(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int = FORMAT_VERSION
    folder: str = ""  # where it was, since feats.scp says so too
    network: dict[str, str] = {}  # a value or a checksum of each input that training depends on
    graph: dict[str, str] = {}  # and of those that only the graph depends on
    finished: list[str] = []  # stages


class Stages:
    def __init__(self, folder: Path) -> None:
        self._path = folder / RECORD
        self.record = BuildRecord()
        if self._path.exists():
            text = read_text(self._path)
            with located(self._path):
                fields = from_json(text, dict)
                check_version(fields, FORMAT_VERSION)
                self.record = convert(fields, BuildRecord)

    def forget(self, names: Collection[str]) -> None:
        self.record.finished = [name for name in self.record.finished if name not in names]

    def save(self) -> None:
        write_text(self._path, msgspec.json.format(msgspec.json.encode(self.record)).decode() + "\n", WORKING)

    def run(self, stage: Callable[[], None]) -> None:
        if stage.__name__ not in self.record.finished:
            with guarding("seqtrain build"):
                stage()
            self.record.finished.append(stage.__name__)
            self.save()


def as_command(name: str, *arguments: object) -> AbstractContextManager[None]:
    """Log the command that does the same as the block, and guard the files as that command would."""
    log.info("$ %s", shlex.join(["seqtrain", *name.split(), *map(str, arguments)]))
    return guarding(f"seqtrain {name}")


def as_flags(options: Mapping[str, object]) -> list[object]:
    flags: list[object] = []
    for name, value in options.items():
        if value is True:
            flags.append(flag(name))
        elif value is not None and value is not False:
            flags += flag(name), value
    return flags


def device_flags(cuda: bool) -> list[object]:
    return ["--device", "cuda"] if cuda else []


def make_way_for(*paths: Path) -> None:
    """Set aside what an earlier build left there, which would not fit this one."""
    for path in filter(Path.exists, paths):
        current_guard().set_aside([path])
