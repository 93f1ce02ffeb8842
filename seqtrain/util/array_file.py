"""The container of seqtrain's own files: an uncompressed zip of one JSON header and .npy arrays, never a pickle."""

import errno
import io
import json
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from seqtrain.util.errors import InputError, located
from seqtrain.util.guard import Kind, note_input
from seqtrain.util.outputs import whole_file
from seqtrain.util.pages import MappedFiles
from seqtrain.util.settings import convert

T = TypeVar("T")

# What zipfile, json and numpy raise for a damaged file.
_DAMAGE = zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, LookupError, OSError, RuntimeError, ValueError
_MAPPED_MEMBER = 1 << 20  # bytes
_ALIGNMENT = 128
_PADDING_FIELD = 0xD935
_FIRST_NAME_AT = 30  # in a zip file


class NewerFormat(InputError):
    """The file is sound, and this release is too old for it."""


def check_version(fields: object, newest: int) -> None:
    """Refuse a JSON object whose `format_version` is not one of 1 to `newest`."""
    version = convert(fields, dict).get("format_version")
    if version not in range(1, newest + 1):
        kind = NewerFormat if isinstance(version, int) and version > newest else InputError
        raise kind(f"its format version is {version}, and this seqtrain reads up to version {newest}; upgrade")


def migrated(fields: dict[str, Any], migrate: Callable[[dict[str, Any]], object]) -> object:
    """Run a migration, which takes the fields of its version on trust."""
    try:
        return migrate(fields)
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"damaged: a field is missing or wrong ({error})") from None


class Contents:
    """The header and the arrays of an open file. Arrays are read-only, and checked as they are read."""

    def __init__(self, archive: zipfile.ZipFile, header_name: str, newest: int) -> None:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise zipfile.BadZipFile("its members are compressed")
        self._archive = archive
        self._fields = json.loads(archive.read(header_name))
        check_version(self._fields, newest)
        self.unread = {name.removesuffix(".npy") for name in archive.namelist() if name != header_name}

    def header(self, kind: type[T], migrate: Callable[[dict[str, Any]], object] = dict) -> T:
        return convert(migrated(self._fields, migrate), kind)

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
        shape = _read_shape(stream, name, dtype)
        values = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)
        if not np.isfinite(values).all():
            raise InputError(f"damaged: {name} holds NaN or infinity")
        return values

    def weights(self, name: str) -> np.ndarray:
        """Map a large array of floats, so that it takes memory only while it is used. An older file's is read."""
        member = self._archive.getinfo(f"{name}.npy")
        if member.file_size < _MAPPED_MEMBER or self._offset_of(member) % _ALIGNMENT:
            return self.any_shape(name, np.float32)
        values = self._mapped(name, np.float32)
        if not (np.isfinite(values.sum()) or np.isfinite(values).all()):
            raise InputError(f"damaged: {name} holds NaN or infinity")
        self._pages.release(values)
        return values

    def mapped(self, name: str, dtype: DTypeLike, length: int) -> np.ndarray:
        """Map a vector of a file that was written for it. Processes then share its memory."""
        values = self._mapped(name, dtype)
        if values.shape != (length,) or not values.flags.aligned:
            raise InputError(f"damaged: {name} is {values.shape}")
        self._pages.release(values)
        return values

    def _mapped(self, name: str, dtype: DTypeLike) -> np.ndarray:
        self.unread.discard(name)
        member = self._archive.getinfo(f"{name}.npy")
        data = self._whole[self._offset_of(member) :][: member.file_size]
        if zlib.crc32(data.data) != member.CRC:
            raise zipfile.BadZipFile(f"bad CRC-32 for {member.filename}")
        with self._archive.open(member) as stream:
            shape = _read_shape(stream, name, dtype)
            return data[stream.tell() :].view(dtype).reshape(shape)

    def _offset_of(self, member: zipfile.ZipInfo) -> int:
        name_at = member.header_offset + _FIRST_NAME_AT
        name_and_extra = self._whole[name_at - 4 : name_at].view("<u2")
        return name_at + int(name_and_extra.sum())

    @cached_property
    def _whole(self) -> np.ndarray:
        return np.asarray(np.memmap(cast(BinaryIO, self._archive.fp), np.uint8, "r"))

    @cached_property
    def _pages(self) -> MappedFiles:
        return MappedFiles()


def _read_shape(stream: IO[bytes], name: str, dtype: DTypeLike) -> tuple[int, ...]:
    np.lib.format.read_magic(stream)
    shape, is_transposed, stored_type = np.lib.format.read_array_header_1_0(stream)
    if stored_type != dtype or is_transposed:
        raise InputError(f"damaged: {name} is {stored_type} {shape}")
    return shape


def _aligned_member(name: str, offset: int) -> zipfile.ZipInfo:
    """Describe a member whose header is padded, by an extra field that other readers pass over."""
    member = zipfile.ZipInfo(name)
    member.header_offset = offset
    member.CRC = 0
    spare = -(offset + len(member.FileHeader(zip64=True)) + 4) % _ALIGNMENT
    member.extra = struct.pack("<HH", _PADDING_FIELD, spare) + bytes(spare)
    return member


@dataclass(frozen=True)
class ArrayFile:
    """One kind of file. Its header has a `format_version`."""

    noun: str
    newest_version: int
    hint: str = ""  # for a file that is not of this kind
    is_mapped: bool = False

    @property
    def trained_kind(self) -> Kind:
        """The kind of such a file where the user names it, and it took training to make."""
        first_name = f"{self.noun}.json".encode()
        return Kind(f"{self.noun} file", lambda head: head.startswith(first_name, _FIRST_NAME_AT), is_trained=True)

    def write(self, path: Path, kind: Kind, header: msgspec.Struct, arrays: Mapping[str, np.ndarray | None]) -> None:
        pages = cache(MappedFiles)  # a pretrained model's frozen weights still lie in the file that they came from
        with whole_file(path, kind) as file, zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has a fixed date, so equal contents make equal files.
            archive.writestr(zipfile.ZipInfo(f"{self.noun}.json"), msgspec.json.format(msgspec.json.encode(header)))
            for name, array in arrays.items():
                if array is None:
                    continue
                if not np.isfinite(array).all():
                    raise InputError(f"{path}: not written, because {name} holds NaN or infinity")
                is_aligned = self.is_mapped or array.nbytes >= _MAPPED_MEMBER
                member = _aligned_member(f"{name}.npy", file.tell()) if is_aligned else f"{name}.npy"
                with archive.open(member, "w", force_zip64=is_aligned) as stream:
                    np.save(stream, np.asarray(array, order="C"), allow_pickle=False)
                if array.nbytes >= _MAPPED_MEMBER:
                    pages().release(array)

    @contextmanager
    def read(self, path: Path) -> Iterator[Contents]:
        """Open a file. Damage is an InputError; a failure of the disk, which may pass, stays an OSError."""
        note_input(path)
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
