"""The model file. docs/formats.md describes it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import asdict

from seqtrain import migrations
from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.front_end import FeatureSettings, FrontEnd
from seqtrain.graphs.phone_set import PhoneSet
from seqtrain.graphs.tokenizer_pieces import TokenizerPieces
from seqtrain.graphs.units import Units
from seqtrain.graphs.word_pieces import WordPieces
from seqtrain.kaldi.nnet1 import advice_for_kaldi_model
from seqtrain.model.model import Model
from seqtrain.model.names import from_transformers, is_of_transformers, model_path
from seqtrain.model.tuning import Tuning
from seqtrain.scorers.network import Network
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.streams.subsampling import Subsampling
from seqtrain.supervision.outputs import Outputs
from seqtrain.transducer.joint import PREFIX
from seqtrain.transducer.settings import JointSettings
from seqtrain.transducer.stepping import parameter_shapes
from seqtrain.util.array_file import ArrayFile, Contents
from seqtrain.util.errors import InputError
from seqtrain.util.guard import Kind
from seqtrain.util.settings import Count, Positive, Settings, Table

FORMAT_VERSION = 7

_FILE = ArrayFile("model", FORMAT_VERSION)
MODEL = _FILE.trained_kind
_SAMPLE_BYTES = 1 << 22  # a Kaldi model's network comes after its transition model


class _StoredOutputs(Settings, frozen=True):
    count: Count
    softmax: bool
    has_blank: bool
    acoustic_scale: Positive
    units: Units | None
    phone_set: PhoneSet | None
    heads: dict[str, Count]


class _Header(Settings, frozen=True):
    format_version: int
    features: FeatureSettings
    feature_dim: Count
    extraction: ExtractionSettings | None
    frame_shift: Positive | None  # of features that another program made
    scorer: ScorerSettings
    subsampling: tuple[Count, Count]  # the scorer's stride and span
    outputs: _StoredOutputs
    tuning: Tuning | None = None


def save_model(model: Model[ScorerWeights], path: Path, kind: Kind = MODEL) -> None:
    front_end = model.front_end
    scorer = model.scorer
    outputs = model.outputs
    units = outputs.units
    plain: Table = vars(outputs) | {"units": units and Units(units.kind, units.symbols)}
    header = _Header(
        format_version=FORMAT_VERSION,
        features=front_end.settings,
        feature_dim=front_end.dim,
        extraction=front_end.extraction,
        frame_shift=front_end.other_frame_shift,
        scorer=scorer.settings,
        subsampling=(scorer.subsampling.stride, scorer.subsampling.span),
        outputs=_StoredOutputs(*(plain[name] for name in _StoredOutputs.__struct_fields__)),
        tuning=model.tuning and model.tuning.stored_in(path.resolve().parent),
    )
    arrays = {
        **{f"scorer/{name}": array for name, array in scorer.arrays.items()},
        "buffers": scorer.buffers if scorer.settings.is_module else None,
        "shift": front_end.shift,
        "scale": front_end.scale,
        "global_stats": front_end.global_stats,
        "log_priors": outputs.log_priors,
        "pdf_of_id": outputs.pdf_of_id,
    }
    if isinstance(units, WordPieces):
        name = "tokenizer" if isinstance(units, TokenizerPieces) else "sentencepiece"
        arrays[name] = np.frombuffer(units.model, np.uint8)
    _FILE.write(path, kind, header, arrays)


def load_model(path: Path) -> Model[Network | StoredModule]:
    """Read a model file, an experiment folder's final model, or a model of transformers. No code is imported."""
    if is_of_transformers(path):
        return from_transformers(str(path))
    _refuse_kaldi_model(model_path(path))
    with _FILE.read(model_path(path)) as contents:
        header = contents.header(_Header, migrations.model_header)
        outputs = _read_outputs(contents, header.outputs, header.scorer.joint or None, f"the model {path}")
        tuning = header.tuning and header.tuning.read_from(model_path(path).resolve().parent)
        model = Model(_read_front_end(contents, header), _read_scorer(contents, header, outputs.width), outputs, tuning)
        if contents.unread:
            raise InputError("damaged: its parts do not fit together")
    return model


def stored_version(path: Path) -> int | None:
    if is_of_transformers(path):
        return None
    with _FILE.read(model_path(path)) as contents:
        return contents.header(dict)["format_version"]


def _refuse_kaldi_model(path: Path) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        if file.peek(2).startswith(b"PK"):
            return
        advice = advice_for_kaldi_model(file.read(_SAMPLE_BYTES))
    if advice:
        raise InputError(f"{path}: not a seqtrain model: {advice}")


def _read_outputs(contents: Contents, stored: _StoredOutputs, joint: JointSettings | None, origin: str) -> Outputs:
    count = stored.count
    units = stored.units
    if units and "tokenizer" in contents.unread:
        units = TokenizerPieces(units.kind, units.symbols, contents.array("tokenizer", np.uint8).tobytes())
    elif units and units.kind == "bpe":
        units = WordPieces(units.kind, units.symbols, contents.array("sentencepiece", np.uint8).tobytes())
    pdf_of_id = contents.optional("pdf_of_id", np.int32)
    pdfs_fit = pdf_of_id is None or 0 <= pdf_of_id.min() <= pdf_of_id.max() < count
    units_fit = units is None or len(units.symbols) + 1 == count
    phones_fit = stored.phone_set is None or stored.phone_set.topology.pdf_of_id.max() + 1 == count
    if not (pdfs_fit and units_fit and phones_fit and (joint is None or joint.labels == count)):
        raise InputError("damaged: its parts do not fit together")
    log_priors = contents.optional("log_priors", np.float32, count)
    plain = Outputs(**asdict(stored))
    return replace(plain, units=units, log_priors=log_priors, pdf_of_id=pdf_of_id, origin=origin, joint=joint)


def _read_front_end(contents: Contents, header: _Header) -> FrontEnd:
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


def _read_scorer(contents: Contents, header: _Header, outputs: int) -> Network | StoredModule:
    inputs = header.features.output_dim(header.feature_dim)
    if not header.scorer.is_module:
        network = Network(header.scorer, inputs, outputs)
        for name, values in network.arrays.items():
            values[...] = contents.array(f"scorer/{name}", np.float32, *values.shape)
        return network

    names = sorted(name for name in contents.unread if name.startswith("scorer/"))
    if not names:
        raise InputError("damaged: it has no weights")
    arrays = {name.removeprefix("scorer/"): contents.weights(name) for name in names}
    shapes = parameter_shapes(header.scorer.joint) if header.scorer.joint else {}
    if any(getattr(arrays.get(PREFIX + name), "shape", None) != shape for name, shape in shapes.items()):
        raise InputError("damaged: its parts do not fit together")
    buffers = contents.array("buffers", np.uint8)
    return StoredModule(header.scorer, inputs, outputs, arrays, buffers, Subsampling(*header.subsampling))
