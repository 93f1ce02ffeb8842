"""The packed matrix products."""

import numpy as np
import pytest

from seqtrain.scorers.products import Mix, add_mixed_outers, add_outer, mixed_products, product_threads, project


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_products_of_any_shape_match_float64(seed, threads):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = (int(rng.choice([1, 5, 16, 17, 97, largest])) for largest in (800, 400, 700))
    shapes = (6, rows, inputs), (6, rows, outputs), (3, inputs, outputs), (6, 3)
    x, dy, weights, shares = (rng.standard_normal(shape, np.float32) for shape in shapes)
    mixed = np.tensordot(shares, weights.astype(float), 1)
    outers = x.swapaxes(1, 2).astype(float) @ dy
    grad = weights.copy()
    plain_grad = weights[0].copy()
    with product_threads(threads):
        add_mixed_outers(x, dy, Mix(shares), grad)
        add_outer(x, dy, plain_grad)
        for found, expected in (
            (mixed_products(x, Mix(shares), weights), x @ mixed),
            (mixed_products(dy, Mix(shares), weights, transposed=True), dy @ mixed.swapaxes(1, 2)),
            (project(x, weights[0]), x @ weights[0].astype(float)),
            (project(dy, weights[0], transposed=True), dy @ weights[0].T.astype(float)),
            (grad, weights + np.tensordot(shares.T, outers, 1)),
            (plain_grad, weights[0] + outers.sum(0)),
        ):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * max(1, np.abs(expected).max()))
