"""Models to and from the folders of transformers. Weights are read from safetensors alone, which hold no code."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqtrain.features.front_end import FeatureSettings, FrontEnd
from seqtrain.graphs.units import Units
from seqtrain.graphs.word_pieces import WORD_MARK
from seqtrain.model.model import Model
from seqtrain.scorers.pretrained import WHISPER, config_of, pretrained_scorer, transformers_library
from seqtrain.scorers.settings import IMPORTED, Origin, ScorerSettings
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.scorers.torch_state import buffer_bytes, load_buffer_bytes, persistent_buffers
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.errors import InputError, examples
from seqtrain.util.extras import from_extra

log = logging.getLogger(__name__)

_USUAL_RATE = 16000
_MASK_VECTOR = "masked_spec_embed"  # only pretraining needs it, and many checkpoints lack it


def imported_model(name: str) -> Model[StoredModule]:
    """Read a folder, or a model of the hub. One with no CTC head gets a single output, which stands for none."""
    library = transformers_library()
    with _reading():
        if not _has_file(name, "config.json"):
            raise InputError("it has no config.json")
        config = config_of(library.PretrainedConfig.get_config_dict(name)[0])
        base, head = _weights(name, config)
        origin = Origin(json.dumps(config.to_dict(), sort_keys=True))
        if head is not None:
            origin = _with_vocabulary(origin, name, config)
        features = _features(name, config)

    settings = ScorerSettings(name=IMPORTED, imported=origin)
    outputs = 1 if head is None else head.out_features
    module = pretrained_scorer(settings, outputs)
    module.base.load_state_dict(base.state_dict())
    order = _blank_first(origin.blank, outputs)
    for part, values in module.output.state_dict().items():
        values.copy_(0 if head is None else head.state_dict()[part][order])

    arrays = {name: each.numpy(force=True) for name, each in module.named_parameters()}
    stored = StoredModule(settings, 1, outputs, arrays, buffer_bytes(persistent_buffers(module)), module.subsampling)
    has_head = head is not None
    meaning = Outputs(outputs, softmax=has_head, has_blank=has_head, units=_units_of(origin))
    return Model(FrontEnd.of_waveform(features), stored, meaning)


def export_model(model: Model[StoredModule], folder: Path) -> None:
    """Write the network, its tokenizer and its feature extractor into an empty folder."""
    library = transformers_library()
    stored = model.scorer
    origin = stored.settings.origin
    if model.outputs.heads:
        raise InputError("transformers has no place for its further heads")
    if _units_of(origin) != model.outputs.units:
        origin = _with_units(origin, model.outputs.units)
    config = config_of({**json.loads(origin.config), "vocab_size": stored.outputs, "pad_token_id": origin.blank})
    if config.model_type == WHISPER:
        raise InputError("transformers has no CTC model on Whisper's encoder")

    module = pretrained_scorer(stored.settings, stored.outputs)
    module.load_state_dict({name: torch.tensor(values) for name, values in stored.arrays.items()}, strict=False)
    load_buffer_bytes(persistent_buffers(module), stored.buffers)
    network = library.AutoModelForCTC.from_config(config)
    network.base_model.load_state_dict(module.base.state_dict())
    order = np.argsort(_blank_first(origin.blank, stored.outputs))
    network.lm_head.load_state_dict({part: values[order] for part, values in module.output.state_dict().items()})
    network.save_pretrained(folder)

    features = model.front_end.settings
    library.Wav2Vec2FeatureExtractor(
        sampling_rate=features.rate,
        do_normalize=features.cmvn == "mean-var",
        return_attention_mask=getattr(config, "feat_extract_norm", "layer") == "layer",
    ).save_pretrained(folder)
    if origin.tokens:
        _write_tokenizer(origin, folder)


@contextmanager
def _reading() -> Iterator[None]:
    """transformers and the hub's client raise errors of many kinds, with advice on further lines."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot read it: {cause}") from error


def _has_file(name: str, file: str) -> bool:
    if Path(name).is_dir():
        return Path(name, file).is_file()
    hub = from_extra("hf", "transformers.utils.hub")
    return hub.cached_file(name, file, _raise_exceptions_for_missing_entries=False) is not None


