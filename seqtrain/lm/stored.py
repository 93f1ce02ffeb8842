"""A model's arrays in a file, which is mapped and not read. A large ARPA file is parsed into one only once."""

import hashlib
import logging
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from seqtrain.kaldi.filenames import FileName, first_bytes
from seqtrain.kaldi.sniff import SAMPLE_BYTES, is_arpa
from seqtrain.kaldi.transcripts import END, START
from seqtrain.kernels.ngrams import Ngrams
from seqtrain.lm.arpa import read_arpa
from seqtrain.lm.ngram import NgramModel
from seqtrain.util.array_file import ArrayFile
from seqtrain.util.cache import cache_home, taking_turns
from seqtrain.util.errors import InputError, located
from seqtrain.util.guard import OF_THE_COMMAND, WORKING, Kind, note_input
from seqtrain.util.settings import Count, Settings

log = logging.getLogger(__name__)

SUFFIX = ".ngrams"

_FILE = ArrayFile("lm", 1, is_mapped=True)
_WORTH_KEEPING = 1 << 20  # bytes of an ARPA file
_CHECKED_AT_ONCE = 1 << 20


class _Header(Settings, frozen=True):
    format_version: int
    vocabulary: list[str]
    sizes: tuple[Count, ...]
    origin: str  # tells whether the ARPA file has changed since


def save_ngrams(model: NgramModel, path: Path, origin: str = "", kind: Kind = OF_THE_COMMAND) -> None:
    arrays = model.ngrams._asdict()
    del arrays["num_words"]
    _FILE.write(path, kind, _Header(1, list(model.vocabulary), model.sizes, origin), arrays)


def load_ngrams(path: Path, origin: str | None = None) -> NgramModel:
    with _FILE.read(path) as contents:
        header = contents.header(_Header)
        if origin not in (None, header.origin):
            raise InputError("it was made from another file")
        total = 1 + sum(header.sizes)
        histories = 1 + sum(header.sizes[:-1])
        ngrams = Ngrams(
            len(header.vocabulary),
            contents.mapped("key", np.int64, total),
            contents.mapped("probability", np.float32, total),
            contents.mapped("backoff", np.float32, histories),
            contents.mapped("shorter", np.int32, histories),
        )
        has_unigrams = header.sizes[:1] == (len(header.vocabulary),) and {START, END} <= set(header.vocabulary)
        if not (has_unigrams and _stays_in_bounds(ngrams)):
            raise InputError("damaged: its parts do not fit together")
    return NgramModel(header.vocabulary, header.sizes, ngrams)


def _stays_in_bounds(ngrams: Ngrams) -> bool:
    """Say whether the keys are sorted and name histories, and every link leads to an earlier n-gram."""
    for first in range(1, len(ngrams.key), _CHECKED_AT_ONCE):
        key = ngrams.key[first - 1 : first + _CHECKED_AT_ONCE]
        shorter = ngrams.shorter[first : first + _CHECKED_AT_ONCE]
        if (key[1:] <= key[:-1]).any() or ((shorter < 0) | (shorter >= first + np.arange(len(shorter)))).any():
            return False
    return bool(ngrams.key[0] == -1 and ngrams.key[-1] < len(ngrams.shorter) * ngrams.num_words)


def holds_model(name: FileName) -> bool:
    """Tell a model from text by its start. A pipe cannot be read twice, and is taken for text."""
    if str(name).endswith(SUFFIX):
        return True
    with located(name):
        return os.path.isfile(name) and is_arpa(first_bytes(Path(name), SAMPLE_BYTES))  # noqa: PTH113


def open_lm(name: FileName) -> NgramModel:
    """Open an ARPA file, or a file of arrays."""
    if str(name).endswith(SUFFIX):
        return load_ngrams(Path(name))
    if not os.path.isfile(name) or Path(name).stat().st_size < _WORTH_KEEPING:  # noqa: PTH113
        return read_arpa(name)

    note_input(name)
    path = Path(name).resolve()
    status = path.stat()
    origin = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    parsed = cache_home() / "language-models" / (hashlib.sha256(bytes(path)).hexdigest()[:16] + SUFFIX)
    with ExitStack() as stack:
        with suppress(OSError):  # the jobs of an array wait for the first, unless the cache cannot be written
            stack.enter_context(taking_turns(parsed.with_suffix(".lock")))
        with suppress(InputError, OSError):
            return load_ngrams(parsed, origin)
        log.info("reading %s; later runs find it parsed in %s", name, parsed)
        model = read_arpa(name)
        try:
            save_ngrams(model, parsed, origin, WORKING)
        except (InputError, OSError) as error:
            log.warning("the parsed model cannot be kept: %s", error)
            return model
        return load_ngrams(parsed)
