"""What a model's name stands for: a file, an experiment folder, a folder of transformers, or a model of the hub."""

import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from seqtrain.model.model import Model
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.util.errors import InputError, located
from seqtrain.util.extras import from_extra

FINAL_MODEL = "final.model"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_LANGUAGE = re.compile(r"(.+):([\w-]+)")
# No owner on the hub is meant by these, so a recipe that is run from the wrong folder asks nobody for its models.
_USUAL_FOLDERS = frozenset({"data", "exp", "model", "models", "out", "output", "runs", "tmp", "work"})


def model_path(path: Path) -> Path:
    """Find the model's file. An experiment folder stands for its final model."""
    return path / FINAL_MODEL if path.is_dir() else path


def is_of_transformers(path: Path) -> bool:
    """A name is the hub's only if it has that form, and nothing here could be meant: not even its first folder."""
    name, _ = _without_language(str(path))
    folder = Path(name)
    if folder.is_dir():
        return (folder / "config.json").is_file() and not (folder / FINAL_MODEL).exists()
    is_local = folder.parent.exists() or str(folder.parent) in _USUAL_FOLDERS or folder.suffix == ".model"
    return bool(_HUB_NAME.fullmatch(name)) and not is_local


def from_transformers(given: str) -> Model[StoredModule]:
    """Import a folder or a model of the hub. One with several languages is named as in `facebook/mms-1b-all:fra`."""
    name, language = _without_language(given)
    with located(given):
        if not (Path(name).is_dir() or find_spec("transformers")):
            raise InputError('no such model. One of the Hugging Face hub needs: pip install ".[hf]"')
        from_extra("hf", "torch")
        from seqtrain.model.hugging_face import imported_model
        from seqtrain.scorers.pretrained.library import Repository

        model = imported_model(Repository(name, language))
    return replace(model, outputs=replace(model.outputs, origin=f"the model {given}"))


def _without_language(given: str) -> tuple[str, str | None]:
    match = None if Path(given).exists() else _LANGUAGE.fullmatch(given)
    return (match[1], match[2]) if match else (given, None)
