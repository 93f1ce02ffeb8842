import itertools

import numpy as np
import pytest

from seqtrain import ctc_loss
from seqtrain.criteria.ctc_kernel import ctc_kernel


def assert_matches_torch(torch, logits, labels, blank=0):
    (loss,), (grad,) = ctc_loss([logits], [labels], blank)
    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    targets = torch.tensor(labels, dtype=torch.long)[None]
    expected = torch.nn.functional.ctc_loss(x.log_softmax(-1)[:, None], targets, [len(x)], [len(labels)], blank, "sum")
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-6, abs=1e-5)
    assert grad.dtype == np.float32
    assert np.abs(grad - x.grad.numpy()).max() < 1e-5


@pytest.mark.parametrize("seed", range(60))
def test_any_shape_and_blank_match_torch(torch, seed):
    rng = np.random.default_rng(seed)
    columns = rng.integers(2, 70)
    blank = int(rng.integers(columns))
    labels = rng.choice(np.delete(np.arange(columns), blank), rng.integers(0, 50))
    frames = max(1, len(labels) + np.count_nonzero(np.diff(labels) == 0) + rng.choice([0, 1, 7, 60]))
    logits = rng.normal(0, rng.choice([0.1, 3, 30]), (frames, columns)).astype(np.float32)
    assert_matches_torch(torch, logits, labels, blank)


@pytest.mark.parametrize(
    ("frames", "columns", "count", "scale"),
    [
        (10_000, 30, 800, 0),
        (10_000, 30, 800, 1),
        (10_000, 30, 1, 0),
        (10_000, 30, 4, 0),
        (10_000, 5, 20, 3),
        (10_000, 30, 800, 1000),
        (300, 5001, 40, 20),
        (200, 12, 30, 3e4),
        (50, 12, 10, 1e6),
    ],
)
def test_long_wide_and_peaky_input_matches_torch(torch, frames, columns, count, scale):
    rng = np.random.default_rng(1)
    logits = (scale * rng.standard_normal((frames, columns))).astype(np.float32)
    assert_matches_torch(torch, logits, rng.integers(1, columns, count))


@pytest.mark.parametrize("offset", [-1e7, -9e3, 2e4, 1e7])
def test_an_offset_of_all_logits_changes_nothing(torch, offset):
    logits = (np.random.default_rng(2).normal(0, 4, (40, 19)) + offset).astype(np.float32)
    assert_matches_torch(torch, logits, [3, 3, 18, 1])


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [2, 1, 2]])
def test_matches_the_sum_over_all_paths_with_masked_logits(labels):
    logits = np.random.default_rng(3).normal(0, 2, (5, 3)).astype(np.float32)
    logits[2, 1] = logits[4, 1] = -np.inf
    probs = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum(1, keepdims=True)
    total = 0.0
    occupancy = np.zeros_like(probs)
    for path in itertools.product(range(3), repeat=5):
        if [label for label, _ in itertools.groupby(path) if label] == labels:
            total += (p := probs[range(5), path].prod())
            occupancy[range(5), path] += p
    (loss,), (grad,) = ctc_loss([logits], [labels])
    assert loss == pytest.approx(-np.log(total), abs=1e-5)
    np.testing.assert_allclose(grad, probs - occupancy / total, atol=1e-6)


def test_impossible_labels_give_infinity_and_spare_the_others():
    x = np.zeros((3, 4), np.float32)
    masked = np.where(np.arange(4) == 2, -np.inf, x)
    losses, grads = ctc_loss([x, x, masked, x[:0], x[:0], x], [[1, 2, 3, 1], [1, 1, 2], [2], [1], [], [1, 2, 3]])
    np.testing.assert_allclose(losses, [np.inf] * 4 + [0, 3 * np.log(4)], rtol=1e-6)
    assert not any(grad.any() for grad in grads[:5])


def test_other_layouts_and_types_are_converted():
    x = np.random.default_rng(4).normal(size=(6, 20)).T[::2]
    losses, grads = ctc_loss([x, np.array(x, np.float32, order="C")], [[1, 5], np.array([1, 5], np.uint8)])
    assert losses[0] == losses[1]
    np.testing.assert_array_equal(*grads)


@pytest.mark.parametrize("labels", [[0], [4], [-1], [2**32 + 1], [1.5], [[1]]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(ValueError, match=r"utterance 1: .*label"):
        ctc_loss([np.zeros((5, 4), np.float32)] * 2, [[1], labels])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", [0, 5, 16, 36])
def test_bad_logits_are_refused_wherever_they_are(value, column):
    logits = np.zeros((20, 37), np.float32)
    logits[17, column] = value
    with pytest.raises(ValueError, match="NaN"):
        ctc_loss([logits], [[1]])


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("held", [1, 7, 16, 89])
def test_ctc_in_stretches(held, scale):
    rng = np.random.default_rng(held)
    x = scale * rng.standard_normal((90, 9), np.float32)
    labels = rng.integers(1, 9, 40)
    (loss,), (expected,) = ctc_loss([x], [labels])
    grad = np.empty_like(x)
    assert ctc_kernel(x, labels, 0, grad, held) == loss
    np.testing.assert_array_equal(grad, expected)
