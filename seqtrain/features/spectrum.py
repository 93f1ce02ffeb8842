"""From samples to the energy in each mel bin, with one frame in each vector lane.

So the Fourier transform needs no shuffles: it is the plain radix-2 one, on vectors. The N real samples are taken as
N / 2 complex ones, and the two halves of the result are untangled afterwards.
"""

from typing import NamedTuple

import numpy as np

from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.kernels.vector import LANES, Vector, load, load_first, maximum, minimum, splat, store, transpose
from seqtrain.util.arrays import Floats, Ints, aligned_empty

PRE_EMPHASIS = 0.97


class Analysis(NamedTuple):
    window: Floats
    step: int
    reversed_bits: Ints  # of each index below N / 2
    cosines: Floats  # of 2 pi k / N
    sines: Floats
    first_frequency: Ints  # of each mel bin
    last_frequency: Ints  # one past it
    weights: Floats  # [bins, frequencies]

    @classmethod
    def of(cls, window: Floats, step: int, weights: Floats) -> "Analysis":
        half = weights.shape[1]
        bits = half.bit_length() - 1
        reversed_bits = np.array([int(f"{index:0{bits}b}"[::-1], 2) for index in range(half)])
        angles = np.pi * np.arange(half) / half
        cosines, sines = (each(angles).astype(np.float32) for each in (np.cos, np.sin))
        first = (weights > 0).argmax(axis=1)
        return cls(window, step, reversed_bits, cosines, sines, first, first + (weights > 0).sum(axis=1), weights)


class Energies(NamedTuple):
    mel: Floats  # [frames, bins]
    total: Floats  # of each frame without its mean, before pre-emphasis and the window
    stillness: Floats  # the range of the stiller three quarters of each frame, from either end


def energies_of(samples: Floats, analysis: Analysis) -> Energies:
    """Analyse every whole frame of float32 samples."""
    frames = max(0, (len(samples) - len(analysis.window)) // analysis.step + 1)
    bins, half = analysis.weights.shape
    result = Energies(np.empty((frames, bins), np.float32), *np.empty((2, frames), np.float32))
    _analyse(samples, analysis, aligned_empty(2 * half + LANES, LANES), aligned_empty(2 * half, LANES), result)
    return result


@kernel
def _analyse(samples: Floats, analysis: Analysis, rows: Floats, pairs: Floats, result: Energies) -> None:
    length = len(analysis.window)
    for first in range(0, len(result.total), LANES):
        count = min(LANES, len(result.total) - first)
        for i in range(0, length, LANES):
            for lane in range(LANES):
                start = (first + min(lane, count - 1)) * analysis.step + i
                store(rows, (i + lane) * LANES, load_first(samples, start, length - i, 0.0))
            transpose(rows, i * LANES)
        _shape(rows, analysis, pairs)
        for lane in range(count):
            result.total[first + lane] = rows[0, lane]
            result.stillness[first + lane] = rows[1, lane]

        _transform(pairs, analysis)
        _power(pairs, analysis, rows)
        for b in range(len(analysis.weights)):
            total = splat(0.0)
            for k in range(analysis.first_frequency[b], analysis.last_frequency[b]):
                total += load(rows, k * LANES) * analysis.weights[b, k]
            store(pairs, 0, total)
            for lane in range(count):
                result.mel[first + lane, b] = pairs[0, lane]


@inline
def _range(rows: Floats, start: int, stop: int) -> Vector:
    low = high = load(rows, start * LANES)
    for i in range(start, stop):
        low = minimum(low, load(rows, i * LANES))
        high = maximum(high, load(rows, i * LANES))
    return high - low


@helper
def _shape(rows: Floats, analysis: Analysis, pairs: Floats) -> None:
    """Remove the mean, pre-emphasise and window, into `pairs` in the order that the transform takes.

    The first two rows are then replaced by the energy and the stillness.
    """
    length = len(analysis.window)
    stillness = minimum(_range(rows, 0, length - length // 4), _range(rows, length // 4, length))
    mean = splat(0.0)
    for i in range(length):
        mean += load(rows, i * LANES)
    mean = mean / length

    energy = splat(0.0)
    before = load(rows, 0) - mean
    for i in range(len(pairs)):
        shaped = splat(0.0)
        if i < length:
            centred = load(rows, i * LANES) - mean
            energy += centred * centred
            # The bound keeps the product from fusing with the difference, so that it is rounded as in Kaldi.
            shaped = (centred - maximum(PRE_EMPHASIS * before, -1e38)) * analysis.window[i]
            before = centred
        store(pairs, (2 * analysis.reversed_bits[i >> 1] + (i & 1)) * LANES, shaped)
    store(rows, 0, energy)
    store(rows, LANES, stillness)


@helper
def _transform(pairs: Floats, analysis: Analysis) -> None:
    """Transform in place. Rows 2k and 2k + 1 are the real and imaginary parts of number k."""
    count = len(pairs) // 2
    span = 1
    while span < count:
        for k in range(span):
            cosine = splat(analysis.cosines[k * (count // span)])
            sine = splat(analysis.sines[k * (count // span)])
            for low in range(2 * k * LANES, 2 * count * LANES, 4 * span * LANES):
                high = low + 2 * span * LANES
                real = load(pairs, high) * cosine + load(pairs, high + LANES) * sine
                imaginary = load(pairs, high + LANES) * cosine - load(pairs, high) * sine
                low_real = load(pairs, low)
                low_imaginary = load(pairs, low + LANES)
                store(pairs, low, low_real + real)
                store(pairs, low + LANES, low_imaginary + imaginary)
                store(pairs, high, low_real - real)
                store(pairs, high + LANES, low_imaginary - imaginary)
        span *= 2


@helper
def _power(pairs: Floats, analysis: Analysis, power: Floats) -> None:
    """Untangle the transforms of the even and the odd samples, join them, and square. No mel bin reads frequency 0."""
    count = len(pairs) // 2
    for k in range(1, count):
        here = 2 * k * LANES
        mirror = 2 * (count - k) * LANES
        even_real = load(pairs, here) + load(pairs, mirror)
        even_imaginary = load(pairs, here + LANES) - load(pairs, mirror + LANES)
        odd_real = load(pairs, here + LANES) + load(pairs, mirror + LANES)
        odd_imaginary = load(pairs, mirror) - load(pairs, here)
        real = even_real + odd_real * analysis.cosines[k] + odd_imaginary * analysis.sines[k]
        imaginary = even_imaginary + odd_imaginary * analysis.cosines[k] - odd_real * analysis.sines[k]
        store(power, k * LANES, (real * real + imaginary * imaginary) * 0.25)
