"""The search that `seqtrain tune` has chosen for a model."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import asdict, replace

from seqtrain.util.settings import Settings

FILES = "graph", "lm", "old_lm", "words", "transition_model"
WEIGHTS = "acoustic_scale", "insertion_penalty", "blank_penalty"


class Tuning(Settings, frozen=True, omit_defaults=True):
    """Options of a search. In a model file, what lies in the model's folder is named from there, and moves with it."""

    graph: str | None = None
    lm: str | None = None
    old_lm: str | None = None
    words: str | None = None
    transition_model: str | None = None
    acoustic_scale: float | None = None
    insertion_penalty: float | None = None
    blank_penalty: float | None = None
    beam_size: int | None = None
    beam: float | None = None
    max_active: int | None = None
    lattice_beam: float | None = None
    blank_margin: float | None = None

    def options(self) -> dict[str, object]:
        """Files are paths, so that no name is taken for a command."""
        chosen = {name: value for name, value in asdict(self).items() if value is not None}
        return {name: Path(value) if name in FILES else value for name, value in chosen.items()}

    def stored_in(self, folder: Path) -> "Tuning":
        return self._renamed(lambda path: path.relative_to(folder) if path.is_relative_to(folder) else path)

    def read_from(self, folder: Path) -> "Tuning":
        return self._renamed(folder.joinpath)

    def _renamed(self, rename: Callable[[Path], Path]) -> "Tuning":
        return replace(self, **{name: str(rename(Path(file))) for name in FILES if (file := getattr(self, name))})
