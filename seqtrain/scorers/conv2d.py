"""A convolution over time and frequency. Along time it is a TDNN layer, whose products slide over the bands.

Each product takes the patches of three neighbouring bands as its rows. They are laid out for a few frames at a time,
so that they never leave the cache.
"""

import numpy as np

from seqtrain.kernels import panels
from seqtrain.kernels.jit import helper, inline, kernel
from seqtrain.kernels.panels import Packed, product_into
from seqtrain.kernels.tiles import Tag
from seqtrain.kernels.vector import LANES, load, load_first, store, store_first
from seqtrain.scorers import winograd
from seqtrain.scorers.activation import Activation
from seqtrain.scorers.convolution import Convolution
from seqtrain.scorers.layer import Layer, LayerTape
from seqtrain.scorers.layer_settings import Conv2dLayer
from seqtrain.scorers.products import Weights
from seqtrain.streams.chunk import Chunk
from seqtrain.util.arrays import Floats, aligned_empty

_PATCHES_AT_ONCE = 240


class Conv2d(Layer):
    def __init__(self, settings: Conv2dLayer, inputs: int, activation: Activation) -> None:
        self._channels = settings.input_channels(inputs)
        self._settings = settings
        self._along_time = Convolution(settings, inputs, activation, _SlidingWeights(settings, self._channels))
        self.parameters = self._along_time.parameters
        self.state_size = self._along_time.state_size

    def forward(self, x: Floats, chunk: Chunk, state: Floats) -> tuple[Floats, Floats, LayerTape]:
        by_band = _swapped(x, self._channels) if self._settings.channels_first else x
        return self._along_time.forward(by_band, chunk, state)

    def backward(self, tape: LayerTape, dy: Floats, d_state: Floats, *, to_input: bool) -> tuple[Floats, Floats]:
        dx, d_state = self._along_time.backward(tape, dy, d_state, to_input=to_input)
        return _swapped(dx, self._settings.bands) if to_input and self._settings.channels_first else dx, d_state


def _swapped(x: Floats, rows: int) -> Floats:
    """Transpose each frame, as a matrix of so many rows."""
    return np.ascontiguousarray(x.reshape(*x.shape[:2], rows, -1).swapaxes(2, 3)).reshape(x.shape)


