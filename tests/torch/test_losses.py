"""The losses of `seqtrain.torch`, on the CPU."""

import copy
import pickle
import re
from pathlib import Path

import pytest

from tests.helpers.paths import ROOT
from tests.helpers.synthetic import PDFS, matrices

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


losses = pytest.importorskip("seqtrain.torch")


pytestmark = pytest.mark.usefixtures("corpus")


def test_the_manuals_loop_learns(run, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)[1]
    run("copy", "matrix", "scp:data/feats.scp", "ark:feats.ark")
    run("copy", "fst", "den.txt", "den.fst")
    run("copy", "fst", "ark:num.txt", "ark:num.fsts")
    torch.manual_seed(0)
    exec(code, {})
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert len(code.splitlines()) < 40 and 0 < last < first / 2


def test_float64_passes_pytorchs_gradcheck_on_unnormalised_scores():
    x = 3 * torch.randn(6, 2, 4, dtype=torch.float64, generator=torch.manual_seed(0))
    loss = losses.CTCLoss(reduction="none")
    assert torch.autograd.gradcheck(lambda x: loss(x, torch.tensor([1, 1, 2]), (6, 4), (2, 1)), x.requires_grad_())


def test_a_wrong_set_up_stops_the_users_loop():
    scores = {key: torch.tensor(x) for key, x in matrices("scores.ark").items()}
    loss = losses.CriterionLoss("ce", num_outputs=PDFS, alignments=Path("pdfs.txt"))
    with pytest.raises(ValueError, match="wrong length"):
        loss([x[::3] for x in scores.values()], list(scores))
    with pytest.raises(ValueError, match=r"\[T, 8\]"):
        loss([torch.zeros(3, 7)], ["s0-u00"])
    with pytest.raises(ValueError, match="--bost does not apply"):
        losses.CriterionLoss("ce", num_outputs=PDFS, alignments="pdfs.txt", bost=1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loss: pickle.loads(pickle.dumps(loss))])
def test_a_criterion_loss_can_be_copied_and_pickled(clone):
    scores = {key: torch.tensor(x) for key, x in matrices("scores.ark").items()}
    graphs = {"den_graph": "den.txt", "num_graphs": Path("num.txt"), "transition_model": "trans.mdl"}
    loss = losses.CriterionLoss("lfmmi", num_outputs=PDFS, leaky_hmm=0.3, **graphs).eval()
    batch = [*scores.values(), torch.zeros(3, PDFS)], [*scores, "unknown"]
    expected = loss(*batch)
    twin = clone(torch.nn.ModuleList([loss]))[0]
    assert list(twin.skipped) == ["unknown"] and not twin.training
    assert torch.equal(twin(*batch), expected)


def test_labels_may_be_a_mapping_that_grows():
    labels = {"a": torch.tensor([1, 2])}
    loss = losses.CriterionLoss("ctc", num_outputs=3, labels=labels)
    labels["b"] = [2]
    x = torch.randn(5, 2, 3, generator=torch.manual_seed(0))
    expected = torch.nn.functional.ctc_loss(x.log_softmax(2), torch.tensor([1, 2, 2]), (5, 4), (2, 1), reduction="none")
    torch.testing.assert_close(loss(x.transpose(0, 1), ["a", "b"], [5, 4]), expected)


@pytest.mark.parametrize("blank", [2, 4])
def test_the_blank_may_be_any_column(blank):
    x = torch.randn(1, 9, 5, generator=torch.manual_seed(0), requires_grad=True)
    labels = [0, 3, 1, 0]
    ctc = losses.CriterionLoss("ctc", num_outputs=5, blank=blank, labels={"a": labels})(x, ["a"])
    arguments = x.transpose(0, 1).log_softmax(2), torch.tensor([labels]), (9,), (4,), blank, "none"
    expected = torch.nn.functional.ctc_loss(*arguments)
    torch.testing.assert_close(torch.autograd.grad(ctc, x), torch.autograd.grad(expected, x))

    order = [blank, *(column for column in range(5) if column != blank)]
    moved = {"labels": {"a": list(map(order.index, labels))}, "word_separator": order.index(3)}
    mwer = losses.CriterionLoss("mwer", num_outputs=5, blank=blank, labels={"a": labels}, word_separator=3)(x, ["a"])
    expected = losses.CriterionLoss("mwer", num_outputs=5, **moved)(x[..., order], ["a"])
    torch.testing.assert_close(torch.autograd.grad(mwer, x), torch.autograd.grad(expected, x))
    with pytest.raises(ValueError, match=f"{blank} is blank"):
        losses.CriterionLoss("mwer", num_outputs=5, blank=blank, labels={"a": [blank]})(x, ["a"])
