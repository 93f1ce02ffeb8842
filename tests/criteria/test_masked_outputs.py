"""A score of -inf masks an output."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.synthetic import SUPERVISION, assert_same, matrices, write_matrices


def masked(value):
    """Each frame loses one pdf that its alignment does not use."""
    scores = matrices("scores.ark")
    pdfs = {key: np.array(row, int) for key, *row in map(str.split, Path("pdfs.txt").read_text().splitlines())}
    for key, x in scores.items():
        x[np.arange(len(x)), np.where(pdfs[key] == 7, 6, 7)] = value
    return scores


@pytest.mark.parametrize("name", ["ctc", "ce", "mmi", "smoothed", "smbr", "lfmmi"])
def test_minus_infinity_gives_the_gradient_of_a_very_low_score(run, corpus, name):
    for value in -1e4, -np.inf:
        write_matrices("masked", masked(value))
        assert "24 utterances done" in run("derivs", "ark:masked", f"ark:{value}", *SUPERVISION[name]).err
    assert_same(matrices("./-inf"), matrices("./-10000.0"), 1e-4)


@pytest.mark.parametrize("frame", [[np.nan] + [0] * 7, [np.inf] + [-np.inf] * 7, [-np.inf] * 8])
def test_other_scores_that_are_not_finite_are_still_skipped(run, corpus, frame):
    scores = masked(-np.inf)
    scores["s0-u03"][4] = frame
    write_matrices("masked", scores)
    assert (
        "skipping s0-u03: NaN or infinite scores (frame 4"
        in run("derivs", "masked", "ark:out", *SUPERVISION["ctc"]).err
    )


def test_a_pytorch_loss_takes_a_mask_too(torch):
    from seqtrain.torch import CriterionLoss

    logits = torch.randn(9, 5, generator=torch.Generator().manual_seed(0))
    logits[:, 4] = -torch.inf
    loss = CriterionLoss("ctc", num_outputs=5, labels={"u": [1, 2]})([logits.requires_grad_()], ["u"])
    loss.sum().backward()
    expected = torch.nn.functional.ctc_loss(logits[:, :4].log_softmax(1), torch.tensor([1, 2]), (9,), (2,), 0, "sum")
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)
    assert logits.grad.isfinite().all() and not logits.grad[:, 4].any()
