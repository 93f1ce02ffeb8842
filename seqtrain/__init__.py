"""Sequence training for speech recognisers. The public Python interface is `__all__`, here and in `torch`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seqtrain.api import Recogniser
    from seqtrain.criteria.ctc_loss import ctc_loss
    from seqtrain.criteria.protocol import Criterion, Derivative
    from seqtrain.util.errors import Skip

__all__ = ["Criterion", "Derivative", "Recogniser", "Skip", "ctc_loss"]

_HOMES = {
    "Criterion": "criteria.protocol",
    "Derivative": "criteria.protocol",
    "Recogniser": "api",
    "Skip": "util.errors",
    "ctc_loss": "criteria.ctc_loss",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `seqtrain --help` loads neither numpy nor numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'seqtrain' has no attribute {name!r}")
    return getattr(import_module(f"seqtrain.{_HOMES[name]}"), name)
