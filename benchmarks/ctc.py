"""CTC's loss and gradient, from logits."""

from functools import partial

import numpy as np

import seqtrain
from benchmarks.harness import Row, agreement, in_turn, library, timed

# Utterances, frames, columns and labels.
SHAPES = (32, 150, 28, 40), (32, 500, 32, 100), (16, 400, 500, 80), (16, 150, 5000, 20), (1, 3000, 32, 600)
ROUNDS = 21


def ragged_batch(batch, frames, columns, labels):
    """The first utterance has the full size, and the others between half and all of it."""
    rng = np.random.default_rng(0)
    shares = [1.0, *rng.uniform(0.5, 1.0, batch - 1)]
    logits = [rng.standard_normal((int(frames * share), columns), np.float32) for share in shares]
    return logits, [rng.integers(1, columns, int(labels * share)) for share in shares]


def padded(arrays):
    """[utterances, longest, ...], and 1 where that is padding."""
    longest = max(map(len, arrays))
    stacked = np.stack([np.pad(each, [(0, longest - len(each))] + [(0, 0)] * (each.ndim - 1)) for each in arrays])
    return stacked, np.float32([np.arange(longest) >= len(each) for each in arrays])


def torch_ctc(logits, labels, dtype):
    torch = library("torch")
    x = torch.from_numpy(padded(logits)[0].swapaxes(0, 1).astype(dtype, order="C")).requires_grad_()
    rest = torch.from_numpy(np.concatenate(labels)), [len(each) for each in logits], [len(each) for each in labels]

    def gradient():
        x.grad = None
        torch.nn.functional.ctc_loss(x.log_softmax(-1), *rest, reduction="sum").backward()
        return x.grad.numpy().swapaxes(0, 1)

    return gradient


def optax_ctc(logits, labels, dtype):
    jax = library("jax")
    optax = library("optax")
    compiled = jax.jit(jax.value_and_grad(lambda *arguments: optax.ctc_loss(*arguments).sum()))
    arguments = [*padded([each.astype(dtype) for each in logits]), *padded(labels)]
    arguments = jax.device_put(arguments)
    return lambda: np.asarray(compiled(*arguments)[1])


def row(shape, peer_name, peer, exact):
    """`exact` gives the peer's gradient in float64, since in float32 it is the peer that errs."""
    logits, labels = ragged_batch(*shape)
    ours = partial(seqtrain.ctc_loss, logits, labels)
    theirs = peer(logits, labels, np.float32)
    expected = [grad[: len(x)] for grad, x in zip(exact(logits, labels), logits, strict=True)]
    agreed = agreement("gradients", ours()[1], expected, 1e-5)
    theirs()
    return Row(f"CTC, {' x '.join(map(str, shape))}", peer_name, agreed, *in_turn(timed(ours), timed(theirs), ROUNDS))


def beside_torch(work):
    for shape in SHAPES:
        yield row(shape, "PyTorch", torch_ctc, lambda *batch: torch_ctc(*batch, np.float64)())


def through_torch(work):
    """`seqtrain.torch.CTCLoss` on a padded tensor and its backward pass, beside our own function of plain arrays."""
    torch = library("torch")
    module = library("seqtrain.torch").CTCLoss(reduction="sum")
    for shape in SHAPES:
        logits, labels = ragged_batch(*shape)
        x = torch.tensor(padded(logits)[0].swapaxes(0, 1).copy(), requires_grad=True)
        lengths = (torch.tensor([len(array) for array in each]) for each in (logits, labels))
        rest = torch.from_numpy(padded(labels)[0]), *lengths

        def ours(x=x, rest=rest):
            x.grad = None
            module(x, *rest).backward()

        plain = partial(seqtrain.ctc_loss, logits, labels)
        ours()
        found = [x.grad[: len(each), n].numpy() for n, each in enumerate(logits)]
        agreed = agreement("gradients", found, plain()[1], 1e-7)
        what = f"`CTCLoss` in PyTorch, {' x '.join(map(str, shape))}"
        yield Row(what, "our `ctc_loss`", agreed, *in_turn(timed(ours), timed(plain), 3 * ROUNDS))


def beside_optax(work):
    def exact(*batch):
        with library("jax").enable_x64():
            return optax_ctc(*batch, np.float64)()

    for shape in SHAPES:
        yield row(shape, "optax", optax_ctc, exact)
