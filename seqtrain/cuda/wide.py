"""Probabilities that cannot underflow: a float64 mantissa, and a power of two held in another float64.

Unlike logs, they need no float64 exponential or logarithm in a recursion, which most GPUs are slow at. A mantissa is
zero or at least 1/2. Sums and products make it grow, so a recursion must now and then normalise it.
"""

import math
from typing import TypeAlias

import numpy as np

from seqtrain.cuda.launch import device_function
from seqtrain.util.arrays import Floats

Wide: TypeAlias = tuple[float, float]

_LOWEST = -1e200
ZERO = 0.0, _LOWEST
ONE = 1.0, 0.0

_LN2 = math.log(2)
_BIAS = 1023  # of a float64's exponent


@device_function
def wide_exp(x: float) -> Wide:
    if not _LOWEST < x < math.inf:
        return ZERO
    power = np.float64(math.floor(x * (1 / _LN2)))
    return np.float64(math.exp(np.float32(min(max(x - power * _LN2, 0.0), 1.0)))), power


@device_function
def narrow(mantissa: float, exponent: float) -> float:
    """The exponent is at most 1023. The power is put together from its bits, where ldexp would branch."""
    biased = np.int32(exponent) + _BIAS if exponent > -_BIAS else 0
    return mantissa * np.int64(np.int64(biased) << 52).view(np.float64)


@device_function
def wide_add(a: Wide, b: Wide) -> Wide:
    higher, lower = (a, b) if a[1] > b[1] else (b, a)
    return higher[0] + narrow(lower[0], lower[1] - higher[1]), higher[1]


@device_function
def wide_multiply(a: Wide, b: Wide) -> Wide:
    return a[0] * b[0], a[1] + b[1]


@device_function
def normalised(a: Wide) -> Wide:
    mantissa, exponent = math.frexp(a[0])
    return (mantissa, a[1] + exponent) if mantissa > 0 else ZERO


@device_function
def share_of(part: Wide, whole: Wide) -> float:
    return narrow(part[0] / whole[0], min(part[1] - whole[1], _BIAS))


@device_function
def wide_log(a: Wide) -> float:
    return math.log(a[0]) + a[1] * _LN2 if a[0] > 0 else -math.inf


@device_function
def wide_at(pairs: Floats, i: int) -> Wide:
    """The pairs lie end to end. An unsigned index spares the code that would count from the end."""
    return pairs[np.uint64(2 * i)], pairs[np.uint64(2 * i + 1)]


@device_function
def put_wide(pairs: Floats, i: int, value: Wide) -> None:
    pairs[np.uint64(2 * i)], pairs[np.uint64(2 * i + 1)] = value
