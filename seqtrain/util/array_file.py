"""The container of seqtrain's own files: an uncompressed zip of one JSON header and .npy arrays, never a pickle."""

import errno
import io
import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from seqtrain.util.errors import InputError, located
from seqtrain.util.files import whole_file
from seqtrain.util.settings import convert

T = TypeVar("T")

# What zipfile, json and numpy raise for a damaged file.
_DAMAGE = zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, LookupError, OSError, RuntimeError, ValueError
_LARGE_MEMBER = 1 << 30  # bytes


class NewerFormat(InputError):
    """The file is sound, and this release is too old for it."""


def check_version(fields: object, newest: int) -> None:
    """Refuse a JSON object whose `format_version` is not one of 1 to `newest`."""
    version = convert(fields, dict).get("format_version")
    if version not in range(1, newest + 1):
        kind = NewerFormat if isinstance(version, int) and version > newest else InputError
        raise kind(f"its format version is {version}, and this seqtrain reads up to version {newest}; upgrade")


class Contents:
    """The header and the arrays of an open file. Arrays are read-only, and checked as they are read."""

    def __init__(self, archive: zipfile.ZipFile, header_name: str, newest: int) -> None:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise zipfile.BadZipFile("its members are compressed")
        self._archive = archive
        self._fields = json.loads(archive.read(header_name))
        check_version(self._fields, newest)
        self.unread = {name.removesuffix(".npy") for name in archive.namelist() if name != header_name}

    def header(self, kind: type[T]) -> T:
        return convert(self._fields, kind)

    def array(self, name: str, dtype: DTypeLike, *shape: int) -> np.ndarray:
        """Read an array of this shape, or with no shape a vector of any length."""
        values = self.any_shape(name, dtype)
        if values.shape != (shape or (values.size,)):
            raise InputError(f"damaged: {name} is {values.dtype} {values.shape}")
        return values

    def optional(self, name: str, dtype: DTypeLike, *shape: int) -> np.ndarray | None:
        return self.array(name, dtype, *shape) if name in self.unread else None

    def any_shape(self, name: str, dtype: DTypeLike) -> np.ndarray:
        self.unread.discard(name)
        data = self._archive.read(f"{name}.npy")
        stream = io.BytesIO(data)
        np.lib.format.read_magic(stream)
        shape, is_transposed, stored_type = np.lib.format.read_array_header_1_0(stream)
        if stored_type != dtype or is_transposed:
            raise InputError(f"damaged: {name} is {stored_type} {shape}")
        values = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)
        if not np.isfinite(values).all():
            raise InputError(f"damaged: {name} holds NaN or infinity")
        return values


@dataclass(frozen=True)
class ArrayFile:
    """One kind of file. Its header has a `format_version`."""

    noun: str
    newest_version: int
    hint: str = ""  # for a file that is not of this kind

    def write(self, path: Path, header: msgspec.Struct, arrays: Mapping[str, np.ndarray | None]) -> None:
        with whole_file(path) as file, zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has a fixed date, so equal contents make equal files.
            archive.writestr(zipfile.ZipInfo(f"{self.noun}.json"), msgspec.json.format(msgspec.json.encode(header)))
            for name, array in arrays.items():
                if array is None:
                    continue
                if not np.isfinite(array).all():
                    raise InputError(f"{path}: not written, because {name} holds NaN or infinity")
                with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes >= _LARGE_MEMBER) as member:
                    np.save(member, np.asarray(array, order="C"), allow_pickle=False)

    @contextmanager
    def read(self, path: Path) -> Iterator[Contents]:
        """Open a file. Damage is an InputError; a failure of the disk, which may pass, stays an OSError."""
        with located(path):
            if not path.exists():
                raise InputError(f"no such {self.noun}")
            try:
                with zipfile.ZipFile(path) as archive:
                    yield Contents(archive, f"{self.noun}.json", self.newest_version)
            except InputError:
                raise
            except _DAMAGE as error:
                if failure := _system_failure(error):
                    raise OSError(failure.errno, failure.strerror, str(path)) from error
                raise InputError(f"not a seqtrain {self.noun}, or a damaged one ({error}){self.hint}") from None


def _system_failure(error: BaseException) -> OSError | None:
    """Find an error of the system, which zipfile may have wrapped. EINVAL only means a damaged offset."""
    for each in error, error.__context__:
        if isinstance(each, OSError) and each.errno not in (None, errno.EINVAL):
            return each
    return None
