"""A scorer's output layer: which parameters it has, and putting a new one in its place."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from seqtrain.runtime.device import Device, beside
from seqtrain.scorers.building import Runnable, new_scorer
from seqtrain.scorers.network import Network
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.supervision.outputs import OtherOutputs, Outputs
from seqtrain.transducer.joint import PREFIX
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError


def output_layer(scorer: Runnable, output_names: Sequence[str] | None) -> set[str]:
    """Name its parameters. In a user's module they are those whose shape changes with the number of outputs.

    A transducer's joint counts as a part of it.
    """
    settings = scorer.settings
    arrays = scorer.arrays
    of_joint = {name for name in arrays if settings.joint and name.startswith(PREFIX)}
    if not settings.is_users_code:
        prefix = "output." if settings.is_module else f"{settings.depth}."
        return of_joint | {name for name in arrays if name.startswith(prefix)}

    more_names = output_names and [*output_names, "<one more>"]
    wider = new_scorer(settings, scorer.inputs, scorer.outputs + 1, 0, None, more_names).arrays
    found = {name for name, values in arrays.items() if name not in wider or wider[name].shape != values.shape}
    if not found:
        raise InputError(f"scorer {settings.name}: no parameter depends on the number of outputs")
    return of_joint | found


def with_new_output(old: Runnable, outputs: Outputs, seed: int, gpu: Device | None) -> Runnable:
    """Build a scorer with a new output layer for these outputs, and with all else taken from `old`."""
    output_names = outputs.unit_names
    new = new_scorer(
        replace(old.settings, joint=outputs.joint or UNSET), old.inputs, outputs.width, seed, gpu, output_names
    )
    kept = (new.arrays.keys() & old.arrays.keys()) - output_layer(new, output_names)
    if isinstance(new, Network):
        for name in kept:
            new.arrays[name][...] = old.arrays[name]
    else:
        assert not isinstance(old, Network)
        new.copy_from(old, kept)
        if new.settings.imported:  # random scores would hold a flat start to alignments that mean nothing
            for parameter in new.module.get_submodule("output").parameters():
                parameter.detach().zero_()
    return new


def add_to_bias(scorer: Runnable, offsets: Floats, output_names: Sequence[str] | None) -> None:
    """Raise the first outputs by these, if the output layer has a bias."""
    biases = (name for name in sorted(output_layer(scorer, output_names)) if scorer.arrays[name].ndim == 1)
    if name := next(biases, None):
        bias = scorer.arrays[name] if isinstance(scorer, Network) else scorer.values_of(name)
        bias[: len(offsets)] += beside(bias, offsets, np.float32)


def with_further_heads(stored: Network | StoredModule, width: int) -> Network | StoredModule:
    """Widen a trained model's output layer. The new columns start at zero."""
    if stored.settings.is_users_code:
        raise OtherOutputs(f"the output layer of {stored.settings.name} cannot be given a further head")
    if isinstance(stored, Network):
        wider = Network(stored.settings, stored.inputs, width)
        for name, values in stored.arrays.items():
            wider.arrays[name][..., : values.shape[-1]] = values
        return wider
    layer = {name: values for name, values in stored.arrays.items() if name.startswith("output.")}
    zeros = {name: np.zeros((width - len(values), *values.shape[1:]), np.float32) for name, values in layer.items()}
    widened = {name: np.concatenate([values, zeros[name]]) for name, values in layer.items()}
    return dataclasses.replace(stored, outputs=width, arrays=stored.arrays | widened)
