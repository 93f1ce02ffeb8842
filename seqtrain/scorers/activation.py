"""All that follows a layer's matrix product, in one pass over memory: bias, non-linearity, LayerNorm, dropout.

A residual connection is added last. Its gradient is the layer's own business.
"""

from typing import NamedTuple, get_args

import numpy as np

from seqtrain.kernels.jit import inline, loop_kernel
from seqtrain.kernels.scalar import Real, f32, scramble, sigmoid, tanh, u32
from seqtrain.scorers.layer import Parameter, flat
from seqtrain.scorers.layer_settings import ActivationName, LayerSettings
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Flags, Floats, Ints, aligned_empty

_RELU, _SIGMOID, _TANH, _LINEAR = range(4)
_EPSILON = 1e-5


class _Recipe(NamedTuple):
    kind: int
    layer_norm: bool
    filled: Flags  # by row; gaps give zero in both directions
    noise: Ints  # by row
    salt: u32  # sets this layer's dropout apart from the others'
    threshold: u32  # a unit is dropped if its hash is below this
    gain: float  # of the units that stay


class Bypass(NamedTuple):
    """What a residual connection adds: some frames of `earlier`, and then those of `inputs`."""

    earlier: Floats
    inputs: Floats


class ActivationTape(NamedTuple):
    recipe: _Recipe
    activated: Floats  # before LayerNorm and dropout
    moments: Floats  # [rows, (mean, inverse deviation)]

    def of_rows(self, rows: Ints) -> "ActivationTape":
        """Keep what a backward pass over these rows alone needs."""
        recipe = self.recipe._replace(filled=self.recipe.filled[rows], noise=self.recipe.noise[rows])
        return ActivationTape(recipe, flat(self.activated)[rows], self.moments[rows])


class Activation:
    def __init__(self, layer: LayerSettings, dropout: float, depth: int) -> None:
        self.bias = Parameter((layer.outputs,), 0.1)
        self._kind = get_args(ActivationName).index(layer.activation)
        self._layer_norm = layer.layer_norm
        self._dropout = dropout
        self._salt = np.uint32((depth + 1) * 0x9E3779B9 % 2**32)

    def forward(self, z: Floats, chunk: Chunk, bypass: Bypass | None = None) -> tuple[Floats, ActivationTape]:
        """Activate a [T, S, width] product. `z` is overwritten, and becomes part of the tape."""
        filled = chunk.filled.ravel()
        if chunk.noise is None:
            rate = 0.0
            noise: Ints = np.zeros(len(filled), np.uint32)
        else:
            rate = self._dropout
            noise = chunk.noise.ravel()
        recipe = _Recipe(self._kind, self._layer_norm, filled, noise, self._salt, u32(rate * 2**32), 1 / (1 - rate))
        y = aligned_empty(*z.shape, dtype=z.dtype)
        moments = np.empty((len(filled), 2), z.dtype)
        earlier, inputs = map(flat, bypass or (z[:0], z[:0]))
        _forward(recipe, self.bias.value, flat(z), earlier, inputs, moments, flat(y))
        return y, ActivationTape(recipe, z, moments)

    def backward(self, tape: ActivationTape, dy: Floats) -> Floats:
        """Add to the bias's gradient, and return that of `z`."""
        dz = aligned_empty(*dy.shape, dtype=dy.dtype)
        _backward(tape.recipe, flat(tape.activated), tape.moments, flat(dy), flat(dz), self.bias.grad)
        return dz


@inline
def _dropout_gain(key: u32, unit: int, threshold: u32, gain: Real) -> Real:
    return gain if scramble(key + unit) >= threshold else f32(0)


@loop_kernel
def _forward(
    recipe: _Recipe, bias: Floats, z: Floats, earlier: Floats, inputs: Floats, moments: Floats, y: Floats
) -> None:
    rows, width = z.shape
    real = z.dtype.type
    gain = z.dtype.type(recipe.gain)
    for n in range(rows):
        if not recipe.filled[n]:
            for c in range(width):
                y[n, c] = 0
            continue
        if recipe.kind == _SIGMOID:
            for c in range(width):
                z[n, c] = sigmoid(z[n, c] + bias[c])
        elif recipe.kind == _TANH:
            for c in range(width):
                z[n, c] = tanh(z[n, c] + bias[c])
        else:
            floor = real(0 if recipe.kind == _RELU else -np.inf)
            for c in range(width):
                z[n, c] = floor if z[n, c] + bias[c] < floor else z[n, c] + bias[c]

        mean = real(0)
        inverse = real(1)
        if recipe.layer_norm:
            spread = real(0)
            for c in range(width):
                mean += z[n, c]
            mean /= real(width)
            for c in range(width):
                spread += (z[n, c] - mean) * (z[n, c] - mean)
            inverse = real(1 / np.sqrt(spread / width + _EPSILON))
        moments[n, 0] = mean
        moments[n, 1] = inverse
        key = scramble(recipe.noise[n] ^ recipe.salt)
        if recipe.threshold:
            for c in range(width):
                y[n, c] = (z[n, c] - mean) * inverse * _dropout_gain(key, c, recipe.threshold, gain)
        else:
            for c in range(width):
                y[n, c] = (z[n, c] - mean) * inverse
        if n < len(earlier):
            for c in range(width):
                y[n, c] += earlier[n, c]
        elif len(inputs):
            row = np.uint64(n - len(earlier))
            for c in range(width):
                y[n, c] += inputs[row, c]


@loop_kernel
def _backward(recipe: _Recipe, a: Floats, moments: Floats, dy: Floats, dz: Floats, d_bias: Floats) -> None:
    """Fill `dz`, and add to `d_bias`.

    With u = (a - mean) * inverse, LayerNorm gives da = inverse * (du - mean(du) - u * mean(du * u)).
    """
    rows, width = a.shape
    real = a.dtype.type
    gain = a.dtype.type(recipe.gain)
    for n in range(rows):
        if not recipe.filled[n]:
            for c in range(width):
                dz[n, c] = 0
            continue
        mean = moments[n, 0]
        inverse = moments[n, 1]
        key = scramble(recipe.noise[n] ^ recipe.salt)
        total = real(0)
        along = real(0)
        for c in range(width):
            du = dy[n, c] * _dropout_gain(key, c, recipe.threshold, gain)
            dz[n, c] = du
            total += du
            along += du * (a[n, c] - mean)
        if recipe.layer_norm:
            total = total / real(width)
            along = along * inverse * inverse / real(width)
            for c in range(width):
                dz[n, c] = inverse * (dz[n, c] - total - (a[n, c] - mean) * along)

        if recipe.kind == _RELU:
            for c in range(width):
                dz[n, c] = dz[n, c] if a[n, c] > 0 else real(0)
        elif recipe.kind == _SIGMOID:
            for c in range(width):
                dz[n, c] *= a[n, c] * (real(1) - a[n, c])
        elif recipe.kind == _TANH:
            for c in range(width):
                dz[n, c] *= real(1) - a[n, c] * a[n, c]
        for c in range(width):
            d_bias[c] += dz[n, c]
