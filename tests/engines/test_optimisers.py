"""The optimisers and the schedule."""

import numpy as np
import pytest

from seqtrain.engines.numba_optimiser import NumbaOptimiser
from seqtrain.engines.settings import OptimiserSettings


@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_optimisers_match_torch(torch, name):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=50).astype(np.float32)
    theirs = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
    settings = OptimiserSettings(name, 0.05, weight_decay=0.1 * (name == "adam"), clip=1.5, warmup=0.0, decay="none")
    ours = NumbaOptimiser(settings, weights)
    peer = (
        torch.optim.AdamW([theirs], 0.05, (0.9, 0.99), weight_decay=0.1)
        if name == "adam"
        else torch.optim.SGD([theirs], 0.05, 0.9)
    )
    for size in (1, 5, 0.1, 9, 1):
        gradient = rng.normal(0, size, 50).astype(np.float32)
        assert not ours.update(gradient * np.float32("nan"), 10, 0.5)
        assert ours.update(gradient, 10, 0.5)
        theirs.grad = torch.tensor(gradient / 10, dtype=torch.float64)
        torch.nn.utils.clip_grad_norm_([theirs], 1.5)
        peer.step()
    np.testing.assert_allclose(weights, theirs.detach(), atol=1e-5)


@pytest.mark.parametrize(("decay", "rate"), [("cosine", 1.7364), ("linear", 1.55), ("none", 2)])
def test_the_rate_warms_up_and_decays(decay, rate):
    settings = OptimiserSettings(learning_rate=2, warmup=0.2, decay=decay, final_share=0.1)
    expected = [1, 2, rate, 2 if decay == "none" else 0.2]
    assert [settings.rate_at(progress) for progress in (0.1, 0.2, 0.4, 1)] == pytest.approx(expected, abs=1e-4)
