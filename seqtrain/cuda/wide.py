"""Probabilities that cannot underflow: a float64 mantissa, and a power of two held in another float64.

Unlike logs, they need no float64 exponential or logarithm in a recursion, which most GPUs are slow at.
"""

import math
from typing import TypeAlias

import numpy as np

from seqtrain.cuda.launch import device_function

Wide: TypeAlias = tuple[float, float]

ZERO_EXPONENT = -1e300
_LN2 = math.log(2)
_BIAS = 1023.0  # of a float64's exponent


@device_function
def wide_exp(x: float) -> Wide:
    if not ZERO_EXPONENT < x < math.inf:
        return 0.0, ZERO_EXPONENT
    power = np.float64(math.floor(x * (1 / _LN2)))
    return np.float64(math.exp(np.float32(min(max(x - power * _LN2, 0.0), 1.0)))), power


@device_function
def narrow(mantissa: float, exponent: float) -> float:
    """The power is put together from its bits, where ldexp would branch. The lowest one is zero."""
    biased = np.int64(min(max(exponent, -_BIAS), _BIAS / 2) + _BIAS)
    return mantissa * np.int64(biased << 52).view(np.float64)


@device_function
def wide_add(a: Wide, b: Wide) -> Wide:
    exponent = max(a[1], b[1])
    return narrow(a[0], a[1] - exponent) + narrow(b[0], b[1] - exponent), exponent


@device_function
def wide_multiply(a: Wide, b: Wide) -> Wide:
    mantissa, exponent = math.frexp(a[0] * b[0])
    return mantissa, a[1] + b[1] + exponent if mantissa > 0 else ZERO_EXPONENT


@device_function
def wide_log(a: Wide) -> float:
    return math.log(a[0]) + a[1] * _LN2 if a[0] > 0 else -math.inf


@device_function
def wide_at(numbers: np.ndarray, side: int, i: int) -> Wide:
    return numbers[side, i, 0], numbers[side, i, 1]
