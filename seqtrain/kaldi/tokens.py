"""The tokens and numbers of Kaldi's serialised objects, in text or binary."""

import numpy as np
from numpy.typing import DTypeLike

from seqtrain.kaldi.codec import numbers, shown
from seqtrain.kaldi.matrices import read_binary_array, read_text_array
from seqtrain.kaldi.source import BINARY, Source
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError


class TokenReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.binary = source.accept(BINARY)

    def token(self) -> str:
        if not (word := self.source.word()):
            raise InputError("cut short")
        self.source.accept(b" ")
        return word.decode("ascii", "replace")

    def expect(self, *wanted: str) -> str:
        if (found := self.token()) not in wanted:
            raise InputError(f"expected {' or '.join(wanted)}, found {shown(found)}")
        return found

    def at_token(self) -> bool:
        """Say whether a <Token> comes next, and not a number or an array."""
        return (self.binary or self.source.more()) and self.source.peek(1) == b"<"

    def _number(self, layouts: dict[int, str], dtype: DTypeLike) -> int | float:
        if not self.binary:
            return numbers([self.token()], dtype)[0]
        (size,) = self.source.take(1)
        if size not in layouts:
            raise InputError(f"damaged: expected a number at byte {self.source.position - 1}")
        return self.source.unpack(layouts[size])[0]

    def integer(self) -> int:
        return int(self._number({4: "<i"}, np.int32))

    def real(self) -> float:
        return float(self._number({4: "<f", 8: "<d"}, np.float32))

    def count(self) -> int:
        """Read the number of items that follow, each of at least one byte."""
        count = self.integer()
        self.source.expect_room(count)
        return count

    def integers(self) -> Ints:
        if self.binary:
            return np.frombuffer(self.source.take(4 * self.count()), "<i4")
        self.expect("[")
        return numbers(iter(self.token, "]"), np.int32)

    def array(self, ndim: int) -> Floats:
        return (read_binary_array if self.binary else read_text_array)(self.source, ndim)
