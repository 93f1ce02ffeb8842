"""wav2vec2 and its relatives, whose convolutions take the waveform itself."""

import logging
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqtrain.features.front_end import Cmvn, FeatureSettings
from seqtrain.scorers.pretrained.family import USUAL_RATE, Family, as_tensor
from seqtrain.scorers.pretrained.library import Repository, transformers_library
from seqtrain.streams.subsampling import Subsampling
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Table

log = logging.getLogger(__name__)

# Their layers need nothing but their input.
_PLAIN = "wav2vec2", "hubert", "unispeech", "unispeech-sat"
# Past their convolutions, a mask keeps padding from these. The others mix it in, so they take one utterance at a time.
_MASKABLE = *_PLAIN, "wavlm"

_MOST_KEPT_PAIRS = 500_000  # of frames that attend to each other: four utterances of 7 s, or 1 GB in a base model


class Wav2Vec2(Family):
    """Each utterance goes through the convolutions alone, since their group norm would count its padding.

    Outside training, a CPU takes it alone through the rest too, so that not even rounding depends on the batch.
    """

    model_types = *_MASKABLE, "data2vec-audio", "sew", "sew-d", "wav2vec2-conformer"

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__(config, outputs)
        self.subsampling = reduce(Subsampling.then, map(Subsampling, config.conv_stride, config.conv_kernel))
        self.can_start_at_a_layer = config.model_type in _PLAIN
        self._is_maskable = config.model_type in _MASKABLE and not getattr(config, "conv_pos_batch_norm", False)
        self._squeeze = getattr(config, "squeeze_factor", 1)
        self._normalises_last = getattr(config, "do_stable_layer_norm", False)
        self.base = transformers_library().AutoModel.from_config(config)
        self.base.feature_extractor._requires_grad = False  # or it would ask for the waveform's gradient
        self.output = nn.Linear(config.hidden_size, outputs)

    def encode(self, waveforms: Sequence[Tensor]) -> Tensor:
        if self.training and waveforms[0].is_cpu:
            frames = self.subsampling.output_frames(max(map(len, waveforms)))
            self._recompute_layers(len(waveforms) * frames**2 > _MOST_KEPT_PAIRS)
        if self._is_maskable and (self.training or waveforms[0].is_cuda):
            return self._together(waveforms)
        return super().encode(waveforms)

    def encode_one(self, waveform: Tensor) -> Tensor:
        hidden = self.base(waveform[None])[0][0]
        if self._squeeze == 1:
            return hidden
        # SEW pads its own output only at some lengths, and an export would keep the choice of its example.
        frames = (waveform.shape[0] - self.subsampling.span) // self.subsampling.stride + 1
        return nn.functional.pad(hidden, (0, 0, 0, self._squeeze))[:frames]

    def from_first_layer(self, inputs: Sequence[Tensor]) -> Tensor:
        outputs = []
        for hidden in inputs:
            for layer in self.layers[self.first_layer :]:
                hidden = as_tensor(layer(hidden[None]))[0]
            outputs.append(self.base.encoder.layer_norm(hidden) if self._normalises_last else hidden)
        return pad_sequence(outputs, batch_first=True)

    def _recompute_layers(self, is_wanted: bool) -> None:
        """With dropout, a CPU keeps every attention matrix. Computing them again gives the very same gradient."""
        is_renamed = hasattr(self.base, "activation_checkpointing_enable")  # as it is in later transformers
        name = "activation_checkpointing" if is_renamed else "gradient_checkpointing"
        if is_wanted:
            getattr(self.base, f"{name}_enable")({"use_reentrant": False})
        else:
            getattr(self.base, f"{name}_disable")()

    def _together(self, waveforms: Sequence[Tensor]) -> Tensor:
        features = [self.base.feature_extractor(each[None])[0].T for each in waveforms]
        is_real = pad_sequence([each.new_ones(len(each), dtype=torch.bool) for each in features], batch_first=True)
        hidden = as_tensor(self.base.feature_projection(pad_sequence(features, batch_first=True)))
        return self.base.encoder(hidden, attention_mask=is_real)[0]

    @classmethod
    def config_of(cls, fields: Table) -> Any:
        if fields.get("add_adapter"):
            raise InputError("it has adapter layers after its encoder (add_adapter), which cannot be imported")
        return super().config_of(fields)

    @classmethod
    def features(cls, repository: Repository) -> FeatureSettings:
        fields: dict[str, Any] = dict(repository.feature_fields() or {})
        if not fields:
            found = f"{repository.name} has no preprocessor_config.json"
            log.warning("%s, so it is taken to want normalised audio at 16 kHz", found)
        cmvn: Cmvn = "mean-var" if fields.get("do_normalize", True) else "none"
        return FeatureSettings.of_waveform(fields.get("sampling_rate", USUAL_RATE), cmvn)

    @classmethod
    def feature_extractor(cls, config: Any, features: FeatureSettings) -> Any:
        return transformers_library().Wav2Vec2FeatureExtractor(
            sampling_rate=features.rate,
            do_normalize=features.cmvn == "mean-var",
            return_attention_mask=getattr(config, "feat_extract_norm", "layer") == "layer",
        )