def _weights(name: str, config: Any) -> tuple[torch.nn.Module, torch.nn.Linear | None]:
    """Load the encoder, and the CTC head if the checkpoint has one."""
    library = transformers_library()
    if not (_has_file(name, "model.safetensors") or _has_file(name, "model.safetensors.index.json")):
        raise InputError(
            "it has no model.safetensors, and pickled weights are never read, since they can run code. "
            "If you trust them, load them with transformers and write them again with save_pretrained"
        )
    is_whisper = config.model_type == WHISPER
    kind = library.WhisperModel if is_whisper else library.AutoModelForCTC
    options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
    network, report = kind.from_pretrained(name, config=config, **options)
    network.float()

    missing = set(report["missing_keys"])
    has_head = not is_whisper and "lm_head.weight" not in missing
    needed = sorted(key for key in missing if not (key.startswith(("lm_head.", "decoder.")) or _MASK_VECTOR in key))
    if needed:
        raise InputError(f"its weights lack {examples(needed)}")
    base = network.encoder if is_whisper else network.base_model
    if any(_MASK_VECTOR in key for key in missing):
        base.get_parameter(_MASK_VECTOR).detach().zero_()
    return base, network.lm_head if has_head else None


def _features(name: str, config: Any) -> FeatureSettings:
    is_whisper = config.model_type == WHISPER
    fields = {}
    if _has_file(name, "preprocessor_config.json") or _has_file(name, "processor_config.json"):
        fields, _ = transformers_library().Wav2Vec2FeatureExtractor.get_feature_extractor_dict(name)
    elif not is_whisper:
        log.warning("%s has no preprocessor_config.json, so it is taken to want normalised audio at 16 kHz", name)
    is_normalised = fields.get("do_normalize", not is_whisper)
    return FeatureSettings.of_waveform(
        fields.get("sampling_rate", _USUAL_RATE), "mean-var" if is_normalised else "none"
    )


# The vocabulary.


def _blank_first(blank: int, outputs: int) -> list[int]:
    """List the rows of the original head in the order of our outputs."""
    return [blank, *(row for row in range(outputs) if row != blank)]


def _with_vocabulary(origin: Origin, name: str, config: Any) -> Origin:
    size = config.vocab_size
    if _has_file(name, "vocab.json"):
        library = transformers_library()
        tokenizer = library.Wav2Vec2CTCTokenizer.from_pretrained(name)
        stated = from_extra("hf", "transformers.models.auto.tokenization_auto").get_tokenizer_config(name)
        token_of = {number: token for token, number in tokenizer.get_vocab().items()}
        origin = Origin(
            config=origin.config,
            tokens=tuple(token_of.get(number, f"<unused{number}>") for number in range(size)),
            blank=tokenizer.pad_token_id if tokenizer.pad_token_id in range(size) else config.pad_token_id,
            word_delimiter=tokenizer.word_delimiter_token,
            unknown=tokenizer.unk_token,
            is_lower_case=tokenizer.do_lower_case,
            has_phones="Phoneme" in stated.get("tokenizer_class", ""),
        )
    else:
        log.warning("%s has no vocab.json, so its outputs have numbers and no names", name)
        origin = Origin(origin.config, blank=config.pad_token_id)
    if origin.blank not in range(size):
        raise InputError(f"its blank, the pad token, is {origin.blank}, and it has {size} outputs")
    return origin


def _units_of(origin: Origin) -> Units | None:
    if not origin.tokens:
        return None
    tokens = [origin.tokens[row] for row in _blank_first(origin.blank, len(origin.tokens))[1:]]
    if origin.has_phones:
        return Units("phone", tuple(tokens))
    symbols = (" " if token == origin.word_delimiter else token for token in tokens)
    return Units("char", tuple(map(str.lower, symbols) if origin.is_lower_case else symbols))


def _with_units(origin: Origin, units: Units | None) -> Origin:
    """Describe the vocabulary of a new output layer. A token that starts a word carries its space."""
    if units is None:
        log.warning("the model's outputs have no names, so no tokenizer is written")
        return Origin(origin.config)
    delimiter = next(mark for mark in ("|", "<space>") if mark not in units.symbols)
    if units.kind == "char":
        tokens = [delimiter if symbol == " " else symbol for symbol in units.symbols]
    else:
        log.warning("the tokenizer will decode the model's %s units, but cannot spell text in them", units.kind)
        tokens = [symbol.replace(WORD_MARK, " ") if units.kind == "bpe" else f" {symbol}" for symbol in units.symbols]
    return Origin(origin.config, ("<pad>", *tokens), word_delimiter=delimiter, unknown="<unk>")


def _write_tokenizer(origin: Origin, folder: Path) -> None:
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({token: number for number, token in enumerate(origin.tokens)}))
    transformers_library().Wav2Vec2CTCTokenizer(
        str(vocabulary),
        pad_token=origin.tokens[origin.blank],
        unk_token=origin.unknown,
        bos_token="<s>" if "<s>" in origin.tokens else None,
        eos_token="</s>" if "</s>" in origin.tokens else None,
        word_delimiter_token=origin.word_delimiter,
        do_lower_case=origin.is_lower_case,
    ).save_pretrained(folder)
