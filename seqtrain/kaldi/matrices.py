"""Float matrices and vectors. kaldiio writes the binary forms."""

import io
import logging
import math
import re
import struct
from functools import partial

import numpy as np
from kaldiio import matio

from seqtrain.kaldi.codec import Codec, check_shape, numbers, shown, spelled
from seqtrain.kaldi.compressed import read_compressed
from seqtrain.kaldi.source import BINARY, Source
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError
from seqtrain.util.files import decode, rows

log = logging.getLogger(__name__)

_CLOSE = re.compile(rb"[\]\0]")
_RANGE = r"(?:([0-9]{1,10}):([0-9]{1,10})|:)"
_ROWS_AT = {b"FM ": 6, b"DM ": 6, b"CM ": 13, b"CM2": 14, b"CM3": 14}  # bytes from the start
_RANGE_SLACK = 3  # rows that Kaldi lets a range run over, for the rounding of segment times


def read_binary_array(source: Source, ndim: int) -> Floats:
    """Read a matrix or vector without the binary marker, as it stands inside a model."""
    kind = source.peek(3)
    if kind in (b"CM ", b"CM2", b"CM3") and ndim == 2:
        return read_compressed(source, kind)
    if kind not in ((b"FV ", b"DV ") if ndim == 1 else (b"FM ", b"DM ")):
        raise InputError(f"not a Kaldi {'matrix' if ndim == 2 else 'vector'}: it starts with {shown(source.peek(4))}")
    head = source.unpack("<3x" + "bi" * ndim)
    shape = head[1::2]
    check_shape(shape, well_marked=head[0] == head[-2] == 4)
    return source.own_array(np.float64 if kind.startswith(b"D") else np.float32, math.prod(shape)).reshape(shape)


def read_text_array(source: Source, ndim: int) -> Floats:
    source.more()
    if not source.accept(b"["):
        raise InputError(f"not a Kaldi {'matrix' if ndim == 2 else 'vector'}: it starts with {shown(source.peek(4))}")
    text = decode(source.until(_CLOSE))
    if not source.accept(b"]"):
        raise InputError("cut short: there is no closing ]")
    lines = [row for _, row in rows(text)]
    if ndim == 1 and len(lines) > 1:
        raise InputError(f"expected a vector, found a matrix of {len(lines)} rows")
    for number, row in enumerate(lines):
        if len(row) != len(lines[0]):
            raise InputError(f"row {number} has {len(row)} columns, but row 0 has {len(lines[0])}")
    values = numbers((word for row in lines for word in row), np.float32)
    return values if ndim == 1 else values.reshape(len(lines), len(lines[0]) if lines else 0)


def _read(source: Source, ndim: int) -> Floats:
    return read_binary_array(source, ndim) if source.accept(BINARY) else read_text_array(source, ndim)


def rows_ahead(source: Source) -> int | None:
    """Tell the height of the binary matrix that comes next, without reading it."""
    if source.peek(1) != BINARY[:1]:
        return None
    head = source.peek(18)
    at = _ROWS_AT.get(head[2:5])
    return int.from_bytes(head[at : at + 4], "little", signed=True) if at else None


def float_matrix_header(rows: int, columns: int) -> bytes:
    """Give what stands before the values of a binary float32 matrix."""
    return BINARY + b"FM " + struct.pack("<bibi", 4, rows, 4, columns)


def _to_binary(array: Floats, compress: bool = False) -> bytes:
    if array.size == 0:
        # Kaldi has no 0 x N.
        array = array.reshape((0,) * array.ndim)
        compress = False
    if array.ndim == 2 and array.dtype == np.float32 and not compress:  # the usual case, with one copy
        return b"".join([float_matrix_header(*array.shape), np.ascontiguousarray(array).data])
    if compress and not np.isfinite(array).all():
        raise InputError("a matrix with NaN or infinity cannot be compressed")
    stream = io.BytesIO()
    matio.write_array(
        stream, array.astype(np.float32) if compress else array, compression_method=1 if compress else None
    )
    return stream.getvalue()


def _vector_text(vector: Floats) -> str:
    return " ".join([" [", *spelled(vector), "]\n"])


def _matrix_text(matrix: Floats) -> str:
    return " [" + "".join(f"\n  {' '.join(spelled(row))} " for row in matrix) + "]\n" if matrix.size else " [ ]\n"


def _cut(matrix: Floats, ranges: str) -> Floats:
    """Apply a range: `first:last` for rows, then optionally for columns; both ends are included."""
    if not (match := re.fullmatch(f"{_RANGE}(?:,{_RANGE})?", ranges)):
        raise InputError(f"expected a range such as [0:9] or [0:9,2:4], found [{ranges}]")
    height, width = matrix.shape
    whole = 0, height - 1, 0, width - 1
    top, bottom, left, right = (int(given or usual) for given, usual in zip(match.groups(), whole, strict=True))
    if not (top <= bottom < height + _RANGE_SLACK and top < height and left <= right < width):
        raise InputError(f"the range [{ranges}] does not fit a matrix of {height} x {width}")
    if bottom >= height:
        log.warning("the range [%s] is clipped to a matrix of %d rows", ranges, height)
    return matrix[top : bottom + 1, left : right + 1].copy()


MATRIX: Codec[Floats] = Codec("matrix", partial(_read, ndim=2), _to_binary, _matrix_text, _cut)
COMPRESSED_MATRIX: Codec[Floats] = Codec("matrix", MATRIX.read, partial(_to_binary, compress=True), _matrix_text, _cut)
VECTOR: Codec[Floats] = Codec("vector", partial(_read, ndim=1), _to_binary, _vector_text)
