"""The model file: a zip of `model.json` and .npy arrays, never a pickle. docs/formats.md describes it."""

import io
import json
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from seqtrain.errors import InputError, located
from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.front_end import FeatureSettings, FrontEnd
from seqtrain.files import whole_file
from seqtrain.graphs.units import Units
from seqtrain.scorers.network import Network, ScorerSettings
from seqtrain.settings import Count, Positive, Settings, convert
from seqtrain.training.model import Model

FORMAT_VERSION = 1
FINAL_MODEL = "final.model"

_HEADER = "model.json"
# What zipfile, json and numpy raise for a damaged file.
_DAMAGE = zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, LookupError, OSError, RuntimeError, ValueError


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


def save_model(model: Model, path: Path) -> None:
    front_end, scorer = model.front_end, model.scorer
    header = _Header(
        format_version=FORMAT_VERSION,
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
    arrays = {f"scorer/{name}": parameter.value for name, parameter in scorer.parameters.items()}
    arrays |= {"shift": front_end.shift, "scale": front_end.scale}
    optional = {"global_stats": front_end.global_stats, "log_priors": model.log_priors, "pdf_of_id": model.pdf_of_id}
    with whole_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal models are equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), msgspec.json.format(msgspec.json.encode(header)))
        for name, array in {**arrays, **optional}.items():
            if array is not None:
                if not np.isfinite(array).all():
                    raise InputError(f"{path}: not written, because {name} holds NaN or infinity")
                with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes >= 1 << 30) as member:
                    np.save(member, array, allow_pickle=False)


def load_model(path: Path) -> Model:
    """From a model file, or from the experiment folder that holds one."""
    path = path / FINAL_MODEL if path.is_dir() else path
    with located(path):
        if not path.exists():
            raise InputError("no such model")
        try:
            with zipfile.ZipFile(path) as archive:
                return _read(archive)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"not a seqtrain model, or a damaged one ({error}); Kaldi's need import-nnet1") from None


def _read(archive: zipfile.ZipFile) -> Model:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise InputError("not a seqtrain model: its members are compressed")
    fields = json.loads(archive.read(_HEADER))
    if (version := convert(fields, dict)["format_version"]) != FORMAT_VERSION:
        raise InputError(f"its format version is {version}, and this seqtrain reads version {FORMAT_VERSION}; upgrade")
    header, unread = convert(fields, _Header), set(archive.namelist()) - {_HEADER}

    def array(name: str, dtype: Any, *shape: int, optional: bool = False) -> Any:
        if optional and f"{name}.npy" not in unread:
            return None
        unread.discard(f"{name}.npy")
        stream = io.BytesIO(archive.read(f"{name}.npy"))
        np.lib.format.read_magic(stream)
        stored_shape, transposed, stored_type = np.lib.format.read_array_header_1_0(stream)
        if stored_type != dtype or transposed or stored_shape != (shape or stored_shape[:1]):
            raise InputError(f"damaged: {name} is {stored_type} {stored_shape}")
        values = np.frombuffer(stream.read(), dtype).reshape(stored_shape)
        if not np.isfinite(values).all():
            raise InputError(f"damaged: {name} holds NaN or infinity")
        return values

    inputs, outputs = header.features.output_dim(header.feature_dim), header.num_outputs
    scorer = Network(header.scorer, inputs, outputs)
    for name, parameter in scorer.parameters.items():
        parameter.value[...] = array(f"scorer/{name}", np.float32, *parameter.shape)
    is_global = header.features.cmvn != "none" and header.features.cmvn_scope == "global"
    stats = array("global_stats", np.float64, 2, header.feature_dim + 1, optional=not is_global)
    shift, scale = array("shift", np.float32, inputs), array("scale", np.float32, inputs)
    log_priors, pdf_of_id = (
        array("log_priors", np.float32, outputs, optional=True),
        array("pdf_of_id", np.int32, optional=True),
    )
    pdfs_fit = pdf_of_id is None or 0 <= pdf_of_id.min() <= pdf_of_id.max() < outputs
    if unread or not pdfs_fit or (header.units and len(header.units.symbols) + 1 != outputs):
        raise InputError("damaged: its parts do not fit together")
    front_end = FrontEnd(header.features, header.feature_dim, shift, scale, stats, header.extraction)
    return Model(
        front_end, scorer, header.acoustic_scale, header.softmax, header.has_blank, log_priors, header.units, pdf_of_id
    )
