"""Meta's w2v-BERT 2.0: a Conformer on pairs of Kaldi's filterbank frames."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqtrain.features.front_end import FeatureSettings
from seqtrain.features.waveform import FULL_SCALE, VARIANCE_OFFSET
from seqtrain.scorers.pretrained.family import USUAL_RATE, Family, as_tensor
from seqtrain.scorers.pretrained.library import transformers_library
from seqtrain.streams.subsampling import Subsampling
from seqtrain.util.settings import Table

_WINDOW = 400  # samples
_HOP = 160
_FFT = 512
_PREEMPHASIS = 0.97
_STACKED = 2  # frames


class W2vBert(Family):
    model_types = ("wav2vec2-bert",)
    fixed_features: ClassVar[Table] = {"sampling_rate": USUAL_RATE, "stride": _STACKED}
    can_start_at_a_layer = True

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__(config, outputs)
        self.subsampling = Subsampling(_HOP, _WINDOW).then(Subsampling(_STACKED, _STACKED))
        for _ in range(config.num_adapter_layers if config.add_adapter else 0):
            padding = config.adapter_stride // 2
            halving = Subsampling(config.adapter_stride, config.adapter_kernel_size - 2 * padding)
            self.subsampling = self.subsampling.then(halving)
        self.base = transformers_library().AutoModel.from_config(config)
        self.output = nn.Linear(config.output_hidden_size if config.add_adapter else config.hidden_size, outputs)
        if config.add_adapter:
            self.base.adapter.layerdrop = 0.0  # dropping one would change the number of frames
        extractor = self.feature_extractor(config, FeatureSettings())
        for name in "mel_filters", "window":
            self.register_buffer(name, torch.tensor(getattr(extractor, name), dtype=torch.float32), persistent=False)

    def encode_one(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            features = self._filterbanks(waveform)
        return self.base(features[None])[0][0]

    def from_first_layer(self, inputs: Sequence[Tensor]) -> Tensor:
        base = self.base
        outputs = []
        for each in inputs:
            hidden = each[None]
            positions = base.encoder.embed_positions(hidden) if base.encoder.embed_positions else None
            for layer in self.layers[self.first_layer :]:
                hidden = as_tensor(layer(hidden, relative_position_embeddings=positions))
            if base.intermediate_ffn:
                hidden = hidden + 0.5 * base.intermediate_ffn(hidden)
            outputs.append((base.adapter(hidden) if base.adapter else hidden)[0])
        return pad_sequence(outputs, batch_first=True)

    def _filterbanks(self, waveform: Tensor) -> Tensor:
        frames = FULL_SCALE * waveform.unfold(0, _WINDOW, _HOP)
        frames = frames - frames.mean(1, keepdim=True)
        emphasised = frames - _PREEMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], 1)
        power = torch.view_as_real(torch.fft.rfft(emphasised * self.window, _FFT)).square().sum(2)
        levels = (power @ self.mel_filters).clamp(min=torch.finfo(torch.float32).eps).log()
        normalised = (levels - levels.mean(0)) / (levels.var(0) + VARIANCE_OFFSET).sqrt()
        return normalised.unfold(0, _STACKED, _STACKED).transpose(1, 2).flatten(1)

    @classmethod
    def feature_extractor(cls, config: Any, features: FeatureSettings) -> Any:
        bins = config.feature_projection_input_dim // _STACKED
        return transformers_library().SeamlessM4TFeatureExtractor(feature_size=bins, num_mel_bins=bins)
