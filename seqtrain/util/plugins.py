"""Code that the user names as `module:attr`."""

import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqtrain.util.errors import InputError


def named_object(name: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # the working directory, after everything installed
    return pkgutil.resolve_name(name)


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turn a fault in such code into one line that says where it is."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((each for each in reversed(frames) if "/torch/" not in each.filename), frames[-1])
        place = "" if isinstance(error, ImportError | SyntaxError) else f" at {frame.filename}:{frame.lineno}"
        raise InputError(f"{what} failed{place}: {type(error).__name__}: {error}") from None
