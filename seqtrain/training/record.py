"""`run.json`: what a run was started with, and how another start differs from it."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from seqtrain.criteria.objective import Term
from seqtrain.data.sources import PATH_OPTIONS
from seqtrain.training.config import Config
from seqtrain.util.array_file import check_version
from seqtrain.util.errors import located
from seqtrain.util.files import read_text, write_text
from seqtrain.util.settings import convert, from_json, merged

FORMAT_VERSION = 1
RECORD = "run.json"

# Files are compared by what they hold, and the others cannot change the weights.
_FREE = {f"supervision.{option}" for option in PATH_OPTIONS}
_FREE |= {"training.activation_megabytes", "training.checkpoint_minutes", "training.keep_models"}


class Record(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    config: dict[str, Any]  # every setting, defaults and the seed included
    paths: dict[str, str]
    data: dict[str, str] = {}  # a size or a checksum of each part, as training sees it
    versions: dict[str, str]

    @classmethod
    def of(cls, config: Config, terms: Sequence[Term], paths: Mapping[str, Path | None]) -> "Record":
        criteria = {term.name: {name: _as_json(value) for name, value in term.options.items()} for term in terms}
        versions = {name: version(name) for name in ("seqtrain", "numpy", "numba")}
        return cls(
            config=_as_json(config) | {"criteria": criteria},
            paths={name: str(path) for name, path in paths.items() if path},
            versions=versions | {"python": platform.python_version()},
        )

    def settings(self) -> dict[str, Any]:
        """By dotted name. One that is newer than this run has its default."""
        return dict(_flattened(merged(_as_json(Config()), self.config)))

    def differences(self, now: "Record") -> list[str]:
        """The data are compared once both have been surveyed."""
        before = self.settings()
        after = now.settings()
        if now.data:
            before = before | self.data
            after = after | now.data
        return [
            f"{name} was {before.get(name, 'not given')}, and is now {after.get(name, 'not given')}"
            for name in before | after
            if before.get(name) != after.get(name) and name not in _FREE
        ]

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, msgspec.json.format(msgspec.json.encode(self)).decode() + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Record":
        text = read_text(folder / RECORD)
        with located(folder / RECORD):
            check_version(fields := from_json(text, dict), FORMAT_VERSION)
            return convert(fields, cls)


def _as_json(value: object) -> Any:
    """As it will read back. A plug-in's default may be any object, and then only its type is recorded."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value, order="deterministic"))
    except TypeError:
        return type(value).__name__


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]
