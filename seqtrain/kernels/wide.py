"""Vectors of probabilities that cannot underflow: a float32 mantissa and an int32 power of two in each lane."""

from typing import TypeAlias

from seqtrain.kernels.jit import inline
from seqtrain.kernels.vector import Vector, bits_of, from_bits, maximum, splat, where

Wide: TypeAlias = tuple[Vector, Vector]

ZERO_EXPONENT = -(1 << 29)  # stands for zero; two of them still add up within an int32
EXP_RANGE = 40_000.0  # wide_exp keeps full precision for arguments up to this size
NARROW_RANGE = 50.0  # and narrow_exp for those up to this one

LOG2_E = 1.4426950408889634
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits
_ROUNDER_BITS = 0x4B400000
# ln 2 in three parts. The first two have 8 bits, so their products with a 16-bit integer are exact.
_LN2_HIGH = 177 / 2**8
_LN2_MIDDLE = 228 / 2**17
_LN2_LOW = 0.6931471805599453 - _LN2_HIGH - _LN2_MIDDLE


@inline
def _exp_near_zero(r: Vector) -> Vector:
    series = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))
    return series * (r * r) + r + 1.0


@inline
def wide_exp(x: Vector) -> Wide:
    """Compute e^x = e^r 2^n, with n the integer nearest to x / ln 2. Anything below -EXP_RANGE gives zero."""
    bounded = maximum(x, -EXP_RANGE)
    rounded = bounded * LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    r = bounded - n * _LN2_HIGH - n * _LN2_MIDDLE - n * _LN2_LOW
    return _exp_near_zero(r), where(x < -EXP_RANGE, ZERO_EXPONENT, bits_of(rounded) - _ROUNDER_BITS)


@inline
def _scaled(mantissa: Vector, exponent: Vector) -> Vector:
    return from_bits(bits_of(mantissa) + (exponent << 23))


@inline
def narrow_exp(x: Vector) -> Vector:
    """Compute e^x as plain floats, for arguments within NARROW_RANGE."""
    rounded = x * LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * (_LN2_MIDDLE + _LN2_LOW)
    return _scaled(_exp_near_zero(r), bits_of(rounded))


@inline
def wide_zero() -> Wide:
    return splat(1.0), splat(ZERO_EXPONENT)


@inline
def wide_add(a: Wide, b: Wide) -> Wide:
    exponent = maximum(a[1], b[1])
    return _scaled(a[0], maximum(a[1] - exponent, -60)) + _scaled(b[0], maximum(b[1] - exponent, -60)), exponent


@inline
def wide_multiply(a: Wide, b: Wide) -> Wide:
    """Multiply, and bring the mantissa back into [1, 2)."""
    bits = bits_of(a[0] * b[0])
    return from_bits((bits & 0x007FFFFF) | 0x3F800000), maximum(a[1] + b[1] + ((bits >> 23) - 127), ZERO_EXPONENT)


@inline
def wide_where(flags: Vector, chosen: Wide, otherwise: Wide) -> Wide:
    return where(flags, chosen[0], otherwise[0]), where(flags, chosen[1], otherwise[1])


@inline
def narrow(a: Wide) -> Vector:
    """Convert to plain floats. Tiny values become zero, because subnormal arithmetic is slow."""
    return where(a[1] < -80, 0.0, _scaled(a[0], a[1]))
