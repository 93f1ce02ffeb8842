"""Training only a pretrained model's top layers, and computing those below only once."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from seqtrain.runtime.device import on_host
from seqtrain.scorers.pretrained.family import Family
from seqtrain.util.errors import InputError
from seqtrain.util.guard import WORKING
from seqtrain.util.outputs import whole_file

_SPARE_BYTES = 8 << 30  # of the disk, for checkpoints and models


def train_only_top(module: Family, count: int) -> None:
    """Take all below the top layers out of training, so that it needs no gradient and no optimiser's state."""
    layers = module.layers
    if count > len(layers):
        raise InputError(f"--top-layers is {count}, but the model has {len(layers)}")
    module.first_layer = len(layers) - count
    first = f"{module.layers_name}.{module.first_layer}."
    for name, parameter in module.named_parameters():
        if name.startswith(first):
            break
        parameter.requires_grad_(False)


def keep_frozen_outputs(module: Family, top_layers: int, folder: Path, checksum: str, precision: str) -> None:
    """Compute what lies below the top layers once for each waveform, if the family can. `checksum` is the model's."""
    if module.can_start_at_a_layer:
        module.first_layer = len(module.layers) - top_layers
        module.kept_input = _KeptInputs(module, folder, f"{checksum} {top_layers} {precision}")


class _KeptInputs:
    """The first trained layer's input for each waveform, as files that another process finds again."""

    def __init__(self, module: Family, folder: Path, frozen_part: str) -> None:
        """`frozen_part` describes all that the inputs depend on besides the waveform."""
        self._module = module
        self._folder = folder
        self._salt = frozen_part.encode()

    def __call__(self, waveform: Tensor) -> Tensor:
        digest = hashlib.sha256(self._salt + on_host(waveform).tobytes()).hexdigest()
        path = self._folder / f"{digest[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return torch.from_numpy(np.load(path, allow_pickle=False)).to(waveform.device)
        hidden = self._module.input_of_first_layer(waveform).float().contiguous()
        self._folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._folder).free > _SPARE_BYTES:
            with whole_file(path, WORKING) as file:
                np.save(file, on_host(hidden), allow_pickle=False)
        return hidden
