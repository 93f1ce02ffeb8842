"""What a family of pretrained models is: a scorer of waveforms, and the way to and from transformers' files."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqtrain.features.front_end import FeatureSettings
from seqtrain.graphs.units import Units
from seqtrain.scorers.pretrained import ctc_vocabulary
from seqtrain.scorers.pretrained.library import Repository, plain_config, transformers_library
from seqtrain.scorers.settings import Origin
from seqtrain.streams.subsampling import Subsampling
from seqtrain.transducer.settings import JointSettings
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Table

USUAL_RATE = 16000


class _Reached(Exception):
    """It carries a layer's input out of the encoder."""


class Family(nn.Module):
    """`base` is transformers' encoder. The defaults are those of a model with a CTC head and a `vocab.json`."""

    model_types: ClassVar[tuple[str, ...]]
    layers_name: ClassVar[str] = "base.encoder.layers"
    fixed_features: ClassVar[Table] = {}  # the feature extractor's settings, where the scorer computes the features

    base: nn.Module
    output: nn.Linear
    subsampling: Subsampling
    can_start_at_a_layer = False  # so that what lies below need be computed only once

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(getattr(config, "final_dropout", 0.0))
        self.first_layer = 0
        self.kept_input: Callable[[Tensor], Tensor] | None = None  # of that layer, for a waveform

    # Scoring.

    def forward(self, x: Tensor, length_list: list[int]) -> Tensor:
        """Map `[N, samples, 1]` to `[N, T, outputs]`."""
        waveforms = [each[:length, 0] for each, length in zip(x, length_list, strict=True)]
        if self.kept_input:
            hidden = self.from_first_layer(list(map(self.kept_input, waveforms)))
        else:
            hidden = self.encode(waveforms)
        return self.output(self.dropout(hidden))

    def encode(self, waveforms: Sequence[Tensor]) -> Tensor:
        """Give the padded `[N, T, width]` outputs of the encoder."""
        return pad_sequence(list(map(self.encode_one, waveforms)), batch_first=True)

    def encode_one(self, waveform: Tensor) -> Tensor:
        raise NotImplementedError

    def from_first_layer(self, inputs: Sequence[Tensor]) -> Tensor:
        """Do the rest of `encode`, from each utterance's `[T, width]` input of `first_layer`."""
        raise NotImplementedError

    def prepare_to_recognise(self) -> None:
        """Promise that it stays on the CPU, and that it will neither learn nor be exported."""

    @property
    def layers(self) -> nn.ModuleList:
        return self.get_submodule(self.layers_name)

    def input_of_first_layer(self, waveform: Tensor) -> Tensor:
        """Run the layers below it, as in recognition."""

        def stop(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            reached.append(arguments[0][0])
            raise _Reached

        reached: list[Tensor] = []
        was_training = self.training
        with self.layers[self.first_layer].register_forward_pre_hook(stop), torch.no_grad(), suppress(_Reached):
            self.eval().encode_one(waveform)
        self.train(was_training)
        return reached[0]

    # transformers' files.

    @classmethod
    def config_of(cls, fields: Table) -> Any:
        return plain_config(str(fields["model_type"]), fields)

    @classmethod
    def encoder_config(cls, config: Any) -> Any:
        """Find the part of a configuration that has the layers and the dropouts."""
        return config

    @classmethod
    def joint_of(cls, config: Any) -> JointSettings | None:
        return None

    @classmethod
    def network_class(cls, config: Any) -> Any:
        return transformers_library().AutoModelForCTC

    @classmethod
    def parts(cls, network: Any) -> dict[str, nn.Module]:
        """Find each of our modules in transformers' network."""
        return {"base": network.base_model, "output": network.lm_head}

    @classmethod
    def languages(cls, repository: Repository) -> list[str]:
        """List those among which the user must choose."""
        return ctc_vocabulary.languages(repository)

    @classmethod
    def adapt(cls, network: Any, repository: Repository) -> None:
        """Make a network that was just loaded suit the repository's language."""

    @classmethod
    def features(cls, repository: Repository) -> FeatureSettings:
        fields = repository.feature_fields() or {}
        for name, value in cls.fixed_features.items():
            if fields.get(name, value) != value:
                raise InputError(f"its features have a {name} of {fields[name]}, and only {value} can be imported")
        return FeatureSettings.of_waveform(USUAL_RATE, "none")

    @classmethod
    def vocabulary(cls, repository: Repository, config: Any, origin: Origin) -> tuple[Origin, Units | None]:
        origin = ctc_vocabulary.read(repository, config, origin)
        return origin, ctc_vocabulary.units_of(origin)

    @classmethod
    def exported(
        cls, origin: Origin, units: Units | None, labels: int, joint: JointSettings | None
    ) -> tuple[Origin, Table]:
        """Describe a trained model's vocabulary, and give the fields of its configuration that follow from that."""
        if joint:
            raise InputError("transformers has no transducer on this encoder")
        if ctc_vocabulary.units_of(origin) != units:
            origin = ctc_vocabulary.with_units(origin, units)
        return origin, {"vocab_size": labels, "pad_token_id": origin.blank}

    @classmethod
    def write_processor(
        cls, folder: Path, config: Any, origin: Origin, units: Units | None, features: FeatureSettings
    ) -> None:
        cls.feature_extractor(config, features).save_pretrained(folder)
        if origin.tokens:
            ctc_vocabulary.write(origin, folder)

    @classmethod
    def feature_extractor(cls, config: Any, features: FeatureSettings) -> Any:
        raise NotImplementedError


def as_tensor(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Some layers also give their attention."""
    return result[0] if isinstance(result, tuple) else result
