"""Libraries that only some commands need."""

from importlib import import_module
from types import ModuleType

from seqtrain.util.errors import InputError


def from_extra(extra: str, module: str) -> ModuleType:
    """Import a module, or say which of seqtrain's extras installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InputError(f'this needs {module}: in the seqtrain checkout, run pip install ".[{extra}]"') from None