class _SlidingWeights(Weights):
    """[taps in time, 3 bands * channels, width]. Its operands have a whole frame in each row."""

    def __init__(self, settings: Conv2dLayer, channels: int) -> None:
        super().__init__(3, 3 * channels, settings.width, mix=winograd.TAPS)
        self._settings = settings
        self._inputs = settings.bands * channels
        self._frames_at_once = max(1, _PATCHES_AT_ONCE // settings.output_bands)

    def times(self, x: Floats, *, transposed: bool = False) -> Floats:
        left = self._by_point(x)
        assert left.shape[2] == (self._settings.outputs if transposed else self._inputs)
        out = aligned_empty(*left.shape[:2], self._inputs if transposed else self._settings.outputs, dtype=x.dtype)
        slide = _slide_back if transposed else _slide
        for point, matrix in enumerate(self.for_kernels(transposed=transposed)):
            slide(left[point], self._settings.stride, matrix, self._room_for_patches(x), out[point])
        return out.reshape(*x.shape[:-1], -1)

    def add_gradient(self, x: Floats, dy: Floats) -> None:
        left = self._by_point(x)
        right = self._by_point(dy)
        settings = self._settings
        assert left.shape[2] == self._inputs and right.shape[1:] == (left.shape[1], settings.outputs)
        outers = np.zeros((len(left), *self.shape[1:]), x.dtype)
        for point, outer in enumerate(outers):
            if x.dtype == np.float32:
                room = self._room_for_patches(x), *panels.room_for_outer(self.tile, *outer.shape)
                _slide_outer(self.tile.tag, left[point], right[point], settings.stride, outer, *room)
            else:
                patches = np.empty((left.shape[1], settings.output_bands, len(outer)))
                _gather(left[point], settings.stride, patches)
                outer += patches.reshape(-1, len(outer)).T @ right[point].reshape(-1, settings.width)
        self.grad += np.tensordot(self._mix.shares.T.astype(x.dtype), outers, 1)

    def _room_for_patches(self, like: Floats) -> Floats:
        return aligned_empty(self._frames_at_once, self._settings.output_bands, self.shape[1], dtype=like.dtype)


@inline
def _span(band: int, stride: int, size: int, inputs: int) -> tuple[int, int, int]:
    """Find where a band's patch starts in its frame, and which of its values lie inside that."""
    start = (band * stride - 1) * (size // 3)
    return start, max(0, -start), min(size, inputs - start)


@kernel
def _gather(x: Floats, stride: int, patches: Floats) -> None:
    """Fill [frames, bands, size] patches. Beyond the lowest and the highest band there are zeros."""
    _, bands, size = patches.shape
    inputs = x.shape[1]
    for frame in range(len(x)):
        for band in range(bands):
            start, first, last = _span(band, stride, size, inputs)
            source = frame * inputs + start
            target = (frame * bands + band) * size
            # Whole vectors are much faster. What they spill into the next patches is overwritten.
            has_room = source + size + LANES <= x.size and target + size + LANES <= patches.size
            if has_room and first == 0 and last == size:
                for i in range(0, size, LANES):
                    store(patches, target + i, load(x, source + i))
                continue
            for i in range(0, size, LANES):
                store_first(patches, target + i, size - i, load_first(x, 0, 0, 0.0))
            for i in range(first, last, LANES):
                store_first(patches, target + i, last - i, load_first(x, source + i, last - i, 0.0))


@helper
def _scatter(patches: Floats, stride: int, dx: Floats) -> None:
    """Do the transpose of `_gather`."""
    _, bands, size = patches.shape
    inputs = dx.shape[1]
    for frame in range(len(dx)):
        for i in range(inputs):
            dx[frame, i] = 0
        for band in range(bands):
            start, first, last = _span(band, stride, size, inputs)
            source = (frame * bands + band) * size
            target = frame * inputs + start
            for i in range(first, last, LANES):
                if target + i + LANES <= dx.size:
                    store(dx, target + i, load(dx, target + i) + load_first(patches, source + i, last - i, 0.0))
                else:
                    before = load_first(dx, target + i, last - i, 0.0)
                    store_first(dx, target + i, last - i, before + load_first(patches, source + i, last - i, 0.0))


@kernel
def _slide(x: Floats, stride: int, matrix: Packed, patches: Floats, out: Floats) -> None:
    at_once, bands, size = patches.shape
    for first in range(0, len(x), at_once):
        frames = min(at_once, len(x) - first)
        _gather(x[first : first + frames], stride, patches)
        left = patches[:frames].reshape(frames * bands, size)
        product_into(left, matrix, out[first : first + frames].reshape(frames * bands, -1), False)


@kernel
def _slide_back(dy: Floats, stride: int, transposed: Packed, patches: Floats, dx: Floats) -> None:
    at_once, bands, size = patches.shape
    for first in range(0, len(dy), at_once):
        frames = min(at_once, len(dy) - first)
        left = dy[first : first + frames].reshape(frames * bands, -1)
        product_into(left, transposed, patches[:frames].reshape(frames * bands, size), False)
        _scatter(patches, stride, dx[first : first + frames])


@kernel
def _slide_outer(
    tag: Tag, x: Floats, dy: Floats, stride: int, outer: Floats, patches: Floats, strips: Floats, columns: Floats
) -> None:
    at_once, bands, size = patches.shape
    total = outer.reshape(1, size, -1)
    for first in range(0, len(x), at_once):
        frames = min(at_once, len(x) - first)
        _gather(x[first : first + frames], stride, patches)
        left = patches[:frames].reshape(1, frames * bands, size)
        right = dy[first : first + frames].reshape(1, frames * bands, -1)
        panels.outer_each(tag, left, right, total, True, strips, columns)
