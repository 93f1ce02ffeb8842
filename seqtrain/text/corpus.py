"""Text as word numbers. It is read once, as a stream, into a temporary file."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.transcripts import lines_of, text_file
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError
from seqtrain.util.scratch import writing_scratch
from seqtrain.util.text import normalised, words_of

END = -1  # stands before the first document, and after each

_BLOCK = 1 << 22


def documents(name: FileName, keys: bool | None) -> Iterator[tuple[str, list[str]]]:
    """Yield a document a line. By default a file called `text` has keys; with none, the line's number is its key."""
    name = text_file(name)
    has_keys = Path(name).name in ("text", "text.gz") if keys is None else keys
    for number, line in lines_of(name):
        if words := words_of(line):
            yield (line.split(maxsplit=1)[0], words[1:]) if has_keys else (str(number), words)


def spooled(blocks: Iterable[np.ndarray], dtype: DTypeLike) -> np.ndarray:
    """End to end, in a temporary file that goes when the array does."""
    with writing_scratch(), tempfile.TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r")) if file.tell() else np.zeros(0, dtype)


def numbered(words: Sequence[str]) -> dict[str, int]:
    """Index stored words for `find_word`. Of two that are the same, the first counts."""
    return {normalised(word): i for i, word in reversed(list(enumerate(words)))}


def find_word(numbers: Mapping[str, int], word: str) -> int | None:
    """Look a word up as it is, and then in lower case: transcripts are often in capitals, and written text is not."""
    word = normalised(word)
    return numbers.get(word, numbers.get(word.lower()))


@dataclass(frozen=True)
class Text:
    words: Sequence[str]  # commonest first
    counts: Ints
    tokens: Ints  # with END around each document

    @classmethod
    def read(cls, name: str, keys: bool | None, min_count: int, drop_commonest: int = 0) -> "Text":
        """Read and number a corpus. Words that are left out leave no gap."""
        numbers: dict[str, int] = defaultdict(count().__next__)

        def blocks() -> Iterator[Ints]:
            block = [END]
            for _, words in documents(name, keys):
                block += map(numbers.__getitem__, words)
                block.append(END)
                if len(block) >= _BLOCK:
                    yield np.array(block, np.int32)
                    block = []
            yield np.array(block, np.int32)

        tokens = spooled(blocks(), np.int32)
        if not numbers:
            raise InputError(f"{name}: it holds no words")
        parts = np.split(tokens, range(_BLOCK, len(tokens), _BLOCK))
        counts = sum(
            (np.bincount(part + 1, minlength=len(numbers) + 1)[1:] for part in parts), np.zeros(len(numbers), int)
        )
        kept = np.argsort(-counts, kind="stable")[drop_commonest : np.count_nonzero(counts >= min_count)]
        if len(kept) == 0:
            dropped = f", apart from the {drop_commonest} commonest" if drop_commonest else ""
            raise InputError(
                f"{name}: none of its {len(numbers):,} words occurs {min_count} times{dropped}; lower --min-count"
            )
        renumbered = np.full(len(numbers) + 1, END - 1, np.int32)
        spellings = list(numbers)
        renumbered[kept] = np.arange(len(kept))
        renumbered[END] = END
        tokens = spooled((new[new >= END] for new in map(renumbered.take, parts)), np.int32)
        return cls([spellings[i] for i in kept], counts[kept], tokens)


def slices_within(sizes: Ints, budget: int) -> Iterator[tuple[int, int]]:
    """Yield consecutive words whose sizes add up to no more than the budget, or else one word."""
    ends = np.cumsum(sizes)
    first = 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] - sizes[first] + budget, "right")))
        yield first, stop
        first = stop
