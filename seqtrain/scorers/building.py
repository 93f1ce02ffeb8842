"""Making a scorer that can run: in numba or in PyTorch, on a device, and in a precision."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from seqtrain.runtime.device import Device
from seqtrain.scorers.network import Network
from seqtrain.scorers.precision import Precision, tile_for
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

if TYPE_CHECKING:
    from seqtrain.scorers.module_scorer import ModuleScorer

log = logging.getLogger(__name__)

Runnable: TypeAlias = "Network | ModuleScorer"


def new_scorer(
    settings: ScorerSettings,
    inputs: int,
    outputs: int,
    seed: int,
    gpu: Device | None,
    output_names: Sequence[str] | None = None,
) -> Runnable:
    """Build a scorer with random weights."""
    if settings.is_module:
        return _module_scorer(settings).from_factory(settings, inputs, outputs, seed, gpu, output_names)
    network = Network(settings, inputs, outputs)
    network.randomise(seed)
    return network


def copy_scorer(
    source: Network | StoredModule, settings: ScorerSettings, gpu: Device | None, output_names: Sequence[str] | None
) -> Runnable:
    """Build a scorer from `settings`, and copy stored weights into it."""
    if isinstance(source, StoredModule):
        return _module_scorer(settings).from_stored(source, settings, gpu, output_names)
    return Network(settings, source.inputs, source.outputs, source.weights.copy())


def placed(scorer: Runnable, gpu: Device | None) -> Runnable:
    """Move a built-in scorer to the GPU, as a PyTorch module. A user's module is built where it will run."""
    if gpu is not None and isinstance(scorer, Network):
        return _module_scorer(scorer.settings).from_network(scorer, gpu)
    return scorer


def _module_scorer(settings: ScorerSettings) -> "type[ModuleScorer]":
    from_extra("hf" if settings.imported else "torch", "torch")
    from seqtrain.scorers.module_scorer import ModuleScorer

    return ModuleScorer


def set_precision(scorer: Runnable, precision: Precision, is_frozen: bool = False) -> None:
    """Make a scorer compute in this precision. Where the CPU cannot, say so and stay in float32.

    The weights of one that `is_frozen` will not change, and so are packed only once.
    """
    tile = tile_for(precision)
    if not isinstance(scorer, Network) and precision in ("float32", "bf16"):
        scorer.autocasts = precision == "bf16"
        if scorer.autocasts and scorer.is_on_host and not tile:
            log.warning("this CPU lacks AVX-512 BF16, so autocast may be far slower than float32")
    elif not (isinstance(scorer, Network) or (scorer.settings.imported and scorer.is_on_host)):
        raise InputError(f"--precision {precision} is for the built-in scorers and imported models, on a CPU")
    elif tile is None:
        instead = "; --precision int16 would be faster" if precision == "bf16" and tile_for("int16") else ""
        log.warning("this CPU has no %s instructions, so the scorer runs in float32%s", precision, instead)
    elif isinstance(scorer, Network):
        scorer.compute_with(tile)
    else:
        from seqtrain.scorers.pretrained.tiled_linear import compute_with, search_products

        compute_with(scorer.module, tile, is_frozen)
        if is_frozen:
            scorer.module.prepare_to_recognise()
            if scorer.joint:
                scorer.joint.search_products = search_products(scorer.joint, tile)
    if isinstance(scorer, Network) and is_frozen:
        scorer.freeze()
