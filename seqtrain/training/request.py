"""What the user asked for. Flags override the TOML file, that the initial model, and that the preset."""

import tomllib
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
from seqtrain.training.training_config import training_config
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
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
    """`flags` is shaped like the TOML file; `criterion_flags` go to the criteria."""

    file: Path | None = None
    flags: Table = field(default_factory=dict)
    criterion_flags: Options = field(default_factory=dict)
    verbatim_text: bool = False  # for resuming a run that did not normalise its text
    preset: str | None = None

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
        if self.file is None:
            return merged(self.flags)
        text = read_text(self.file)
        with located(self.file):
            try:
                table = tomllib.loads(text)
            except tomllib.TOMLDecodeError as error:
                raise InputError(str(error)) from None
            convert(table, Config)  # so that an error in it names the file
        return merged(table, self.flags)
