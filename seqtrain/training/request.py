"""What the user asked for. Flags override the TOML file, that the initial model, and that the preset."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqtrain.criteria.registry import Options, build_terms
from seqtrain.criteria.term import Term
from seqtrain.data.sources import Sources
from seqtrain.data.supervision import Outputs, SupervisionSettings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.training.config import Config
from seqtrain.training.settings_file import read_settings, unnamed_in_flags
from seqtrain.training.training_config import training_config
from seqtrain.util.errors import located
from seqtrain.util.settings import Table, convert, merged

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


def criterion_defaults(model: Model[ScorerWeights] | None, settings: SupervisionSettings) -> Options:
    """Give the options in which `train` and `evaluate` differ from `derivs`, which has no model."""
    defaults = {"output_l2": 5e-5}
    if model:
        defaults["acoustic_scale"] = model.search_scale if settings.graph else model.acoustic_scale
    return defaults


@dataclass(frozen=True)
class Request:
    """`from_file` and `flags` are shaped like the TOML file; `criterion_flags` go to the criteria."""

    flags: Table = field(default_factory=dict)
    criterion_flags: Options = field(default_factory=dict)
    file: Path | None = None
    from_file: Table = field(default_factory=dict)
    verbatim_text: bool = False  # for resuming a run that did not normalise its text
    preset: str | None = None

    @classmethod
    def read(cls, file: Path | None, flags: Table, criterion_flags: Options | None = None) -> "Request":
        """Read the file, which happens only here, since it may be a pipe."""
        return cls(flags, criterion_flags or {}, file, read_settings(file, flags) if file else {})

    def check_scorer_named(self) -> None:
        """Refuse a scorer's code that only the file names. It is for a command that would import that code."""
        scorer = self.config().scorer
        if scorer.is_users_code and "name" not in merged(self.flags).get("scorer", {}):
            with located(self.file):
                raise unnamed_in_flags("scorer.name", "--scorer", scorer.name)

    def config(self) -> Config:
        """Fill in the plain defaults."""
        return convert(self._given(), Config)

    def training_config(self, initial: Model[ScorerWeights] | None) -> Config:
        """Fill in the defaults that suit the criterion, the preset, and the scorer or else the initial model."""
        return training_config(self._given(), self.preset, initial)

    def gives(self, section: str, key: str) -> bool:
        """Say whether the user has set this, in the file or by a flag."""
        return key in self._given().get(section, {})

    def with_implied_criterion(self, otherwise: str | None = None) -> "Request":
        """With no --criterion, take the plainest that reads the files given. It is for commands that train nothing."""
        settings = self.config().supervision
        implied = (name for option, name in _CRITERION_IMPLIED_BY.items() if getattr(settings, option))
        criterion = settings.criterion or next(implied, otherwise)
        return replace(self, flags=merged(self.flags, {"supervision": {"criterion": criterion}}))

    def open(
        self, outputs: Outputs | None, data: Iterable[DataDir] = (), defaults: Options | None = None
    ) -> tuple[Sources, list[Term]]:
        """Open the supervision, and build the criteria on it."""
        config = self.config()
        sources = Sources(config.supervision, outputs, data, verbatim_text=self.verbatim_text)
        return sources, build_terms(sources, config.criteria, self.criterion_flags, defaults or {})

    def _given(self) -> Table:
        return merged(self.from_file, self.flags)
