"""The model file. docs/formats.md describes it."""

from pathlib import Path

import numpy as np

from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.front_end import FeatureSettings, FrontEnd
from seqtrain.graphs.units import Units
from seqtrain.model.model import Model
from seqtrain.model.stored_module import StoredModule
from seqtrain.scorers.network import Network, ScorerSettings
from seqtrain.util.array_file import ArrayFile, Contents
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Count, Positive, Settings

FORMAT_VERSION = 2
FINAL_MODEL = "final.model"

_FILE = ArrayFile("model", FORMAT_VERSION, hint="; Kaldi's need import-nnet1")


class _Header(Settings, frozen=True):
    format_version: int
    features: FeatureSettings
    feature_dim: Count
    scorer: ScorerSettings
    num_outputs: Count
    acoustic_scale: Positive
    softmax: bool
    has_blank: bool
    units: Units | None
    extraction: ExtractionSettings | None = None


def format_version(model: Model) -> int:
    """The oldest that can hold it."""
    return 2 if model.scorer.settings.is_module else 1


def save_model(model: Model, path: Path) -> None:
    front_end = model.front_end
    scorer = model.scorer
    header = _Header(
        format_version=format_version(model),
        features=front_end.settings,
        feature_dim=front_end.dim,
        scorer=scorer.settings,
        num_outputs=scorer.outputs,
        acoustic_scale=model.acoustic_scale,
        softmax=model.softmax,
        has_blank=model.has_blank,
        units=model.units,
        extraction=front_end.extraction,
    )
    arrays = {f"scorer/{name}": array for name, array in scorer.arrays.items()}
    arrays |= {"buffers": scorer.buffers} if scorer.settings.is_module else {}
    arrays |= {"shift": front_end.shift, "scale": front_end.scale}
    optional = {"global_stats": front_end.global_stats, "log_priors": model.log_priors, "pdf_of_id": model.pdf_of_id}
    _FILE.write(path, header, {**arrays, **optional})


def load_model(path: Path) -> Model:
    """From a model file, or from the experiment folder that holds one."""
    with _FILE.read(path / FINAL_MODEL if path.is_dir() else path) as contents:
        return _read(contents)


def _read(contents: Contents) -> Model:
    header = contents.header(_Header)
    array = contents.array
    inputs = header.features.output_dim(header.feature_dim)
    outputs = header.num_outputs
    scorer: Network | StoredModule
    if header.scorer.is_module:
        names = sorted(name for name in contents.unread if name.startswith("scorer/"))
        arrays = {name.removeprefix("scorer/"): contents.any_shape(name, np.float32) for name in names}
        if not arrays:
            raise InputError("damaged: it has no weights")
        scorer = StoredModule(header.scorer, inputs, outputs, arrays, array("buffers", np.uint8))
    else:
        scorer = Network(header.scorer, inputs, outputs)
        for name, parameter in scorer.parameters.items():
            parameter.value[...] = array(f"scorer/{name}", np.float32, *parameter.shape)
    is_global = header.features.cmvn != "none" and header.features.cmvn_scope == "global"
    stats = array("global_stats", np.float64, 2, header.feature_dim + 1, optional=not is_global)
    shift = array("shift", np.float32, inputs)
    scale = array("scale", np.float32, inputs)
    log_priors = array("log_priors", np.float32, outputs, optional=True)
    pdf_of_id = array("pdf_of_id", np.int32, optional=True)
    pdfs_fit = pdf_of_id is None or 0 <= pdf_of_id.min() <= pdf_of_id.max() < outputs
    if contents.unread or not pdfs_fit or (header.units and len(header.units.symbols) + 1 != outputs):
        raise InputError("damaged: its parts do not fit together")
    front_end = FrontEnd(header.features, header.feature_dim, shift, scale, stats, header.extraction)
    return Model(
        front_end, scorer, header.acoustic_scale, header.softmax, header.has_blank, log_priors, header.units, pdf_of_id
    )
