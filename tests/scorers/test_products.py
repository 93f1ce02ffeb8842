"""The packed matrix products, in every precision."""

import numpy as np
import pytest

from seqtrain.kernels import tiles
from seqtrain.scorers.precision import tile_for
from seqtrain.scorers.products import Mix, Weights, product_threads
from tests.helpers.processes import python


def matrix(values, tile, shares=None):
    weights = Weights(*values.shape) if shares is None else Weights(*values.shape, mix=Mix(shares))
    weights.value = values
    weights.grad = values.copy()
    weights.tile = tile
    return weights


def operands(seed):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = (int(rng.choice([1, 5, 16, 17, 97, largest])) for largest in (800, 400, 700))
    shapes = (6, rows, inputs), (6, rows, outputs), (3, inputs, outputs), (6, 3)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


@pytest.mark.parametrize(
    ("tile", "threads", "tolerance"),
    [(tiles.FLOAT32, 1, 1e-5), (tiles.WIDE_FLOAT32, 1, 1e-5), (tiles.FLOAT32, 2, 1e-5), (tile_for("int16"), 1, 5e-3)],
    ids=["narrow", "wide", "blas", "int16"],
)
@pytest.mark.parametrize("seed", range(20))
def test_products_of_any_shape_match_float64(seed, tile, threads, tolerance):
    x, dy, values, shares = operands(seed)
    mixed = matrix(values, tile, shares)
    plain = matrix(values[0], tile)
    right = np.tensordot(shares, values.astype(float), 1)
    outers = x.swapaxes(1, 2).astype(float) @ dy
    with product_threads(threads):
        mixed.add_gradient(x, dy)
        plain.add_gradient(x, dy)
        for found, expected in (
            (mixed.times(x), x @ right),
            (mixed.times(dy, transposed=True), dy @ right.swapaxes(1, 2)),
            (plain.times(x), x @ values[0].astype(float)),
            (plain.times(dy, transposed=True), dy @ values[0].T.astype(float)),
            (mixed.grad, values + np.tensordot(shares.T, outers, 1)),
            (plain.grad, values[0] + outers.sum(0)),
        ):
            assert_close(found, expected, tolerance)


def each_tile(*candidates):
    """An emulation always runs, and an instruction where the CPU has it."""
    return pytest.mark.parametrize("tile", [each for each in candidates if each.runs_here], ids=lambda each: each.needs)


@each_tile(tiles.EMULATED_BF16, tiles.BF16)
@pytest.mark.parametrize("seed", range(12))
def test_bf16_is_the_exact_product_of_rounded_operands(torch, tile, seed):
    x, dy, values, _ = (each[0] for each in operands(seed))
    left, gradient, right = (torch.tensor(each).bfloat16().double().numpy() for each in (x, dy, values))
    weights = matrix(values, tile)
    weights.add_gradient(x, dy)
    assert_close(weights.times(x), left @ right)
    assert_close(weights.times(dy, transposed=True), gradient @ right.T)
    assert_close(weights.grad, values + left.T @ gradient)


