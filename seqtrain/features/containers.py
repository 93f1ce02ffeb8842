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
# MP3 with a tag, MP4 and its kin, Matroska, AVI, Windows Media, Flash, MPEG's program stream, and AMR.
_MEDIA_MARK = rb"ID3|.{4}(?:ftyp|moov|mdat)|\x1aE\xdf\xa3|RIFF.{4}AVI |0&\xb2u|FLV\x01|\0\0\x01\xba|#!AMR"
_MPEG_SYNC = rb"\xff[\xe0-\xff]"  # of an MP3 or AAC frame, but also a likely sample
_SOUND_MARK = rb"RIF[FX]|RF64|fLaC|OggS|NIST_1A|FORM|caff"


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

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position


@dataclass(frozen=True)
class Container:
    data: ByteRange  # for the decoder
    samples: int | None = None  # as the header states, where the decoder does not pass that on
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
    return Container(file)


def is_media(head: bytes) -> bool:
    """Say by its first bytes whether a file is one for FFmpeg."""
    return bool(re.match(rb"%b|%b" % (_MEDIA_MARK, _MPEG_SYNC), head, re.DOTALL))


def has_header(head: bytes) -> bool:
    """Tell the start of a file from raw samples."""
    bare_mp3 = rb"%b.{2,400}(?:Xing|Info|LAME)" % _MPEG_SYNC
    return bool(re.match(rb"%b|%b|%b" % (_SOUND_MARK, _MEDIA_MARK, bare_mp3), head, re.DOTALL))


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
