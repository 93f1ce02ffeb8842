"""Words as the letters that a guide sees, and trees of them."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from seqtrain.kernels.guide import EDGE, Tree
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Ints, offsets_of
from seqtrain.util.text import is_unspaced, with_plain_apostrophes

_EDGE = " "


@cache
def _folded(char: str) -> str:
    letters = unicodedata.normalize("NFD", with_plain_apostrophes(char).casefold())
    kept = "".join(each if each == "'" or unicodedata.category(each)[0] in "LMN" else _EDGE for each in letters)
    return f"{_EDGE}{kept}{_EDGE}" if is_unspaced(char) else kept


def letters_of(text: str) -> str:
    """Fold the case, part accents from their letters, and put a space for all else.

    In a script with no spaces, each character is a word.
    """
    return "".join(map(_folded, text))


def keys_of(text: str) -> list[str]:
    """Give the words of a text as a guide sees them."""
    return [key for word in letters_of(text).split() if (key := word.strip("'"))]


def as_numbers(texts: Sequence[str]) -> tuple[Ints, Ints]:
    """Lay folded texts end to end. Give where each starts, and the letters."""
    letters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32).astype(np.int64)
    letters[letters == ord(_EDGE)] = EDGE
    return offsets_of(np.array(list(map(len, texts)), np.int64)).astype(np.int64), letters


class Grown(NamedTuple):
    """Nodes are numbered level by level, so a parent comes before its children."""

    tree: Tree
    parent: Ints
    ends: Ints  # the node of each text


def tree_of(texts: Sequence[str]) -> Grown:
    order = sorted(range(len(texts)), key=texts.__getitem__)
    parent, letter, sorted_ends = _grow(*as_numbers([texts[place] for place in order]))
    ends = np.empty(len(texts), np.int64)
    ends[order] = sorted_ends
    first = 1 + np.searchsorted(parent[1:], np.arange(len(parent) + 1))
    return Grown(Tree(first, letter), parent, ends)


@kernel
def _grow(first: Ints, letters: Ints) -> tuple[Ints, Ints, Ints]:
    """Take one more letter of each sorted text in every round. Those that share a node are neighbours."""
    parent = np.full(len(letters) + 1, -1)
    letter = np.zeros(len(letters) + 1, np.int64)
    reached = np.zeros(len(first) - 1, np.int64)
    nodes = 1
    depth = 0
    growing = np.flatnonzero(first[1:] > first[:-1])
    while len(growing):
        for text in growing:
            own = letters[first[text] + depth]
            if parent[nodes - 1] != reached[text] or letter[nodes - 1] != own:
                parent[nodes] = reached[text]
                letter[nodes] = own
                nodes += 1
            reached[text] = nodes - 1
        depth += 1
        growing = growing[first[growing + 1] - first[growing] > depth]
    return parent[:nodes].copy(), letter[:nodes].copy(), reached