def in_bytes(rows, tile, is_left):
    """Round the rows of the left, or the columns of the right. Also say which have no value near a tie."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 64))).astype(float)
    values = padded.reshape(len(rows), -1, 2, 2, 16)  # a block has two halves, each of 16 pairs
    peaks = np.abs(values).max((2, 3, 4))
    if tile.sums_in_halves:
        peaks = np.maximum(peaks, np.sqrt(np.square(values).sum((3, 4))).max(2) * 127 / 178)
    if tile.sums_in_halves and not is_left:
        peaks = np.maximum(peaks, np.abs(values).sum(3).max((2, 3)))
    scale = 127 / (peaks.repeat(64, 1) if is_left else peaks.max(1, keepdims=True))
    is_a_tie = np.abs(padded * scale % 1 - 0.5) < 5e-5
    return np.round(padded * scale) / scale, ~is_a_tie.any(1)


@each_tile(tiles.EMULATED_INT8, tiles.INT8, tiles.INT8_IN_HALVES, tiles.WIDE_INT8_IN_HALVES)
@pytest.mark.parametrize("seed", range(12))
def test_int8_is_the_exact_product_of_rounded_operands(tile, seed):
    x, _, values, _ = (each[0] for each in operands(seed))
    left, sure_rows = in_bytes(x, tile, is_left=True)
    right, sure_columns = in_bytes(values.T, tile, is_left=False)
    sure = np.ix_(sure_rows, sure_columns)
    assert_close(matrix(values, tile).times(x)[sure], (left @ right.T)[sure])


def test_an_outlier_in_int8_coarsens_only_its_own_block():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((20, 1024), np.float32)
    values = rng.standard_normal((1024, 30), np.float32)
    x[:, 70] = 1000
    values[64:128] = 0
    assert_close(matrix(values, tile_for("int8")).times(x), x @ values, 0.02)


@each_tile(tiles.INT8_IN_HALVES, tiles.WIDE_INT8_IN_HALVES)
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_int8_in_halves_cannot_overflow(tile, size):
    """A sum is largest where a row meets itself, or its negative."""
    rng = np.random.default_rng(0)
    signs = rng.choice(np.float32([-1, 1]), (64, 200))
    signs[:32] = 1
    rows = signs * (np.arange(200) % 32 < np.arange(64)[:, None] % 32 + 1)
    pairs = np.float32([np.arange(200) % 16 == 0])
    x = np.concatenate([rows, -rows, pairs, -pairs])
    assert_close(matrix(x.T.copy() / np.float32(size), tile).times(x * np.float32(size)), x @ x.T, 0.03)


@pytest.mark.parametrize("precision", ["float32", "int16", "int8"])
def test_a_matrix_that_is_too_large_for_the_cache(precision):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 1100), np.float32)
    values = rng.standard_normal((1100, 650), np.float32)
    tolerance = {"float32": 1e-5, "int16": 2e-3, "int8": 0.03}[precision]
    assert_close(matrix(values, tile_for(precision)).times(x), x.astype(float) @ values, tolerance)


@each_tile(tiles.EMULATED_BF16, tiles.EMULATED_INT8, tiles.INT8_IN_HALVES, tiles.INT16)
def test_a_value_that_is_not_finite_is_not_rounded_away_and_zeros_stay_zeros(tile):
    x = np.zeros((3, 40), np.float32)
    x[:2, 7] = np.nan, np.inf
    found = matrix(np.ones((40, 5), np.float32), tile).times(x)
    assert not np.isfinite(found[:2]).any() and not found[2].any()


@each_tile(tiles.INT16, tiles.WIDE_INT16, tiles.FUSED_INT16)
def test_int16_cannot_overflow(tile):
    ones = np.ones((5000, 20), np.float32)
    assert_close(matrix(ones, tile).times(ones.T.copy()), np.full((20, 20), 5000))


COMPILE = """
import numba
from seqtrain.kernels import panels, tiles
matrix, cube = numba.float32[:, ::1], numba.float32[:, :, ::1]
for tile in tiles.BF16, tiles.INT8, tiles.WIDE_INT8_IN_HALVES:
    panels.multiply.compile((numba.typeof(tile.tag), matrix, cube, matrix, numba.boolean, matrix))
print(*panels.multiply.inspect_asm().values())
"""


def test_the_native_tiles_compile_to_their_instructions(tmp_path):
    features = "+avx2,+avx512f,+avx512bw,+avx512vl,+avx512bf16,+avx512vnni"
    code = python(
        "-c", COMPILE, NUMBA_CPU_NAME="znver4", NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path)
    ).stdout
    assert "vdpbf16ps\t%zmm" in code and "vpdpbusd\t%zmm" in code and "vpmaddubsw\t%zmm" in code
