"""Temporary files. When their disk is full, the error must name it, and not the file that was being read."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from seqtrain.util.errors import InputError


class ScratchFailure(InputError):
    """It is no fault of the input, so nothing is skipped for it."""

    def __init__(self, cause: object) -> None:
        folder = tempfile.tempdir or "any of the usual folders"
        super().__init__(f"cannot write a temporary file in {folder}: {cause}; set TMPDIR to a folder with room")


@contextmanager
def writing_scratch() -> Iterator[None]:
    """Stand around code whose only writes go to temporary files."""
    try:
        yield
    except OSError as error:
        raise ScratchFailure(error.strerror or error) from None
