"""A window's gradient does not depend on how it is laid out."""

import numpy as np
import pytest

from seqtrain import Skip
from seqtrain.engines.window import Window
from tests.helpers.networks import LENGTHS, NAMES, network, step, utterances, whole_utterance_loss


def test_chunks_within_the_budget_are_scored_once():
    scorer = network("tdnn")
    batch = utterances()
    _, expected = step(scorer, batch)
    calls = []
    forward = scorer.forward
    scorer.forward = lambda *arguments, **options: calls.append(1) or forward(*arguments, **options)
    passes = []
    for budget in 0, 150_000, 1 << 30:
        calls.clear()
        window = Window(scorer, batch, 3, 7, budget)
        window.take_derivatives([whole_utterance_loss(x) for x in window.forward(record=True)])
        scorer.gradient[:] = 0
        window.backward()
        np.testing.assert_array_equal(scorer.gradient, expected)
        passes.append(len(calls) - window.layout.num_chunks)
    assert window.layout.num_chunks - 1 == passes[0] > passes[1] > passes[2] == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_gradient_does_not_depend_on_streams_or_chunk_frames(name, dtype, tolerance):
    scorer = network(name, dtype)
    batch = utterances(dtype)
    alone = [step(scorer, [utterance], 1, 1000) for utterance in batch]
    loss, gradient = (sum(part) for part in zip(*alone, strict=True))
    for streams, chunk_frames in (1, 1), (1, 16), (2, 3), (4, 10), (6, 1000), (50, 8):
        found = step(scorer, batch, streams, chunk_frames)
        assert found[0] == pytest.approx(loss, rel=tolerance)
        np.testing.assert_allclose(found[1], gradient, atol=tolerance * np.abs(gradient).max())


def test_chunk_updates_cut_the_gradient_between_chunks_only():
    scorer = network("lstm")
    batch = utterances()
    _, exact = step(scorer, batch)
    for chunk_frames, is_exact in (1000, True), (5, False):
        window = Window(scorer, batch, 2, chunk_frames)
        shares = []
        results = [whole_utterance_loss(x) for x in window.forward(record=False)]
        window.take_derivatives(results)
        scorer.gradient[:] = 0
        window.backward_by_chunk(lambda *share, shares=shares: shares.append(share))
        assert len(shares) == window.layout.num_chunks
        np.testing.assert_allclose(np.sum(shares, axis=0), [sum(each.loss for each in results), sum(LENGTHS)])
        assert np.allclose(scorer.gradient, exact) == is_exact


def test_a_skipped_utterance_leaves_the_others_gradient():
    scorer = network("tdnn")
    batch = utterances()
    _, expected = step(scorer, batch[1:])
    window = Window(scorer, batch, 2, 6)
    window.take_derivatives([Skip("any"), *map(whole_utterance_loss, window.forward(record=True)[1:])])
    scorer.gradient[:] = 0
    window.backward()
    np.testing.assert_allclose(scorer.gradient, expected, atol=1e-9)
