"""`seqtrain copy`."""

import logging
from typing import Any

from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.fsts import FST
from seqtrain.kaldi.lattices import LATTICE
from seqtrain.kaldi.matrices import COMPRESSED_MATRIX, MATRIX, VECTOR
from seqtrain.kaldi.sequences import INT_VECTOR, POSTERIOR
from seqtrain.kaldi.specifiers import is_specifier
from seqtrain.kaldi.tables import read_object, read_table
from seqtrain.kaldi.writing import write_object, write_table
from seqtrain.util.errors import InputError

log = logging.getLogger(__name__)

_ALL: list[Codec[Any]] = [MATRIX, VECTOR, INT_VECTOR, POSTERIOR, LATTICE, FST]
CODECS = {codec.name: codec for codec in _ALL}


def copy(kind: str, source: str, target: str, *, compress: bool = False, text: bool = False) -> None:
    """Copy a table to a table, or one bare object to another if neither name is a specifier."""
    if compress and kind != "matrix":
        raise InputError("--compress is for matrices")
    codec = COMPRESSED_MATRIX if compress else CODECS[kind]
    if not is_specifier(source) and not is_specifier(target):
        write_object(target, codec, read_object(source, codec), binary=not text)
        return
    if text:
        raise InputError("--text is for a bare object; a table takes ark,t:")
    count = 0
    with write_table(target, codec) as write:
        for key, value in read_table(source, codec):
            write(key, value)
            count += 1
        if count == 0:
            raise InputError(f"{source}: holds no entries")
    log.info("copied %d entries", count)
