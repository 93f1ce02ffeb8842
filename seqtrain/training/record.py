"""`run.json`: what a run was started with, and how another start differs from it."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from seqtrain import migrations
from seqtrain.criteria.term import Term
from seqtrain.scorers.settings import BUILT_IN
from seqtrain.supervision.options import PATH_OPTIONS
from seqtrain.training.config import Config
from seqtrain.util.array_file import check_version, migrated
from seqtrain.util.errors import located
from seqtrain.util.files import read_text, write_text
from seqtrain.util.guard import WORKING
from seqtrain.util.settings import Table, as_recorded, convert, from_json, merged

FORMAT_VERSION = 3
RECORD = "run.json"

# Files are compared by what they hold, and the next three cannot change the weights.
_FREE = {f"supervision.{option}" for option in PATH_OPTIONS}
_FREE |= {"training.activation_megabytes", "training.checkpoint_minutes", "training.keep_models"}
_LAYOUT = "training.streams", "training.chunk_frames"
_OF_BUILT_GRAPHS = "graph", "transcripts", "validation transcripts"


class Record(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    config: dict[str, dict[str, Any]]  # every setting, defaults and the seed included
    criterion_defaults: dict[str, object] = {}  # by criterion, for the options that an older run does not have
    unrecorded: list[str] = []  # settings whose values the run's release did not write down
    aligns_with_first_priors: bool = False  # those of --init, where `ce` on the fly now counts new ones
    has_free_separators: bool = False  # in graphs of characters, which are built for each run
    paths: dict[str, str]
    data: dict[str, str] = {}  # a size or a checksum of each part, as training sees it
    versions: dict[str, str]

    @classmethod
    def of(cls, config: Config, paths: Mapping[str, object]) -> "Record":
        libraries = {name: version(name) for name in ("seqtrain", "numpy", "numba")}
        return cls(
            config=as_recorded(msgspec.structs.asdict(config)) | {"criteria": {}},
            paths={name: str(path) for name, path in paths.items() if path},
            versions=libraries | {"python": platform.python_version()},
        )

    def note_criteria(self, terms: Sequence[Term]) -> None:
        self.config["criteria"] = {term.name: as_recorded(term.options) for term in terms}
        self.criterion_defaults = {term.name: as_recorded(term.defaults) for term in terms}

    @classmethod
    def read(cls, folder: Path) -> "Record":
        text = read_text(folder / RECORD)
        with located(folder / RECORD):
            fields = from_json(text, dict)
            check_version(fields, FORMAT_VERSION)
            record = convert(migrated(fields, migrations.run_record), cls)
            convert(record.config, Config)
        return record

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, msgspec.json.format(msgspec.json.encode(self)).decode() + "\n", WORKING)

    def settings(self, criterion_defaults: Table | None = None) -> dict[str, object]:
        """List the settings by dotted name. A criterion's option that is newer than this run has its default."""
        return dict(_flattened(merged({"criteria": criterion_defaults or {}}, self.config)))

    def differences(self, now: "Record") -> list[str]:
        """Say in what way `now` is another run. The criteria and the data are compared once it has opened them."""
        changes = self._changes(now)
        return [change for name, change in changes.items() if name not in _FREE and name not in _LAYOUT]

    def changes_of_layout(self, now: "Record") -> list[str]:
        """Say how streams and chunks have changed, if that changes the gradient by more than rounding."""
        settings = self.settings()
        is_module = settings["scorer.name"] not in BUILT_IN
        if not is_module and settings["training.update"] == "window":
            return []
        return [change for name, change in self._changes(now).items() if name in _LAYOUT]

    def _changes(self, now: "Record") -> dict[str, str]:
        before = self.settings(now.criterion_defaults)
        after = now.settings(now.criterion_defaults)
        if not now.config["criteria"]:
            before = {name: value for name, value in before.items() if not name.startswith("criteria.")}
        if now.data:
            before |= self.data
            after |= now.data
        has_other_graphs = now.has_free_separators and not self.has_free_separators
        before |= {
            name: after.get(name) for name in (*self.unrecorded, *(_OF_BUILT_GRAPHS if has_other_graphs else ()))
        }
        return {
            name: f"{name} was {before.get(name, 'not given')}, and is now {after.get(name, 'not given')}"
            for name in before | after
            if before.get(name) != after.get(name)
        }


def _flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
