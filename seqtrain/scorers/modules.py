"""Building the PyTorch module that a scorer's settings name, and reading what it declares."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import nn

from seqtrain.scorers.conformer import Conformer
from seqtrain.scorers.pretrained.families import pretrained_scorer
from seqtrain.scorers.settings import CONFORMER, IMPORTED, ScorerSettings
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra
from seqtrain.util.plugins import named_object


def build_module(settings: ScorerSettings, inputs: int, outputs: int, output_names: Sequence[str] | None) -> nn.Module:
    """Import and call the factory that `settings` names, if any, so the name must come from the user."""
    if settings.name == CONFORMER:
        return Conformer(settings, inputs, outputs)
    if settings.name == IMPORTED:
        return pretrained_scorer(settings, outputs)

    factory = named_object(settings.name)
    options = dict(settings.options or {})
    if output_names is not None and _takes(factory, "output_names"):
        options.setdefault("output_names", list(output_names))
    module = factory(inputs, outputs, **options)
    if not isinstance(module, nn.Module):
        raise InputError(f"scorer {settings.name}: it must return an nn.Module, not a {type(module).__name__}")
    return module


def weights_to_come(settings: ScorerSettings) -> AbstractContextManager[None]:
    """Spare a large imported model the time and the memory of random weights that would be replaced at once."""
    return from_extra("hf", "transformers.initialization").no_init_weights() if settings.imported else nullcontext()


def forward_takes(module: nn.Module, parameter: str) -> bool:
    return _takes(_unwrapped(module).forward, parameter)


def declared_subsampling(module: nn.Module) -> Subsampling:
    """Read the attribute `subsampling`. One that is no pair of numbers, such as a layer, declares nothing."""
    match getattr(_unwrapped(module), "subsampling", None):
        case Subsampling(stride, span) | (int(stride), int(span)):
            if min(stride, span) < 1:
                raise InputError(f"subsampling: expected a stride and a span of at least 1, found {stride} and {span}")
            return Subsampling(stride, span)
    return NO_SUBSAMPLING


def _takes(function: object, parameter: str) -> bool:
    try:
        return callable(function) and parameter in inspect.signature(function).parameters
    except ValueError:  # it is written in C
        return False


def _unwrapped(module: nn.Module) -> nn.Module:
    """Find the module inside `torch.compile` and `DataParallel`, whose own `forward` takes any arguments."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return module if compiled is None else _unwrapped(compiled)
