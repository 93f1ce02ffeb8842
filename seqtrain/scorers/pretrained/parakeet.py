"""NVIDIA's Parakeet: a FastConformer with a CTC head, or with an RNN-T or a TDT joint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqtrain.features.front_end import FeatureSettings
from seqtrain.graphs.tokenizer_pieces import TokenizerPieces
from seqtrain.graphs.units import Units
from seqtrain.scorers.pretrained.family import USUAL_RATE, Family
from seqtrain.scorers.pretrained.library import Repository, plain_config, transformers_library
from seqtrain.scorers.pretrained.parakeet_shortcuts import take_shortcuts
from seqtrain.scorers.settings import Origin
from seqtrain.streams.subsampling import Subsampling
from seqtrain.transducer.settings import JointSettings
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_text
from seqtrain.util.settings import Table

_CLASSES = {"parakeet_ctc": "ParakeetForCTC", "parakeet_rnnt": "ParakeetForRNNT", "parakeet_tdt": "ParakeetForTDT"}

_WINDOW = 400  # samples
_HOP = 160
_FFT = 512
_PREEMPHASIS = 0.97
_ENERGY_OFFSET = 2.0**-24
_DEVIATION_OFFSET = 1e-5


class Parakeet(Family):
    """Outside training, a CPU takes each utterance alone, so that not even rounding depends on the batch."""

    model_types = tuple(_CLASSES)
    layers_name = "base.layers"
    fixed_features: ClassVar[Table] = {
        "sampling_rate": USUAL_RATE,
        "win_length": _WINDOW,
        "hop_length": _HOP,
        "n_fft": _FFT,
        "preemphasis": _PREEMPHASIS,
    }
    can_start_at_a_layer = True

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__(config, outputs)
        encoder = config.encoder_config
        self.subsampling = Subsampling(_HOP * encoder.subsampling_factor, _HOP)
        self.base = transformers_library().AutoModel.from_config(encoder)
        self.output = nn.Linear(encoder.hidden_size, outputs)
        self.register_buffer("mel_filters", _mel_filters(encoder.num_mel_bins), persistent=False)
        self.register_buffer("window", torch.hann_window(_WINDOW, periodic=False), persistent=False)

    def train(self, mode: bool = True) -> "Parakeet":
        """BatchNorm keeps its statistics. Those of a few utterances, with their padding, would spoil the model."""
        super().train(mode)
        for layer in self.layers:
            layer.conv.norm.eval()
        return self

    def encode(self, waveforms: Sequence[Tensor]) -> Tensor:
        if not (self.training or waveforms[0].is_cuda):
            return super().encode(waveforms)
        features, is_real = _padded(list(map(self._log_mel, waveforms)))
        return self.base(features, attention_mask=is_real).last_hidden_state

    def encode_one(self, waveform: Tensor) -> Tensor:
        return self.base(self._log_mel(waveform)[None]).last_hidden_state[0]

    def prepare_to_recognise(self) -> None:
        take_shortcuts(self.base, self.subsampling.stride // _HOP)

    def from_first_layer(self, inputs: Sequence[Tensor]) -> Tensor:
        hidden, is_real = _padded(inputs)
        mask = (is_real[:, None] & is_real[:, :, None])[:, None]
        positions = self.base.encode_positions(hidden)
        for layer in self.layers[self.first_layer :]:
            hidden = layer(hidden, attention_mask=mask, position_embeddings=positions)
        return hidden

    def _log_mel(self, waveform: Tensor) -> Tensor:
        """Compute `[frames, bins]` features, each bin with zero mean and unit variance."""
        frames = waveform.shape[0] // _HOP
        with torch.autocast(waveform.device.type, enabled=False):
            emphasised = torch.cat([waveform[:1], waveform[1:] - _PREEMPHASIS * waveform[:-1]])
            padded = nn.functional.pad(emphasised, (_FFT // 2, _FFT // 2))
            spectrum = torch.stft(padded, _FFT, _HOP, _WINDOW, self.window, center=False, return_complex=True)
            power = torch.view_as_real(spectrum).square().sum(2)
            levels = (self.mel_filters @ power + _ENERGY_OFFSET).log().T[:frames]
        centred = levels - levels.mean(0)
        deviation = (centred.square().sum(0) / torch.sym_max(frames - 1, 1)).sqrt()
        return centred / (deviation + _DEVIATION_OFFSET)

    @classmethod
    def config_of(cls, fields: Table) -> Any:
        encoder: Any = fields.get("encoder_config") or {}
        return super().config_of({**fields, "encoder_config": plain_config("parakeet_encoder", encoder)})

    @classmethod
    def encoder_config(cls, config: Any) -> Any:
        return config.encoder_config

    @classmethod
    def joint_of(cls, config: Any) -> JointSettings | None:
        if config.model_type == "parakeet_ctc":
            return None
        if config.hidden_act != "relu":
            raise InputError(f"its joint has the activation {config.hidden_act}, and only relu can be imported")
        durations = tuple(getattr(config, "durations", ()))
        return JointSettings(
            config.vocab_size, config.decoder_hidden_size, durations, lstm_layers=config.num_decoder_layers
        )

    @classmethod
    def network_class(cls, config: Any) -> Any:
        return getattr(transformers_library(), _CLASSES[config.model_type])

    @classmethod
    def parts(cls, network: Any) -> dict[str, nn.Module]:
        if hasattr(network, "ctc_head"):
            return {"base": network.encoder, "output": network.ctc_head}
        return {
            "base": network.encoder,
            "output": network.encoder_projector,
            "joint.embedding": network.decoder.embedding,
            "joint.lstm": network.decoder.lstm,
            "joint.projection": network.decoder.decoder_projector,
            "joint.head": network.joint.head,
        }

    @classmethod
    def vocabulary(cls, repository: Repository, config: Any, origin: Origin) -> tuple[Origin, Units | None]:
        blank = getattr(config, "blank_token_id", config.pad_token_id)
        file = repository.file("tokenizer.json")
        if file is None:
            raise InputError("it has no tokenizer.json")
        return replace(origin, blank=blank), TokenizerPieces.of_tokenizer(read_text(file), config.vocab_size, blank)

    @classmethod
    def exported(
        cls, origin: Origin, units: Units | None, labels: int, joint: JointSettings | None
    ) -> tuple[Origin, Table]:
        if not isinstance(units, TokenizerPieces):
            raise InputError("transformers has no tokenizer for the units of its new output layer")
        return origin, {}

    @classmethod
    def write_processor(
        cls, folder: Path, config: Any, origin: Origin, units: Units | None, features: FeatureSettings
    ) -> None:
        assert isinstance(units, TokenizerPieces)
        library = transformers_library()
        pieces = units.tokenizer
        marks = {"pad_token": pieces.id_to_token(config.pad_token_id), "unk_token": pieces.model.unk_token}
        tokenizer = library.ParakeetTokenizer(tokenizer_object=pieces, clean_up_tokenization_spaces=False, **marks)
        of_a_transducer = {"blank_token": pieces.id_to_token(origin.blank)} if cls.joint_of(config) else {}
        extractor = cls.feature_extractor(config, features)
        library.ParakeetProcessor(extractor, tokenizer, **of_a_transducer).save_pretrained(folder)
        if joint := cls.joint_of(config):
            of_durations = list(range(joint.labels, joint.logits)) or None
            generation = {"decoder_start_token_id": origin.blank, "pad_token_id": config.pad_token_id}
            library.GenerationConfig(suppress_tokens=of_durations, **generation).save_pretrained(folder)

    @classmethod
    def feature_extractor(cls, config: Any, features: FeatureSettings) -> Any:
        try:
            return transformers_library().ParakeetFeatureExtractor(feature_size=config.encoder_config.num_mel_bins)
        except ImportError:
            raise InputError("this version of transformers needs librosa to save Parakeet; install that") from None


def _mel_filters(bins: int) -> Tensor:
    """They are not taken from transformers' extractor, which in some versions needs librosa."""
    from transformers.audio_utils import mel_filter_bank

    filters = mel_filter_bank(_FFT // 2 + 1, bins, 0.0, USUAL_RATE / 2, USUAL_RATE, "slaney", "slaney")
    return torch.from_numpy(filters.T.astype("float32", order="C"))


def _padded(sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Give `[N, T, width]`, and which of the `[N, T]` frames are real."""
    is_real = [each.new_ones(len(each), dtype=torch.bool) for each in sequences]
    return pad_sequence(list(sequences), batch_first=True), pad_sequence(is_real, batch_first=True)
