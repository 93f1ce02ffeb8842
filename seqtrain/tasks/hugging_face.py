"""`seqtrain import-hf` and `seqtrain export-hf`."""

import logging
import shutil
import tempfile
from pathlib import Path

from seqtrain.model.model_file import MODEL, load_model, save_model
from seqtrain.model.names import from_transformers
from seqtrain.scorers.protocol import count_parameters
from seqtrain.scorers.settings import IMPORTED
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.util.errors import InputError, located
from seqtrain.util.extras import from_extra
from seqtrain.util.outputs import hold, reserve, retire, together, whole_file

log = logging.getLogger(__name__)


@together()
def import_hf(name: str, path: Path) -> None:
    reserve(path, MODEL)
    model = from_transformers(name)
    save_model(model, path)
    count = model.outputs.count
    outputs = "no output layer, which `train --init` adds" if model.lacks_output_layer else f"{count} outputs"
    log.info("wrote %s, with %s parameters and %s", path, f"{count_parameters(model.scorer):,}", outputs)


@together()
def export_hf(path: Path, folder: Path) -> None:
    model = load_model(path)
    scorer = model.scorer
    if not isinstance(scorer, StoredModule) or scorer.settings.name != IMPORTED:
        raise InputError(
            f"{path}: only a model that came from `import-hf` can go back; this is a {scorer.settings.name}"
        )
    if not model.outputs.spells_labels:
        raise InputError(
            f"{path}: transformers decodes only CTC and transducers; train it with --new-output --criterion ctc"
        )
    from_extra("hf", "torch")
    from seqtrain.model.hugging_face import export_model

    hold(folder)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as draft:
        with located(path):
            export_model(model.with_scorer(scorer), Path(draft))
        written = sorted(Path(draft).iterdir())
        retire(folder / each.name for each in written)
        for each in written:
            with each.open("rb") as source, whole_file(folder / each.name) as target:
                shutil.copyfileobj(source, target)
    log.info("wrote %s", folder)
