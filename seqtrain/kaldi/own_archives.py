"""A script's line still fits an archive that seqtrain may have written again since.

Only such archives are checked, since Kaldi lets a script call an entry what it likes.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from seqtrain.util.errors import InputError
from seqtrain.util.stamps import has_stamp

FEATURES_RECORD = "features.json"
FEATURES_ARCHIVES = "feats.ark", "cmvn.ark"


def points_elsewhere(archive: Path) -> InputError:
    return InputError(
        f"{archive} has been written again since this list was made, and holds something else at that place; "
        "make the list again, as with `seqtrain data split` or `subset`"
    )


class KeyCheck:
    """`index` lists an archive's keys by the offsets of their values, and `label` is that of its stamp."""

    def __init__(self, index: Callable[[Path], Mapping[int, str]], label: str) -> None:
        self._index = cache(index)
        self._keys = cache(lambda archive: set(self._index(archive).values()))
        self._is_own = cache(lambda archive: _is_of_features(archive) or has_stamp(archive, label))

    def __call__(self, key: str, archive: Path, offset: int) -> None:
        if not self._is_own(archive) or _follows(key, archive, offset):
            return
        stored = self._index(archive).get(offset)
        if stored is None or key in self._keys(archive) or not _is_renamed(stored, key):
            raise points_elsewhere(archive)


def _is_of_features(archive: Path) -> bool:
    return archive.name in FEATURES_ARCHIVES and archive.is_file() and archive.with_name(FEATURES_RECORD).exists()


def _follows(key: str, archive: Path, offset: int) -> bool:
    head = f"{key} ".encode()
    with suppress(OSError), archive.open("rb", buffering=0) as file:
        return offset >= len(head) and os.pread(file.fileno(), len(head), offset - len(head)) == head
    return False


def _is_renamed(stored: str, key: str) -> bool:
    """Kaldi's scripts put a prefix or a suffix on the keys of a copy, or of a piece."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(stored)}(?![^\W_])", key))
