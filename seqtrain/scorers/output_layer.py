"""A scorer's output layer: which parameters it has, and putting a new one in its place."""

from collections.abc import Sequence

import numpy as np

from seqtrain.runtime.device import Device, beside
from seqtrain.scorers.building import Runnable, new_scorer
from seqtrain.scorers.network import Network
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError


def output_layer(scorer: Runnable, output_names: Sequence[str] | None) -> set[str]:
    """Name its parameters. In a user's module they are those whose shape changes with the number of outputs."""
    settings = scorer.settings
    arrays = scorer.arrays
    if not settings.is_users_code:
        prefix = "output." if settings.is_module else f"{settings.depth}."
        return {name for name in arrays if name.startswith(prefix)}

    more_names = output_names and [*output_names, "<one more>"]
    wider = new_scorer(settings, scorer.inputs, scorer.outputs + 1, 0, None, more_names).arrays
    found = {name for name, values in arrays.items() if name not in wider or wider[name].shape != values.shape}
    if not found:
        raise InputError(f"scorer {settings.name}: no parameter depends on the number of outputs")
    return found


def with_new_output(
    old: Runnable, outputs: int, seed: int, gpu: Device | None, output_names: Sequence[str] | None
) -> Runnable:
    """Build a scorer with a new output layer of this size, and with all else copied from `old`."""
    new = new_scorer(old.settings, old.inputs, outputs, seed, gpu, output_names)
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
        bias = scorer.arrays[name] if isinstance(scorer, Network) else scorer.module.get_parameter(name).detach()
        bias[: len(offsets)] += beside(bias, offsets, np.float32)
