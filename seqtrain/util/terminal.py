"""Stdout as bytes. On a terminal, nothing that is written can act on it."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from seqtrain.util.text import printable


class _SpelledOut(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._stream.write(printable(self._decoder.decode(bytes(data)), but="\n\t").encode())
        self._stream.flush()
        return len(data)


@contextmanager
def standard_output() -> Iterator[BinaryIO]:
    stream = sys.stdout.buffer
    yield cast(BinaryIO, _SpelledOut(stream)) if stream.isatty() else stream
    stream.flush()
