"""What an audio file's header says of its length, against what the file holds.

libsndfile trusts whichever is shorter, and says nothing. So the headers are checked here, and mended in memory.
"""

import io
import os
import re
import struct
from dataclasses import dataclass

from seqtrain.util.errors import InputError

TRIFLE_BYTES = 256  # under a frame of audio

_HEAD_BYTES = 4096
_OGG_PAGE_BYTES = 1 << 16
_MP3_RATES = 44100, 48000, 32000  # of MPEG-1; the later versions halve and quarter them


class ByteRange(io.RawIOBase):
    """A part of an open file as a file of its own, perhaps with other bytes in front."""

    def __init__(self, descriptor: int, start: int, size: int, head: bytes = b"") -> None:
        self.descriptor = descriptor
        self.start = start
        self.head = head
        self.size = len(head) + size
        self._position = 0

    def part(self, start: int, end: int, head: bytes = b"") -> "ByteRange":
        return ByteRange(self.descriptor, self.start + start, end - start, head)

    def at(self, position: int, count: int) -> bytes:
        count = max(0, min(count, self.size - position))
        from_head = self.head[position : position + count]
        offset = self.start + max(0, position - len(self.head))
        return from_head + os.pread(self.descriptor, count - len(from_head), offset)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        self._position = max(0, origin + offset)
        return self._position

    def tell(self) -> int:
        return self._position


@dataclass(frozen=True)
class Container:
    data: ByteRange  # for the decoder
    samples: int | None = None  # as the header states, where the decoder does not pass that on
    length_is_a_guess: bool = False  # the decoder's
    added_samples: int = 0  # at the start, by a mended header
    cut_short: str | None = None
    doubt: str | None = None


def inspect(file: ByteRange, in_archive: bool) -> Container:
    """Check one recording. In an archive, `file` runs on past its end."""
    head = file.at(0, _HEAD_BYTES)
    if head[:4] in (b"RIFF", b"RIFX") and head[8:12] == b"WAVE":
        return _wave(file, in_archive)
    if head.startswith(b"NIST_1A"):
        return _sphere(file, head, in_archive)
    if in_archive:
        return Container(file)
    if head.startswith(b"OggS"):
        return _ogg(file, head)
    return _mp3(file) or Container(file)


def is_stand_in(length: int) -> bool:
    """Say whether a length is one of those that a program writes to a pipe, before it knows the true one."""
    return abs(length - 2**31) <= 2**24 or 2**32 - 2**16 <= length < 2**32 or length >= 2**62


def _wave(file: ByteRange, in_archive: bool) -> Container:
    length = struct.Struct(">I" if file.at(3, 1) == b"X" else "<I")
    position = 12
    while len(header := file.at(position, 8)) == 8:
        (stated,) = length.unpack(header[4:])
        position += 8
        if header[:4] == b"data":
            break
        position += stated + stated % 2
    else:
        return Container(file)  # the decoder will say what is wrong

    held = file.size - position
    if stated > held + TRIFLE_BYTES and not is_stand_in(stated):
        return Container(file, cut_short=f"its header promises {stated:,} bytes of samples, and there are {held:,}")
    if in_archive:
        return Container(file.part(0, position + min(stated, held)))
    if stated >= held or _only_tags_follow(file, position + stated, length):
        return Container(file)

    head = file.at(0, position - 4) + length.pack(held)
    head = head[:4] + length.pack(file.size - 8) + head[8:]
    doubt = f"its header counts only {stated:,} of {held:,} bytes of samples; all are read" if stated else None
    return Container(file.part(position, file.size, head), doubt=doubt)


def _only_tags_follow(file: ByteRange, position: int, length: struct.Struct) -> bool:
    while file.size - position > TRIFLE_BYTES:
        position += file.at(position, 1) == b"\0"  # the padding after a chunk of odd length
        header = file.at(position, 8)
        if header[:4] == b"RIFF":
            raise InputError("it is several WAV files joined end to end")
        if header.startswith((b"ID3", b"LIST", b"APETAGEX")):
            return True
        position += 8 + length.unpack(header[4:])[0]
        if not re.fullmatch(rb"[ -~]{4}", header[:4]) or position > file.size:
            return False
    return True


def _sphere(file: ByteRange, head: bytes, in_archive: bool) -> Container:
    if b"shorten" in head[:1024]:
        raise InputError("it has shorten compression, which wav.scp must unpack: sph2pipe -f wav FILE |")
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -(?:i|s1) ([0-9]{1,18})\b", head[:1024])}
    samples = fields.get(b"sample_count")
    header_bytes = re.match(rb"NIST_1A\s+([0-9]{1,9})", head)
    if in_archive and samples and header_bytes:
        size = int(header_bytes[1]) + samples * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 2)
        file = file.part(0, min(size, file.size))
    return Container(file, samples)


def _ogg(file: ByteRange, head: bytes) -> Container:
    """Look at the last page, which must be whole, close the stream, and belong to the first one."""
    tail = file.at(max(0, file.size - _OGG_PAGE_BYTES), _OGG_PAGE_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        return Container(file, cut_short="it ends inside a page")
    serial_number = page[14:18]
    if not re.search(rb"OggS\0.{9}" + re.escape(serial_number), head, re.DOTALL):
        raise InputError("it is several Ogg streams joined end to end")
    closes_stream = page[5] & 4
    return Container(file, doubt=None if closes_stream else "it has no end mark, and may be cut short")


def _mp3(file: ByteRange) -> Container | None:
    """Make the decoder read all frames, where no Xing frame counts them, or where more follow those that it counts.

    The decoder stops at a length that it guesses from the first frame. So that becomes a silent one of the least size.
    """
    start = 0
    while (tag := file.at(start, 10)).startswith(b"ID3") and len(tag) == 10:
        start += 10 + sum(byte << 7 * i for i, byte in enumerate(reversed(tag[6:])))
    start += len(padding := file.at(start, _HEAD_BYTES)) - len(padding.lstrip(b"\0"))
    frame = file.at(start, 64)
    is_layer_3 = len(frame) == 64 and frame[0] == 0xFF and frame[1] & 0xE6 == 0xE2
    if not is_layer_3 or frame[2] & 0x0C == 0x0C or frame[2] >> 4 == 0:
        return None
    if xing := re.search(rb"(?:Xing|Info)\0\0\0(.)(.{4})(.{4})", frame, re.DOTALL):
        flags = xing[1][0]
        end = start + int.from_bytes(xing[3]) if flags & 3 == 3 else file.size
        more_follows = re.match(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff])", file.at(end, 140), re.DOTALL)
        if flags & 1 and any(xing[2]) and not more_follows:
            return None

    is_mpeg_1 = frame[1] & 0x18 == 0x18
    rate = _MP3_RATES[frame[2] >> 2 & 3] // {0x18: 1, 0x10: 2}.get(frame[1] & 0x18, 4)
    samples, lowest_bit_rate = (1152, 32000) if is_mpeg_1 else (576, 8000)
    header = bytes([0xFF, frame[1] | 1, frame[2] & 0x0C | 0x10, frame[3]])
    silent_frame = header.ljust(samples * lowest_bit_rate // 8 // rate, b"\0")
    return Container(file.part(start, file.size, silent_frame), length_is_a_guess=True, added_samples=samples)
