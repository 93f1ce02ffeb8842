"""Word vectors in word2vec's text format."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqtrain.kaldi.codec import numbers
from seqtrain.kaldi.filenames import FileName, open_output
from seqtrain.kaldi.transcripts import lines_of
from seqtrain.text.corpus import find_word, numbered
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, located
from seqtrain.util.guard import Kind

VECTORS = Kind("file of word vectors", re.compile(rb"[0-9]+ [0-9]+\r?\n").match, is_trained=True)


@dataclass(frozen=True)
class WordVectors:
    words: Sequence[str]
    values: Floats

    checksummed_fields = ("words", "values")

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return numbered(self.words)

    def find(self, word: str) -> int | None:
        return find_word(self._numbers, word)

    def neighbours(self, number: int, count: int) -> Iterator[tuple[str, float]]:
        """Yield the nearest words by cosine, nearest first."""
        lengths = np.maximum(np.linalg.norm(self.values, axis=1), 1e-15)
        cosines = self.values @ self.values[number] / (lengths * lengths[number])
        order = np.argsort(-cosines, kind="stable")
        return ((self.words[i], float(cosines[i])) for i in order[order != number][:count])

    def write(self, name: str) -> None:
        layout = "%s" + " %.6g" * self.values.shape[1] + "\n"
        with open_output(name, VECTORS) as stream:
            stream.write("{} {}\n".format(*self.values.shape).encode())
            for word, vector in zip(self.words, self.values, strict=True):
                stream.write((layout % (word, *vector.tolist())).encode())

    @classmethod
    def read(cls, name: FileName, is_wanted: Callable[[str], bool] = lambda word: True) -> "WordVectors":
        """Read the wanted vectors. The first line, with the two sizes, may be absent, as in Stanford's files."""
        words = []
        rows = []
        dim = None
        promised = None
        seen = 0
        for number, line in lines_of(name):
            if not (row := line.encode().split()):  # as bytes, since a word may hold a no-break space
                continue
            word, *values = row
            if dim is None and len(values) == 1 and word.isdigit() and values[0].isdigit():
                promised = int(word)
                dim = int(values[0])
                continue
            dim = len(values) if dim is None else dim
            seen += 1
            with located(name, f"line {number}"):
                if len(values) != dim or dim == 0:
                    raise InputError(
                        f"{word.decode()} has {len(values)} values, and the vectors have {dim or 'at least 1'}"
                    )
                if is_wanted(word.decode()):
                    words.append(word.decode())
                    rows.append(numbers(map(bytes.decode, values), np.float32))
                    if not np.abs(rows[-1]).max() < 1e15:
                        raise InputError(f"{words[-1]} has a value that is NaN, infinite or huge")
        if not seen or promised not in (None, seen):
            claim = f", and its first line says {promised}" if promised else ""
            raise InputError(f"{name}: it holds {seen} vectors{claim}")
        return cls(words, np.array(rows, np.float32).reshape(len(rows), dim or 0))
