"""The encoder of OpenAI's Whisper. It knows only pieces of 30 seconds, so a waveform is cut and padded to those."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtrain.graphs.units import Units
from seqtrain.scorers.pretrained.family import Family
from seqtrain.scorers.pretrained.library import transformers_library
from seqtrain.scorers.settings import Origin
from seqtrain.streams.subsampling import Subsampling
from seqtrain.transducer.settings import JointSettings
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra
from seqtrain.util.settings import Table

_WINDOW = 400  # samples
_HOP = 160


class Whisper(Family):
    model_types = ("whisper",)
    layers_name = "base.layers"
    subsampling = Subsampling(stride=2 * _HOP)

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__(config, outputs)
        self._piece = config.max_source_positions * self.subsampling.stride
        self.base = from_extra("hf", "transformers.models.whisper.modeling_whisper").WhisperEncoder(config)
        self.output = nn.Linear(config.d_model, outputs)
        filters = transformers_library().WhisperFeatureExtractor(feature_size=config.num_mel_bins).mel_filters
        self.register_buffer("mel_filters", torch.tensor(filters.T, dtype=torch.float32), persistent=False)
        self.register_buffer("window", torch.hann_window(_WINDOW), persistent=False)

    def encode(self, waveforms: Sequence[Tensor]) -> Tensor:
        x = nn.utils.rnn.pad_sequence(list(waveforms), batch_first=True) if len(waveforms) > 1 else waveforms[0][None]
        count, samples = x.shape
        pieces = functional.pad(x, (0, -samples % self._piece)).view(-1, self._piece)
        with torch.autocast(x.device.type, enabled=False):
            features = self._log_mel(pieces)
        hidden = self.base(features)[0].unflatten(0, (count, -1)).flatten(1, 2)
        return hidden[:, : self.subsampling.output_frames(samples)]

    def _log_mel(self, pieces: Tensor) -> Tensor:
        """Compute `[pieces, bins, frames]` features. They are floored 80 dB below each piece's peak."""
        spectrum = torch.stft(pieces, _WINDOW, _HOP, window=self.window, return_complex=True)
        power = spectrum[..., :-1].abs().square().contiguous()
        levels = (self.mel_filters @ power).clamp(min=1e-10).log10()
        floored = torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8)
        return (floored + 4) / 4

    @classmethod
    def network_class(cls, config: Any) -> Any:
        return transformers_library().WhisperModel

    @classmethod
    def parts(cls, network: Any) -> dict[str, nn.Module]:
        return {"base": network.encoder}

    @classmethod
    def exported(
        cls, origin: Origin, units: Units | None, labels: int, joint: JointSettings | None
    ) -> tuple[Origin, Table]:
        raise InputError("transformers has no CTC model on Whisper's encoder")
