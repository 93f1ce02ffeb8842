"""Scalar functions for kernels, free of library calls so that loops over them vectorise."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from seqtrain.kernels.jit import inline

f32 = np.float32
u32 = np.uint32


def _exp32(x: Any) -> Any:
    x = f32(-60) if x < f32(-60) else x
    x = f32(60) if x > f32(60) else x
    n = np.floor(x * f32(1.442695) + f32(0.5))
    r = x - n * f32(0.693359375) + n * f32(2.1219444e-4)
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power_of_two = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * power_of_two


def exp(x: Any) -> Any:
    """e^x. In float32, x is held within [-60, 60], which is plenty for a sigmoid."""
    return math.exp(x)


@overload(exp, jit_options={"forceinline": True, "fastmath": {"contract"}})
def _compiled_exp(x: Any) -> Any:
    return _exp32 if x == types.float32 else exp


@inline
def sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + exp(-x))


@inline
def tanh(x: Any) -> Any:
    return f32(1) - f32(2) / (f32(1) + exp(x + x))


@inline
def scramble(x: Any) -> Any:
    """A 32-bit hash: random numbers that depend on a position alone, and not on the order of drawing."""
    x = u32(x)
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x7FEB352D))
    x = u32(u32(x ^ (x >> u32(15))) * u32(0x846CA68B))
    return u32(x ^ (x >> u32(16)))


@inline
def log_add(a: float, b: float) -> float:
    high = max(a, b)
    low = min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high
