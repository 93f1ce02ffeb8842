"""A byte stream with look-ahead, which never trusts a size that it has read."""

import codecs
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from seqtrain.util.errors import InputError
from seqtrain.util.files import decode, with_plain_line_ends

BINARY = b"\0B"
MAX_OBJECT_BYTES = 1 << 32
MAX_WORD_BYTES = 4096

_BLOCK = 1 << 15
_TEXT_BLOCK = 1 << 22
_LARGEST_BLOCK = 1 << 24
_BLANK = re.compile(rb"\s")
_NOT_BLANK = re.compile(rb"\S")
_NEWLINE = re.compile(rb"\n")


class Source:
    """`read(n)` gives up to n bytes, and none at the end. `size`, where known, is the position of the end."""

    def __init__(self, read: Callable[[int], bytes], position: int = 0, size: int | None = None) -> None:
        self._read = read
        self._size = size
        self._buffer = b""
        self._at = 0
        self.position = position
        self.exhausted = False

    def _fill(self, wanted: int) -> None:
        """Read until so many bytes are held. Memory grows with the bytes that really arrive."""
        held = len(self._buffer) - self._at
        if held >= wanted or self.exhausted:
            return
        blocks = [self._buffer[self._at :]] if held else []
        while held < wanted and not self.exhausted:
            blocks.append(self._read(min(max(wanted - held, _BLOCK), _LARGEST_BLOCK)))
            held += len(blocks[-1])
            self.exhausted = not blocks[-1]
        self._buffer = b"".join(blocks)
        self._at = 0

    def peek(self, count: int) -> bytes:
        """Show the next `count` bytes, or fewer at the end."""
        if self._at + count > len(self._buffer):
            self._fill(count)
        return self._buffer[self._at : self._at + count]

    def view(self, count: int) -> memoryview:
        """Show at least the next `count` bytes, or fewer at the end, with no copy."""
        self._fill(count)
        return memoryview(self._buffer)[self._at :]

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """Pass over `pattern` if it comes next and has all arrived. It is a short cut."""
        if found := pattern.match(self._buffer, self._at):
            self.position += found.end() - self._at
            self._at = found.end()
        return found

    def expect_room(self, count: int) -> None:
        if count < 0 or count > MAX_OBJECT_BYTES:
            raise InputError(f"damaged: a header asks for {count:,} bytes (the limit is {MAX_OBJECT_BYTES:,})")
        if self._size is not None and count > self._size - self.position:
            raise InputError(
                f"cut short: {count:,} bytes are needed, and {max(self._size - self.position, 0):,} are left"
            )

    def skip(self, count: int) -> None:
        if not 0 <= count <= len(self._buffer) - self._at:
            self.expect_room(count)
            if (left := len(self.view(count))) < count:
                raise InputError(f"cut short: {count:,} bytes are needed, and {left:,} are left")
        self._at += count
        self.position += count

    def take(self, count: int) -> bytes:
        self.skip(count)
        return self._buffer[self._at - count : self._at]

    def array(self, dtype: DTypeLike, count: int) -> np.ndarray:
        """Take an array that is read-only, and perhaps unaligned."""
        size = count * np.dtype(dtype).itemsize
        self.skip(size)
        return np.frombuffer(self._buffer, dtype, count, self._at - size)

    def own_array(self, dtype: DTypeLike, count: int) -> np.ndarray:
        """Do as `array(...).copy()`, with one copy fewer from a file."""
        size = count * np.dtype(dtype).itemsize
        held = len(self._buffer) - self._at
        if self._size is None or size <= held:
            return self.array(dtype, count).copy()
        self.expect_room(size)
        values = np.empty(size, np.uint8)
        values[:held] = self.array(np.uint8, held)
        values[held:] = self.array(np.uint8, size - held)
        return values.view(dtype)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def accept(self, marker: bytes) -> bool:
        """Pass over `marker` if it comes next."""
        # Byte by byte, so that a pipe is not kept waiting for bytes that cannot matter.
        while len(held := self._buffer[self._at : self._at + len(marker)]) < len(marker):
            if self.exhausted or not marker.startswith(held):
                return False
            self._fill(len(held) + 1)
        if held == marker:
            self.skip(len(marker))
        return held == marker

    def until(self, pattern: re.Pattern[bytes], limit: int = MAX_OBJECT_BYTES) -> bytes:
        """Take everything before the next byte that matches, or before the end."""
        parts = []
        length = 0
        while self.peek(1):
            match = pattern.search(self._buffer, self._at)
            parts.append(self.take((match.start() if match else len(self._buffer)) - self._at))
            length += len(parts[-1])
            if length > limit:
                raise InputError(f"damaged: a field runs past {limit:,} bytes")
            if match:
                break
        return b"".join(parts)

    def more(self) -> bool:
        """Pass over white space, and say whether anything follows."""
        self.until(_NOT_BLANK)
        return bool(self.peek(1))

    def word(self) -> bytes:
        self.more()
        self.accept(codecs.BOM_UTF8)
        return self.until(_BLANK, MAX_WORD_BYTES)

    def line(self) -> str:
        line = self.until(_NEWLINE)
        self.accept(b"\n")
        return decode(line)

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Yield the text that is left in blocks, each with its first line's number. Every line ends in a newline."""
        number = 1
        while block := self.take(len(self.peek(_TEXT_BLOCK))) + self.until(_NEWLINE):
            if self.accept(b"\n"):
                block += b"\n"
            text = with_plain_line_ends(decode(block, first_line=number))
            if not text.endswith("\n"):
                text += "\n"
            yield number, text
            number += text.count("\n")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that is left, holding only a block at a time."""
        for first, text in self.blocks():
            yield from enumerate(text.split("\n")[:-1], first)

    def rest(self) -> bytes:
        """Take all that is left, and refuse more than MAX_OBJECT_BYTES. A file's size tells that with no reading."""
        is_too_long = self._size is not None and self._size - self.position > MAX_OBJECT_BYTES
        if is_too_long or len(self.view(MAX_OBJECT_BYTES + 1)) > MAX_OBJECT_BYTES:
            raise InputError(f"it is longer than the limit of {MAX_OBJECT_BYTES:,} bytes")
        return self.take(len(self.view(0)))

    def drain(self, into: Callable[[bytes], object] = len) -> None:
        while block := self.peek(_BLOCK):
            into(self.take(len(block)))
