"""What the user asked for, by flags and in the TOML file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from msgspec.structs import fields

from seqtrain.criteria.registry import Options, build_terms
from seqtrain.criteria.term import Term
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.sources import Sources
from seqtrain.training.config import Config
from seqtrain.training.settings_file import read_settings, without_auto
from seqtrain.util.settings import Table, convert, merged

_TABLE_OF = {key: table.name for table in fields(Config) for key in getattr(table.type, "__struct_fields__", ())}
_RENAMED = {"scorer": ("scorer", "name"), "bmuf": ("bmuf", "windows")}
_CRITERION_IMPLIED_BY = {
    "den_graph": "lfmmi",
    "num_graphs": "lfmmi",
    "lattices": "mmi",
    "alignments": "ce",
    "transition_model": "ce",
    "graph": "mmi",
    "labels": "ctc",
    "units": "ctc",
    "lexicon": "ctc",
    "num_pieces": "ctc",
    "bpe_model": "ctc",
}


def criterion_defaults(outputs: Outputs | None) -> Options:
    """Give the options in which `train` and `evaluate` differ from `derivs`, which has no model."""
    return {"output_l2": 5e-5, **({"acoustic_scale": outputs.acoustic_scale} if outputs else {})}


@dataclass(frozen=True)
class Request:
    """`from_file` and `flags` are shaped like the TOML file; `criterion_flags` go to the criteria."""

    flags: Table = field(default_factory=dict)
    criterion_flags: Options = field(default_factory=dict)
    file: Path | None = None
    from_file: Table = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path | None, flags: Table, criterion_flags: Options | None = None) -> "Request":
        """Read the file, which happens only here, since it may be a pipe."""
        return cls(flags, criterion_flags or {}, file, read_settings(file, flags) if file else {})

    @classmethod
    def of_flags(cls, file: Path | None, flags: Table) -> "Request":
        """A flag overrides the TOML key of its name. One that has none is an option of the criteria."""
        tables: dict[str, dict[str, object]] = {}
        for name, value in merged(flags).items():
            table, key = _RENAMED.get(name) or (_TABLE_OF.get(name, "criteria"), name)
            tables.setdefault(table, {})[key] = str(value) if isinstance(value, StrEnum) else value
        criterion_flags = tables.pop("criteria", {})
        return cls.read(file, tables, criterion_flags)

    @property
    def given(self) -> Table:
        return without_auto(merged(self.from_file, self.flags))

    def gives(self, section: str, key: str) -> bool:
        return key in self.given.get(section, {})

    def config(self) -> Config:
        """Fill in the plain defaults, for a command that trains nothing."""
        return convert(self.given, Config)

    def with_implied_criterion(self, otherwise: str | None = None, of_labels: str = "ctc") -> "Request":
        """With no --criterion, take the plainest that reads the files given. It is for commands that train nothing."""
        settings = self.config().supervision
        implied = (
            of_labels if name == "ctc" else name
            for option, name in _CRITERION_IMPLIED_BY.items()
            if getattr(settings, option)
        )
        criterion = settings.criterion or next(implied, otherwise)
        return replace(self, flags=merged(self.flags, {"supervision": {"criterion": criterion}}))

    def open(
        self,
        config: Config,
        outputs: Outputs | None,
        data: Iterable[DataDir] = (),
        defaults: Options | None = None,
        recorded: Table | None = None,
    ) -> tuple[Sources, list[Term]]:
        """Open the supervision, and build the criteria on it."""
        sources = Sources(config.supervision, outputs, data)
        return sources, build_terms(sources, config.criteria, self.criterion_flags, defaults or {}, recorded)
