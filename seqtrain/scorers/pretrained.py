"""Encoders of transformers as scorers. Only that library's own classes are ever built, from plain numbers and names."""

import json
from collections.abc import Mapping
from functools import reduce
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from seqtrain.scorers.settings import ScorerSettings
from seqtrain.streams.subsampling import Subsampling
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra
from seqtrain.util.settings import BelowOne, Table, convert

WHISPER = "whisper"
# Past their convolutions, a mask keeps padding from these. The others mix it in, so they take one utterance at a time.
_MASKABLE = "wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat"
MODEL_TYPES = (*_MASKABLE, "data2vec-audio", "sew", "sew-d", "wav2vec2-conformer", WHISPER)

_MOST_KEPT_PAIRS = 500_000  # of frames that attend to each other: four utterances of 7 s, or 1 GB in a base model
_WHISPER_WINDOW = 400  # samples
_WHISPER_HOP = 160


def transformers_library() -> ModuleType:
    from_extra("hf", "torch")
    library = from_extra("hf", "transformers")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def config_of(fields: Table) -> Any:
    """Build a configuration. Keys that its class lacks are dropped, and with them all that could name code."""
    model_type = fields.get("model_type")
    if model_type not in MODEL_TYPES:
        raise InputError(f"its model type is {model_type}; these can be imported: {', '.join(MODEL_TYPES)}")
    if fields.get("add_adapter"):
        raise InputError("it has adapter layers after its encoder (add_adapter), which cannot be imported")
    library = transformers_library()
    kind = library.CONFIG_MAPPING[model_type]
    own_keys = kind().to_dict().keys() - library.PretrainedConfig().to_dict().keys()
    return kind(**{key: value for key, value in fields.items() if key in own_keys or key.endswith("_token_id")})


def pretrained_scorer(settings: ScorerSettings, outputs: int) -> nn.Module:
    """Build an imported model's network, with random weights."""
    config = config_of(json.loads(settings.origin.config))
    _set_dropouts(config, settings.options or {})
    config.apply_spec_augment = False  # its masks come from numpy's global generator, so no run could resume exactly
    return WhisperScorer(config, outputs) if config.model_type == WHISPER else Wav2Vec2Scorer(config, outputs)


def _set_dropouts(config: Any, options: Mapping[str, object]) -> None:
    known = sorted(key for key in config.to_dict() if key.endswith(("dropout", "layerdrop")))
    for key, value in options.items():
        if key not in known:
            raise InputError(f"scorer.options.{key}: unknown key; this model has {', '.join(known)}")
        setattr(config, key, convert(value, BelowOne))


class Wav2Vec2Scorer(nn.Module):
    """Each utterance goes through the convolutions alone, since their group norm would count its padding.

    Outside training, a CPU takes it alone through the rest too, so that not even rounding depends on the batch.
    """

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__()
        self.subsampling = reduce(Subsampling.then, map(Subsampling, config.conv_stride, config.conv_kernel))
        self._is_maskable = config.model_type in _MASKABLE and not getattr(config, "conv_pos_batch_norm", False)
        self.base = transformers_library().AutoModel.from_config(config)
        self.base.feature_extractor._requires_grad = False  # or it would ask for the waveform's gradient
        self.dropout = nn.Dropout(config.final_dropout)
        self.output = nn.Linear(config.hidden_size, outputs)

    def forward(self, x: Tensor, length_list: list[int]) -> Tensor:
        """Map `[N, samples, 1]` to `[N, T, outputs]`."""
        if self.training and x.is_cpu:
            self._recompute_layers(len(x) * self.subsampling.output_frames(x.shape[1]) ** 2 > _MOST_KEPT_PAIRS)
        waveforms = [each[None, :length, 0] for each, length in zip(x, length_list, strict=True)]
        if self._is_maskable and (self.training or x.is_cuda):
            hidden = self._together(waveforms)
        else:
            hidden = pad_sequence([self.base(each)[0][0] for each in waveforms], batch_first=True)
        return self.output(self.dropout(hidden))

    def _recompute_layers(self, is_wanted: bool) -> None:
        """With dropout, a CPU keeps every attention matrix. Computing them again gives the very same gradient."""
        is_renamed = hasattr(self.base, "activation_checkpointing_enable")  # as it is in later transformers
        name = "activation_checkpointing" if is_renamed else "gradient_checkpointing"
        if is_wanted:
            getattr(self.base, f"{name}_enable")({"use_reentrant": False})
        else:
            getattr(self.base, f"{name}_disable")()

    def _together(self, waveforms: list[Tensor]) -> Tensor:
        features = [self.base.feature_extractor(each)[0].T for each in waveforms]
        is_real = pad_sequence([each.new_ones(len(each), dtype=torch.bool) for each in features], batch_first=True)
        projected = self.base.feature_projection(pad_sequence(features, batch_first=True))
        hidden = projected[0] if isinstance(projected, tuple) else projected
        return self.base.encoder(hidden, attention_mask=is_real)[0]


class WhisperScorer(nn.Module):
    """Whisper's encoder knows only pieces of 30 seconds, so a waveform is cut and padded to those."""

    subsampling = Subsampling(stride=2 * _WHISPER_HOP)

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__()
        library = transformers_library()
        self._piece = config.max_source_positions * self.subsampling.stride
        self.base = from_extra("hf", "transformers.models.whisper.modeling_whisper").WhisperEncoder(config)
        self.output = nn.Linear(config.d_model, outputs)
        filters = library.WhisperFeatureExtractor(feature_size=config.num_mel_bins).mel_filters
        self.register_buffer("mel_filters", torch.tensor(filters.T, dtype=torch.float32), persistent=False)
        self.register_buffer("window", torch.hann_window(_WHISPER_WINDOW), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[N, samples, 1]` to `[N, T, outputs]`."""
        count, samples, _ = x.shape
        pieces = functional.pad(x[..., 0], (0, -samples % self._piece)).view(-1, self._piece)
        with torch.autocast(x.device.type, enabled=False):
            features = self._log_mel(pieces)
        hidden = self.base(features)[0].unflatten(0, (count, -1)).flatten(1, 2)
        return self.output(hidden[:, : self.subsampling.output_frames(samples)])

    def _log_mel(self, pieces: Tensor) -> Tensor:
        """Compute `[pieces, bins, frames]` features. They are floored 80 dB below each piece's peak."""
        spectrum = torch.stft(pieces, _WHISPER_WINDOW, _WHISPER_HOP, window=self.window, return_complex=True)
        power = spectrum[..., :-1].abs().square().contiguous()
        levels = (self.mel_filters @ power).clamp(min=1e-10).log10()
        floored = torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8)
        return (floored + 4) / 4
