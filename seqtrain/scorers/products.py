"""The scorers' large matrix products.

A window is small, so BLAS spends a quarter of its time packing and clearing. On one x86 thread our own kernels do
the same products with one packing pass, which also mixes a convolution's taps. They also do all products in low
precision. Everywhere else BLAS does them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

from seqtrain.kernels import cpu, panels
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.panels import Packed, Shares
from seqtrain.kernels.vector import LANES, load_first, store_first
from seqtrain.scorers.layer import Parameter
from seqtrain.scorers.precision import float32_tile
from seqtrain.util.arrays import Floats, aligned_empty

_threads = 1


class Mix:
    """[points, matrices]: how much of each weight matrix goes into the right-hand side of each product."""

    def __init__(self, shares: Floats) -> None:
        self.shares = shares
        self.rows, self.columns = (tuple(map(tuple, each.astype(np.float32))) for each in (shares, shares.T))


_AS_IS = Mix(np.ones((1, 1)))


@contextmanager
def product_threads(threads: int) -> Iterator[None]:
    """Set how many threads one product may use."""
    global _threads
    before = _threads
    _threads = threads
    try:
        with threadpool_limits(threads):
            yield
    finally:
        _threads = before


class Weights(Parameter):
    """An [inputs, outputs] matrix, or with a `mix` several, of which each point of a product takes its shares."""

    def __init__(self, *shape: int, mix: Mix = _AS_IS) -> None:
        super().__init__(shape, float(np.prod(shape[:-1], dtype=float)) ** -0.5)
        self.tile = float32_tile()
        self.is_frozen = False  # if so, it is packed only once
        self._mix = mix
        self._points = len(mix.shares)
        self.kept_panels: dict[bool, Floats] = {}  # by whether they are of the transpose

    def times(self, x: Floats, *, transposed: bool = False) -> Floats:
        """Compute x @ the matrix, or @ its transpose, along the last axis. With a mix, the first axis is the points."""
        left = self._by_point(x)
        depth, columns = self.shape[:-3:-1] if transposed else self.shape[-2:]
        assert left.shape[2] == depth
        if self._is_for_blas():
            right = self._stacked(self.value)
            if self._mix is not _AS_IS:
                right = np.tensordot(self._mix.shares.astype(x.dtype), right, 1)
            out: Floats = left @ (right.swapaxes(1, 2) if transposed else right)
        else:
            out = aligned_empty(*left.shape[:2], columns)
            room = panels.room_for_rows(self.tile, depth)
            panels.multiply_each(self.tile.tag, left, self.packed(transposed=transposed), out, room)
        return out.reshape(*x.shape[:-1], columns)

    def add_gradient(self, x: Floats, dy: Floats) -> None:
        """Add to `grad`, given the input of `times` and the gradient of its result."""
        left = self._by_point(x)
        right = self._by_point(dy)
        grad = self._stacked(self.grad)
        is_mixed = self._mix is not _AS_IS
        assert not self.tile.has_blocks
        assert left.shape[1] == right.shape[1] and grad.shape[1:] == (left.shape[2], right.shape[2])
        if self._is_for_blas():
            outers: Floats = left.swapaxes(1, 2) @ right
            grad += np.tensordot(self._mix.shares.T.astype(x.dtype), outers, 1) if is_mixed else outers
        elif left.shape[1]:
            outers = aligned_empty(self._points, *grad.shape[1:]) if is_mixed else grad
            room = panels.room_for_outer(self.tile, *grad.shape[1:])
            panels.outer_each(self.tile.tag, left, right, outers, not is_mixed, *room)
            if is_mixed:
                _add_mixed(self._mix.columns, outers, grad)

    def packed(self, *, transposed: bool = False) -> Floats:
        """Give the panels of each point."""
        if transposed in self.kept_panels:
            return self.kept_panels[transposed]
        depth, columns = self.shape[:-3:-1] if transposed else self.shape[-2:]
        room = panels.room_for_panels(self.tile, depth, columns, self._points)
        panels.pack(self.tile.tag, self._mix.rows, self._stacked(self.value), transposed, room)
        if self.is_frozen:
            self.kept_panels[transposed] = room
        return room

    def keep_packed(self, transposed: bool) -> None:
        if not self._is_for_blas():
            self.kept_panels[transposed] = self.packed(transposed=transposed)

    def for_kernels(self, *, transposed: bool = False) -> list[Packed]:
        """Give each point's matrix in the form that `product_into` takes."""
        if self.value.dtype != np.float32:
            mixed = np.tensordot(self._mix.shares, self._stacked(self.value), 1)
            return [np.ascontiguousarray(each.T if transposed else each) for each in mixed]
        room = panels.room_for_rows(self.tile, self.shape[-1 if transposed else -2])
        return [(self.tile.tag, each, room) for each in self.packed(transposed=transposed)]

    def _is_for_blas(self) -> bool:
        return self.tile.per_word == 1 and (_threads > 1 or self.value.dtype != np.float32 or not cpu.has("avx2"))

    def _by_point(self, x: Floats) -> Floats:
        return np.ascontiguousarray(x).reshape(self._points, -1, x.shape[-1])

    def _stacked(self, matrices: Floats) -> Floats:
        return matrices.reshape(-1, *self.shape[-2:])


@kernel
def _add_mixed(mix: Shares, outers: Floats, grad: Floats) -> None:
    size = grad.shape[1] * grad.shape[2]
    for i in range(0, size, LANES):
        for j, shares in enumerate(mix):
            total = load_first(grad, j * size + i, size - i, 0.0)
            for p in range(len(shares)):
                total += load_first(outers, p * size + i, size - i, 0.0) * shares[p]
            store_first(grad, j * size + i, size - i, total)
