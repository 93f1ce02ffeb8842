"""Numbering a new graph's states inside a kernel, in the order in which their keys are found."""

from typing import NamedTuple

import numpy as np
from numba import typed

from seqtrain.kernels.jit import helper


class Numbering(NamedTuple):
    keys: list[int]  # by number
    numbers: dict[int, int]  # by key


@helper
def new_numbering() -> Numbering:
    return Numbering([0 for _ in range(0)], typed.Dict.empty(np.int64, np.int64))


@helper
def number_of(numbering: Numbering, key: int) -> int:
    """Give a key's number. A new key gets the next one."""
    if key not in numbering.numbers:
        numbering.numbers[key] = len(numbering.keys)
        numbering.keys.append(key)
    return numbering.numbers[key]
