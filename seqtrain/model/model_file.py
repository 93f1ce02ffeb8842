"""The model file. docs/formats.md describes it."""

from pathlib import Path

import numpy as np
from msgspec.structs import asdict

from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.front_end import FeatureSettings, FrontEnd
from seqtrain.graphs.phone_set import PhoneSet
from seqtrain.graphs.units import Units
from seqtrain.graphs.word_pieces import WordPieces
from seqtrain.kaldi.nnet1 import advice_for_kaldi_model
from seqtrain.model.model import Model
from seqtrain.model.stored_module import StoredModule
from seqtrain.scorers.network import Network
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.util.array_file import ArrayFile, Contents
from seqtrain.util.errors import InputError
from seqtrain.util.guard import Kind
from seqtrain.util.settings import Count, Positive, Settings

FORMAT_VERSION = 5
FINAL_MODEL = "final.model"

_FILE = ArrayFile("model", FORMAT_VERSION)
MODEL = _FILE.trained_kind
_SAMPLE_BYTES = 1 << 22  # a Kaldi model's network comes after its transition model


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


class _Header3(_Header, frozen=True):
    frame_shift: Positive | None = None
    phone_set: PhoneSet | None = None


class _Header5(_Header3, frozen=True):
    subsampling: tuple[Count, Count] = (1, 1)  # the scorer's stride and span


def format_version(model: Model[ScorerWeights]) -> int:
    """Choose the oldest version that can hold the model."""
    scorer = model.scorer
    if model.front_end.settings.takes_waveform or scorer.subsampling != NO_SUBSAMPLING or scorer.settings.imported:
        return 5
    if isinstance(model.units, WordPieces) or (model.phone_set and model.phone_set.tree):
        return 4
    if model.phone_set or model.front_end.other_frame_shift:
        return 3
    return 2 if scorer.settings.is_module else 1


def model_path(path: Path) -> Path:
    """Find the model's file. An experiment folder stands for its final model."""
    return path / FINAL_MODEL if path.is_dir() else path


def save_model(model: Model[ScorerWeights], path: Path, kind: Kind = MODEL) -> None:
    front_end = model.front_end
    scorer = model.scorer
    units = model.units
    header = _Header(
        format_version=format_version(model),
        features=front_end.settings,
        feature_dim=front_end.dim,
        scorer=scorer.settings,
        num_outputs=scorer.outputs,
        acoustic_scale=model.acoustic_scale,
        softmax=model.softmax,
        has_blank=model.has_blank,
        units=units and Units(units.kind, units.symbols),
        extraction=front_end.extraction,
    )
    if header.format_version >= 3:
        header = _Header3(**asdict(header), frame_shift=front_end.other_frame_shift, phone_set=model.phone_set)
    if header.format_version >= 5:
        header = _Header5(**asdict(header), subsampling=(scorer.subsampling.stride, scorer.subsampling.span))
    arrays = {
        **{f"scorer/{name}": array for name, array in scorer.arrays.items()},
        "buffers": scorer.buffers if scorer.settings.is_module else None,
        "shift": front_end.shift,
        "scale": front_end.scale,
        "global_stats": front_end.global_stats,
        "log_priors": model.log_priors,
        "pdf_of_id": model.pdf_of_id,
        "sentencepiece": np.frombuffer(units.model, np.uint8) if isinstance(units, WordPieces) else None,
    }
    _FILE.write(path, kind, header, arrays)


def load_model(path: Path) -> Model[Network | StoredModule]:
    """Read a model file, or the final model of an experiment folder. No code is imported."""
    _refuse_kaldi_model(model_path(path))
    with _FILE.read(model_path(path)) as contents:
        header = contents.header(_Header5)
        outputs = header.num_outputs
        model = Model(
            front_end=_read_front_end(contents, header),
            scorer=_read_scorer(contents, header),
            acoustic_scale=header.acoustic_scale,
            softmax=header.softmax,
            has_blank=header.has_blank,
            log_priors=contents.optional("log_priors", np.float32, outputs),
            units=_read_units(contents, header.units),
            pdf_of_id=contents.optional("pdf_of_id", np.int32),
            phone_set=header.phone_set,
        )
        pdfs_fit = model.pdf_of_id is None or 0 <= model.pdf_of_id.min() <= model.pdf_of_id.max() < outputs
        units_fit = model.units is None or len(model.units.symbols) + 1 == outputs
        phones_fit = model.phone_set is None or model.phone_set.topology.pdf_of_id.max() + 1 == outputs
        if contents.unread or not (pdfs_fit and units_fit and phones_fit):
            raise InputError("damaged: its parts do not fit together")
    return model


def _refuse_kaldi_model(path: Path) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        if file.peek(2).startswith(b"PK"):
            return
        advice = advice_for_kaldi_model(file.read(_SAMPLE_BYTES))
    if advice:
        raise InputError(f"{path}: not a seqtrain model: {advice}")


def _read_units(contents: Contents, units: Units | None) -> Units | None:
    if units is None or units.kind != "bpe":
        return units
    return WordPieces(units.kind, units.symbols, contents.array("sentencepiece", np.uint8).tobytes())


def _read_front_end(contents: Contents, header: _Header3) -> FrontEnd:
    inputs = header.features.output_dim(header.feature_dim)
    read_stats = contents.array if header.features.has_global_cmvn else contents.optional
    return FrontEnd(
        settings=header.features,
        dim=header.feature_dim,
        shift=contents.array("shift", np.float32, inputs),
        scale=contents.array("scale", np.float32, inputs),
        global_stats=read_stats("global_stats", np.float64, 2, header.feature_dim + 1),
        extraction=header.extraction,
        other_frame_shift=header.frame_shift,
    )


def _read_scorer(contents: Contents, header: _Header5) -> Network | StoredModule:
    inputs = header.features.output_dim(header.feature_dim)
    if not header.scorer.is_module:
        network = Network(header.scorer, inputs, header.num_outputs)
        for name, values in network.arrays.items():
            values[...] = contents.array(f"scorer/{name}", np.float32, *values.shape)
        return network

    names = sorted(name for name in contents.unread if name.startswith("scorer/"))
    if not names:
        raise InputError("damaged: it has no weights")
    arrays = {name.removeprefix("scorer/"): contents.any_shape(name, np.float32) for name in names}
    buffers = contents.array("buffers", np.uint8)
    return StoredModule(header.scorer, inputs, header.num_outputs, arrays, buffers, Subsampling(*header.subsampling))
