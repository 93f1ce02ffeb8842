"""Code that the user names as `module:attr`."""

import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqtrain.util.errors import InputError


def named_object(name: str) -> Any:
    """Import `module:attr`, looking in the working directory after everything that is installed."""
    if "" not in sys.path:
        sys.path.append("")
    return pkgutil.resolve_name(name)


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turn a fault in such code into one line that says where it is. `--traceback` shows the rest."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} failed{_place_of(error)}: {type(error).__name__}: {error}") from error


def _place_of(error: Exception) -> str:
    """Name the innermost line that is not PyTorch's own."""
    if isinstance(error, ImportError | SyntaxError):
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "/torch/" not in each.filename), frames[-1])
    return f" at {frame.filename}:{frame.lineno}"
