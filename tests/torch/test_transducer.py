"""What the transducer losses take besides plain logits. tests/cuda/test_devices.py holds them to their definitions."""

import pytest

from tests.helpers.transducers import defined_loss, torch

losses = pytest.importorskip("seqtrain.torch")

TARGETS = torch.tensor([[1, 2, 2], [3, 0, 0]], dtype=torch.int32)
LENGTHS = torch.tensor([5, 4]), torch.tensor([3, 1])


def random_logits(columns=5, seed=0):
    return torch.randn(2, 5, 4, columns, generator=torch.Generator().manual_seed(seed)).requires_grad_()


@pytest.mark.parametrize("reduction", ["none", "mean", "sum", "mean_batch", "mean_volume"])
def test_tdt_gives_the_values_of_transformers(reduction):
    theirs = pytest.importorskip("transformers.loss.loss_tdt").tdt_loss
    arguments = random_logits(), random_logits(3, 1), TARGETS, *LENGTHS, 4, [0, 1, 2], 0.02, reduction
    torch.testing.assert_close(losses.tdt_loss(*arguments), theirs(*arguments))


def test_rnnt_has_torchaudios_defaults_and_options():
    x = random_logits()
    each = torch.stack([defined_loss(x[0], [1, 2, 2], 4), defined_loss(x[1, :4], [3], 4)]).float()
    (exact,) = torch.autograd.grad(each.sum(), x)
    torch.testing.assert_close(losses.rnnt_loss(x, TARGETS, *LENGTHS), each.mean())
    for logits, options, expected in [
        (x, {"clamp": 0.1}, exact.clamp(-0.1, 0.1)),
        (x.log_softmax(3), {"fused_log_softmax": False}, exact),
        (x.double(), {}, exact),
        (x.transpose(2, 3).contiguous().transpose(2, 3), {}, exact),
    ]:
        torch.testing.assert_close(
            torch.autograd.grad(losses.rnnt_loss(logits, TARGETS, *LENGTHS, **options), x)[0], expected / 2
        )
    assert losses.rnnt_loss(x.bfloat16(), TARGETS, *LENGTHS).item() == pytest.approx(each.mean().item(), rel=0.01)


@pytest.mark.parametrize("scale", [1, 100])
def test_a_long_utterance_keeps_its_precision(scale):
    torch.manual_seed(0)
    x = (scale * torch.randn(1, 50, 13, 300)).requires_grad_()
    labels = torch.randint(1, 300, (1, 12))
    (found,) = torch.autograd.grad(losses.rnnt_loss(x, labels, [50], [12], blank=0), x)
    assert (found - torch.autograd.grad(defined_loss(x[0], labels[0].tolist(), 0), x)[0]).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("targets", "lengths", "saying"),
    [
        (TARGETS + 2, LENGTHS, "label 4 is not allowed"),
        (TARGETS - 2, LENGTHS, "label -1 is not allowed"),
        (TARGETS, ([6, 4], [3, 1]), "at most 5 frames"),
        (TARGETS, ([5, 4], [4, 1]), "3 labels"),
        (TARGETS, ([5], [3]), "expected 2 targets"),
        (TARGETS.float(), LENGTHS, "integer labels"),
    ],
)
def test_bad_input_never_reaches_a_kernel(targets, lengths, saying):
    with pytest.raises(ValueError, match=saying):
        losses.rnnt_loss(random_logits(), targets, *lengths)
