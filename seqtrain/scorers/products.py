"""The scorers' large matrix products.

A window is small, so BLAS spends a quarter of its time packing and clearing. On one x86 thread these kernels do
the same products with one packing pass, which also mixes a convolution's taps. Everywhere else BLAS does them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
from llvmlite import binding
from threadpoolctl import threadpool_limits

from seqtrain.kernels.jit import kernel
from seqtrain.kernels.panels import product_into
from seqtrain.kernels.vector import LANES, load, load_first, prefetch, splat, store, store_first, transpose
from seqtrain.util.arrays import Floats, aligned_empty

_Tuples = tuple[tuple[np.float32, ...], ...]  # their lengths are part of their type, so loops over them are unrolled


class Mix:
    """[points, matrices]: how much of each weight matrix goes into the right-hand side of each product."""

    def __init__(self, shares: Floats) -> None:
        self.shares = shares
        self.rows, self.columns = (tuple(map(tuple, each.astype(np.float32))) for each in (shares, shares.T))


_AS_IS = Mix(np.ones((1, 1)))
_DEPTH = 384  # rows of an outer product that are packed at once

_is_tuned_for = numba.config.CPU_NAME is None and binding.get_host_cpu_features().get("avx2", False)
_threads = 1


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


def _by_blas(array: Floats) -> bool:
    return _threads > 1 or array.dtype != np.float32 or not _is_tuned_for


def project(x: Floats, weights: Floats, *, transposed: bool = False) -> Floats:
    """Compute x @ weights, or x @ weights.T, for all frames of all streams."""
    product = mixed_products(x.reshape(1, -1, x.shape[-1]), _AS_IS, weights[None], transposed=transposed)
    return product.reshape(*x.shape[:-1], product.shape[2])


def add_outer(x: Floats, dy: Floats, grad: Floats) -> None:
    """Do grad += x.T @ dy, over all frames of all streams."""
    add_mixed_outers(x.reshape(1, -1, x.shape[-1]), dy.reshape(1, -1, dy.shape[-1]), _AS_IS, grad[None])


def mixed_products(left: Floats, mix: Mix, weights: Floats, *, transposed: bool = False) -> Floats:
    """Compute for each point p, left[p] @ (the sum of mix[p, j] * weights[j]), or @ its transpose."""
    if _by_blas(left):
        right = weights if mix is _AS_IS else np.tensordot(mix.shares.astype(left.dtype), weights, 1)
        return left @ (right.swapaxes(1, 2) if transposed else right)
    depth, columns = weights.shape[:0:-1] if transposed else weights.shape[1:]
    assert left.shape[::2] == (len(mix.rows), depth)
    out = np.empty((*left.shape[:2], columns), np.float32)
    panels = _room(columns, depth)
    _products(np.ascontiguousarray(left), mix.rows, weights, transposed, panels, out)
    return out


def add_mixed_outers(left: Floats, right: Floats, mix: Mix, grad: Floats) -> None:
    """Do grad[j] += the sum over points p of mix[p, j] * left[p].T @ right[p]."""
    if _by_blas(left):
        products = left.swapaxes(1, 2) @ right
        grad += products if mix is _AS_IS else np.tensordot(mix.shares.T.astype(left.dtype), products, 1)
    elif left.shape[1]:
        assert left.shape[:2] == right.shape[:2] and grad.shape[1:] == (left.shape[2], right.shape[2])
        outers = grad if mix is _AS_IS else np.empty((len(left), *grad.shape[1:]), np.float32)
        scratch = aligned_empty(left.shape[2] * _DEPTH), _room(right.shape[2], _DEPTH)
        _outers(np.ascontiguousarray(left), np.ascontiguousarray(right), *scratch, outers, mix is _AS_IS)
        if mix is not _AS_IS:
            _add_mixed(mix.columns, outers, grad)


def _room(columns: int, depth: int) -> Floats:
    return aligned_empty(-(-columns // LANES), depth + LANES, LANES)  # the rest of a last square may spill over


@kernel
def _products(left: Floats, mix: _Tuples, weights: Floats, transposed: bool, panels: Floats, out: Floats) -> None:
    _, height, width = weights.shape
    pitch = panels.shape[1]
    for p, shares in enumerate(mix):
        for top in range(0, height, LANES):
            for column in range(0, width, LANES):
                square = top * pitch + column * LANES if transposed else column * pitch + top * LANES
                for lane in range(LANES):
                    place = min(top + lane, height - 1) * width + column
                    total = splat(0.0)
                    for j in range(len(shares)):
                        total += load_first(weights, j * height * width + place, width - column, 0.0) * shares[j]
                        prefetch(weights, j * height * width + place + LANES * width)
                    store(panels, square + lane * LANES, total)
                if transposed:
                    transpose(panels, square)
        product_into(left[p], panels, out[p], False)


@kernel
def _outers(left: Floats, right: Floats, turned: Floats, panels: Floats, out: Floats, add: bool) -> None:
    points, rows, height = left.shape
    width = right.shape[2]
    parts = (rows + _DEPTH - 1) // _DEPTH
    square = np.empty(LANES * LANES, np.float32)
    for p in range(points):
        for part in range(parts):
            first = p * rows + part * rows // parts
            depth = p * rows + (part + 1) * rows // parts - first
            for k in range(depth):
                for column in range(0, width, LANES):
                    values = load_first(right, (first + k) * width + column, width - column, 0.0)
                    store(panels, column * panels.shape[1] + k * LANES, values)
            for k in range(0, depth, LANES):
                for top in range(0, height, LANES):
                    for lane in range(min(LANES, depth - k)):
                        store(
                            square, lane * LANES, load_first(left, (first + k + lane) * height + top, height - top, 0.0)
                        )
                        prefetch(left, (first + k + lane + LANES) * height + top)
                    transpose(square, 0)
                    for lane in range(min(LANES, height - top)):
                        store_first(turned, (top + lane) * depth + k, depth - k, load(square, lane * LANES))
            product_into(turned[: height * depth].reshape(height, depth), panels, out[p], add or part > 0)


@kernel
def _add_mixed(mix: _Tuples, outers: Floats, grad: Floats) -> None:
    size = grad.shape[1] * grad.shape[2]
    for i in range(0, size, LANES):
        for j, shares in enumerate(mix):
            total = load_first(grad, j * size + i, size - i, 0.0)
            for p in range(len(shares)):
                total += load_first(outers, p * size + i, size - i, 0.0) * shares[p]
            store_first(grad, j * size + i, size - i, total)
