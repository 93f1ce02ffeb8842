"""How many of an imported model's layers to train, from the machine's memory and its device."""

import re
from collections import Counter
from typing import NamedTuple

from seqtrain.runtime.allocator import memory_limit
from seqtrain.runtime.device import Device
from seqtrain.scorers.protocol import ScorerWeights, count_parameters

_LAYER = re.compile(r"base\.(?:encoder\.)?layers\.([0-9]+)\.")
_SHARE_ON_A_CPU = 0.25  # of the layers. An epoch then costs less than one pass through all of them.

# In bytes.
_FOR_A_WEIGHT = 6  # with its packed copy
_MORE_IF_IT_LEARNS = 16  # a copy, its gradient and Adam's two moments
_FOR_THE_REST = 1 << 30
_FOR_A_GPUS_ACTIVATIONS = 4 << 30


class LayerSizes(NamedTuple):
    """In parameters."""

    total: int
    of_a_layer: int
    layers: int

    @classmethod
    def of(cls, scorer: ScorerWeights) -> "LayerSizes":
        sizes = Counter[str]()
        for name, values in scorer.arrays.items():
            if match := _LAYER.match(name):
                sizes[match[1]] += values.size
        return cls(count_parameters(scorer), max(sizes.values(), default=1), len(sizes))


def layers_to_train(sizes: LayerSizes, gpu: Device | None) -> int:
    """Give the setting `top_layers`. A GPU trains all that fit, and a CPU at most a quarter."""
    room = _memory(gpu) - _FOR_THE_REST - _FOR_A_WEIGHT * sizes.total
    fitting = room // (_MORE_IF_IT_LEARNS * sizes.of_a_layer) - 1  # one layer's room is for the output layer
    if not sizes.layers or (gpu is not None and fitting >= sizes.layers):
        return 0
    return max(1, fitting if gpu is not None else min(fitting, round(_SHARE_ON_A_CPU * sizes.layers)))


def _memory(gpu: Device | None) -> int:
    if gpu is not None and gpu.type == "cuda":
        import torch

        return int(torch.cuda.get_device_properties(gpu).total_memory) - _FOR_A_GPUS_ACTIVATIONS
    return memory_limit()
