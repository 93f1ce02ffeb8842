"""Scalar functions for kernels, free of library calls so that loops over them vectorise."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from seqtrain.kernels.jit import inline

f32 = np.float32
u32 = np.uint32

# Inside a kernel, a number whose width numba takes from the caller's arrays.
Real: TypeAlias = float | np.floating[Any]
Integer: TypeAlias = int | np.integer[Any]


def _exp32(x: f32) -> f32:
    """Compute e^x = e^r 2^n, with n the integer nearest to x / ln 2."""
    x = f32(-60) if x < f32(-60) else x
    x = f32(60) if x > f32(60) else x
    n = np.floor(x * f32(1.442695) + f32(0.5))
    r = x - n * f32(0.693359375) + n * f32(2.1219444e-4)
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power_of_two = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * power_of_two


def exp(x: Real) -> Real:
    """Compute e^x. In float32, x is held within [-60, 60], which is plenty for a sigmoid."""
    return math.exp(x)


@overload(exp, jit_options={"forceinline": True, "fastmath": {"contract"}}, strict=False)
def _compiled_exp(x: types.Type) -> Callable[..., Real]:
    return _exp32 if x == types.float32 else exp


@inline
def sigmoid(x: Real) -> Real:
    return f32(1) / (f32(1) + exp(-x))


@inline
def tanh(x: Real) -> Real:
    return f32(1) - f32(2) / (f32(1) + exp(x + x))


@inline
def scramble(value: Integer) -> u32:
    """Hash to 32 bits: random numbers that depend on a position alone, and not on the order of drawing."""
    x = u32(value)
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x7FEB352D))
    x = u32(u32(x ^ (x >> u32(15))) * u32(0x846CA68B))
    return u32(x ^ (x >> u32(16)))


@inline
def log_add(a: float, b: float) -> float:
    """Compute log(e^a + e^b)."""
    high = max(a, b)
    low = min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high
