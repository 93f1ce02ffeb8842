"""Finding a model's family, and building its scorer."""

import json
from collections.abc import Mapping
from typing import Any

from seqtrain.scorers.pretrained.family import Family
from seqtrain.scorers.pretrained.mms import Mms
from seqtrain.scorers.pretrained.parakeet import Parakeet
from seqtrain.scorers.pretrained.w2v_bert import W2vBert
from seqtrain.scorers.pretrained.wav2vec2 import Wav2Vec2
from seqtrain.scorers.pretrained.whisper import Whisper
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.util.errors import InputError
from seqtrain.util.settings import BelowOne, Table, convert

_BY_MODEL_TYPE = {name: family for family in (Parakeet, Wav2Vec2, W2vBert, Whisper) for name in family.model_types}


def family_of(fields: Table) -> type[Family]:
    """Choose by the fields of `config.json`."""
    model_type = str(fields.get("model_type"))
    if model_type not in _BY_MODEL_TYPE:
        raise InputError(f"its model type is {model_type}; these can be imported: {', '.join(_BY_MODEL_TYPE)}")
    return Mms if model_type == "wav2vec2" and fields.get("adapter_attn_dim") else _BY_MODEL_TYPE[model_type]


def pretrained_scorer(settings: ScorerSettings, outputs: int) -> Family:
    """Build an imported model's network, with random weights."""
    fields = json.loads(settings.origin.config)
    family = family_of(fields)
    config = family.config_of(fields)
    _set_dropouts(family.encoder_config(config), settings.options or {})
    config.apply_spec_augment = False  # its masks come from numpy's global generator, so no run could resume exactly
    return family(config, outputs)


def _set_dropouts(config: Any, options: Mapping[str, object]) -> None:
    known = sorted(key for key in config.to_dict() if key.endswith(("dropout", "layerdrop")))
    for key, value in options.items():
        if key not in known:
            raise InputError(f"scorer.options.{key}: unknown key; this model has {', '.join(known)}")
        setattr(config, key, convert(value, BelowOne))
