"""CTC loss and gradient beside PyTorch: one thread, ragged lengths, the same input, in turn."""

import statistics
import time
from functools import partial

import numpy as np
import torch

import seqtrain

SHAPES = [(32, 150, 28, 40), (32, 500, 32, 100), (16, 400, 500, 80), (16, 150, 5000, 20), (1, 3000, 32, 600)]
ROUNDS = 15


def ragged_batch(batch, frames, columns, labels):
    """The first utterance has the full size, and the others between half and all of it."""
    rng = np.random.default_rng(0)
    shares = [1.0, *rng.uniform(0.5, 1.0, batch - 1)]
    logits = [rng.standard_normal((int(frames * share), columns), np.float32) for share in shares]
    return logits, [rng.integers(1, columns, int(labels * share)) for share in shares]


def torch_ctc(padded, targets, frames, lengths):
    padded.grad = None
    losses = torch.nn.functional.ctc_loss(padded.log_softmax(-1), targets, frames, lengths, reduction="none")
    losses.sum().backward()
    return losses.detach().numpy(), padded.grad.numpy()


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(shape):
    logits, labels = ragged_batch(*shape)
    padded = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(x) for x in logits])
    rest = torch.from_numpy(np.concatenate(labels)), [len(x) for x in logits], [len(y) for y in labels]
    ours, peer = partial(seqtrain.ctc_loss, logits, labels), partial(torch_ctc, padded.requires_grad_(), *rest)

    losses, grads = ours()
    true_losses, true_grads = torch_ctc(padded.detach().double().requires_grad_(), *rest)
    np.testing.assert_allclose(losses, true_losses, rtol=1e-6)
    error = max(np.abs(grad - true_grads[: len(grad), i]).max() for i, grad in enumerate(grads))
    assert error < 1e-5, error

    peer()
    our_times, peer_times = zip(*((seconds(ours), seconds(peer)) for _ in range(ROUNDS)), strict=True)
    low, _, high = statistics.quantiles(np.divide(peer_times, our_times), n=4)
    mine, theirs = statistics.median(our_times), statistics.median(peer_times)
    cells = f"{mine * 1e3:.2f} | {theirs * 1e3:.1f} | {theirs / mine:.1f} ({low:.1f}-{high:.1f}) | {error:.0e}"
    print(f"| {', '.join(map(str, shape))} | {cells} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"| B, T, V, L | seqtrain, ms | PyTorch {torch.__version__}, ms | Speed-up (quartiles) | Gradient error |")
    print("| --- | --- | --- | --- | --- |")
    for shape in SHAPES:
        compare(shape)
