"""What a table needs to know about its values, and numbers in text."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from seqtrain.kaldi.source import Source
from seqtrain.util.errors import InputError
from seqtrain.util.guard import Kind

T = TypeVar("T")


@dataclass(frozen=True)
class Codec(Generic[T]):
    name: str
    read: Callable[[Source], T]
    to_binary: Callable[[T], bytes]
    to_text: Callable[[T], str]
    cut: Callable[[T, str], T] | None = None  # applies a script line's [range]
    is_fst: bool = False  # in a text archive it starts on a new line, and a blank line ends it
    pass_over: Callable[[Source], object] | None = None  # finds a value's end sooner than `read`
    read_bare: Callable[[Source], T] | None = None  # where a file of one value differs from an archive's entry

    @property
    def table_kind(self) -> Kind:
        return Kind(f"table of {self.name}")


def shown(found: str | bytes) -> str:
    """Give a scrap of the input that is safe to print."""
    return repr(found[:24]).removeprefix("b")


def check_shape(shape: tuple[int, ...], well_marked: bool) -> None:
    if min(shape) < 0 or (0 in shape and max(shape) > 1 << 20) or not well_marked:
        raise InputError(f"damaged header, with size {' x '.join(map(str, shape))}")


def numbers(words: Iterable[str], dtype: DTypeLike) -> np.ndarray:
    """Parse text fields into an array."""
    words = list(words)
    try:
        with np.errstate(over="ignore"):
            return np.array(words, dtype)
    except (ValueError, OverflowError):
        if len(words) > 1:
            for word in words:
                numbers([word], dtype)
        raise InputError(
            f"expected {'an integer' if dtype == np.int32 else 'a number'}, found {shown(words[0])}"
        ) from None


def spelled(values: ArrayLike) -> list[str]:
    """Give the shortest text that reads back as the same numbers."""
    return [word.removesuffix(".0") for word in np.asarray(values).astype(str).tolist()]
