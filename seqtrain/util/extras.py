"""Libraries that only some commands need."""

from importlib import import_module
from typing import Any

from seqtrain.util.errors import InputError


def from_extra(extra: str, module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InputError(f'this needs {module}: in the seqtrain checkout, run pip install ".[{extra}]"') from None
