"""The table values that take one line in text: integer vectors, posteriors and single numbers."""

import re
import struct

import numpy as np

from seqtrain.kaldi.codec import Codec, numbers, shown, spelled
from seqtrain.kaldi.source import BINARY, Source
from seqtrain.kaldi.tokens import TokenReader
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError
from seqtrain.util.files import fields

Posterior = list[list[tuple[int, float]]]  # for each frame, (id, weight) pairs

# In binary, every number stands behind a byte that gives its size.
_INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])
_PAIR = np.dtype([("id_size", "u1"), ("id", "<i4"), ("weight_size", "u1"), ("weight", "<f4")])


def _integer(value: int) -> bytes:
    return struct.pack("<bi", 4, value)


def _length(tokens: TokenReader, kind: str) -> int:
    if tokens.source.peek(1) != b"\4":
        raise InputError(f"not {kind}: it starts with {shown(tokens.source.peek(4))}")
    return tokens.count()


def _read_integers(source: Source) -> Ints:
    tokens = TokenReader(source)
    if not tokens.binary:
        if "[" in (line := source.line()):
            raise InputError("not an integer vector: brackets mean posteriors or floats")
        return numbers(fields(line), np.int32)
    items = source.array(_INTEGER, _length(tokens, "an integer vector"))
    # A posterior begins just like an integer vector, but has more numbers than its length says.
    if items.tobytes()[::5].strip(b"\4") or source.peek(1) == b"\4":
        raise InputError("not an integer vector: it looks like posteriors, or is damaged")
    return items["value"].astype(np.int32)


def _integers_binary(values: Ints) -> bytes:
    items = np.empty(len(values), _INTEGER)
    items["size"] = 4
    items["value"] = values
    return BINARY + _integer(len(values)) + items.tobytes()


def _read_posterior(source: Source) -> Posterior:
    tokens = TokenReader(source)
    if tokens.binary:
        return [_binary_frame(tokens) for _ in range(_length(tokens, "a posterior"))]
    line = source.line()
    frames = [fields(frame) for frame in re.findall(r"\[([^][]*)\]", line)]
    if re.sub(r"\[[^][]*\]", "", line).strip() or any(len(frame) % 2 for frame in frames):
        raise InputError("not a posterior: expected [ id weight ... ] for each frame")
    return [
        list(zip(numbers(frame[::2], np.int32).tolist(), numbers(frame[1::2], np.float32).tolist(), strict=True))
        for frame in frames
    ]


def _binary_frame(tokens: TokenReader) -> list[tuple[int, float]]:
    pairs = np.frombuffer(tokens.source.take(_length(tokens, "a posterior") * _PAIR.itemsize), _PAIR)
    if (pairs["id_size"] != 4).any() or (pairs["weight_size"] != 4).any():
        raise InputError("not a posterior, or a damaged one")
    return pairs[["id", "weight"]].tolist()


def _posterior_binary(posterior: Posterior) -> bytes:
    frames = (
        _integer(len(frame)) + b"".join(struct.pack("<bibf", 4, i, 4, w) for i, w in frame) for frame in posterior
    )
    return BINARY + _integer(len(posterior)) + b"".join(frames)


def _posterior_text(posterior: Posterior) -> str:
    frames = ("".join(f"{i} {spelled([np.float32(w)])[0]} " for i, w in frame) for frame in posterior)
    return "".join(f"[ {frame}] " for frame in frames) + "\n"


INT_VECTOR: Codec[Ints] = Codec(
    "int-vector", _read_integers, _integers_binary, lambda values: "".join(f"{i} " for i in values.tolist()) + "\n"
)
POSTERIOR: Codec[Posterior] = Codec("posterior", _read_posterior, _posterior_binary, _posterior_text)
FLOAT: Codec[float] = Codec(
    "float",
    lambda source: TokenReader(source).real(),
    lambda value: BINARY + struct.pack("<bf", 4, value),
    lambda value: f"{value:.9g}\n",
)
