"""Checks each CUDA kernel, and times it beside PyTorch. It needs only PyTorch, numba-cuda and the checkout.

The transducers are also timed beside torchaudio and transformers, where they are installed.

Under NUMBA_ENABLE_CUDASIM=1 it runs on tiny shapes, which tests this script and times nothing of worth.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np
import torch

import seqtrain
from benchmarks.ctc import SHAPES, padded, ragged_batch
from benchmarks.harness import HEADER, Absent, Row, agreement, in_turn, library, timed
from seqtrain.cuda.elements import Elements
from seqtrain.cuda.graph_sum import graph_occupancies
from seqtrain.cuda.leaky_sum import GpuLeakyGraph
from seqtrain.cuda.softmax import cross_entropy
from seqtrain.fsa.graph import Graph
from seqtrain.runtime.device import IS_SIMULATED, claim_gpu
from seqtrain.torch import CTCLoss, rnnt_loss, tdt_loss
from seqtrain.util.errors import InputError

ROUNDS = 1 if IS_SIMULATED else 31
FEW_ROUNDS = min(ROUNDS, 5)  # for a slow peer
# Utterances, frames, pdfs; the denominator's states and arcs; a numerator's states.
CHAIN = (2, 4, 5, 4, 20, 3) if IS_SIMULATED else (64, 150, 3000, 7000, 100_000, 100)
# Utterances, frames, labels and outputs.
TRANSDUCERS = [(2, 4, 2, 5)] if IS_SIMULATED else [(8, 200, 50, 500), (16, 400, 100, 30), (4, 150, 40, 8193)]
DURATIONS = 0, 1, 2, 3, 4
PEERS_BATCH = 16  # autograd keeps every arc of every frame
functional = torch.nn.functional


def synchronised():
    if not IS_SIMULATED:
        torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(work):
    work()
    return statistics.median(timed(work, synchronised)() for _ in range(ROUNDS))


def ctc_row(shape, gpu):
    logits, labels = ragged_batch(*shape)
    x = torch.from_numpy(padded(logits)[0].swapaxes(0, 1).copy()).to(gpu).requires_grad_()
    targets = torch.from_numpy(np.concatenate(labels))
    frames, counts = (torch.tensor([len(each) for each in arrays]) for arrays in (logits, labels))

    def gradient(loss, normalise, *arguments):
        return torch.autograd.grad(loss(x.log_softmax(2) if normalise else x, *arguments), x)[0]

    ours = partial(gradient, CTCLoss(reduction="sum"), False, targets, frames, counts)
    peer = partial(gradient, torch.nn.CTCLoss(reduction="sum"), True)
    peers = {"PyTorch, native": partial(peer, targets.to(gpu), frames, counts)}
    if shape[3] < 256 and not IS_SIMULATED:  # cuDNN also needs int32 on the host, and every utterance at full length
        peers["PyTorch, cuDNN"] = partial(peer, targets.int(), torch.full_like(frames, len(x)).int(), counts.int())
    name = min(peers, key=lambda each: median_seconds(peers[each]))
    found = [grad[: len(each)] for grad, each in zip(ours().cpu().numpy().swapaxes(0, 1), logits, strict=True)]
    agreed = agreement("gradients", found, seqtrain.ctc_loss(logits, labels)[1], 1e-5)
    seconds = in_turn(timed(ours, synchronised), timed(peers[name], synchronised), ROUNDS)
    return Row(f"CTC, {' x '.join(map(str, shape))}", name, agreed, *seconds)


def chain_graph(rng, states, source, target, pdfs):
    """As in Kaldi's chain topology, a state has one pdf for entering it and one for staying."""
    entering, staying = rng.integers(1, pdfs + 1, (2, states))
    label = np.r_[entering[target], staying]
    source = np.r_[source, np.arange(states)]
    target = np.r_[target, np.arange(states)]
    return Graph.of(0, source, target, label, label, -np.log(np.bincount(source)[source]), np.zeros(states))


def compared_row(work, ours, peer, tolerance, name="PyTorch", rounds=ROUNDS):
    """Both give a tensor."""
    agreed = agreement("results", [ours().cpu().numpy()], [peer().cpu().numpy()], tolerance)
    return Row(work, name, agreed, *in_turn(timed(ours, synchronised), timed(peer, synchronised), rounds))


def occupancies_by_autograd(x, graphs, initial, leak):
    """Sum over graphs that differ only in their labels, in plain PyTorch. `x` is [utterances, frames, pdfs]."""
    graph = graphs[0]
    source, target, weight = (torch.tensor(each, device=x.device) for each in (graph.source, graph.target, graph.score))
    columns = torch.tensor(np.stack([each.label - 1 for each in graphs]), device=x.device).long()
    initial = torch.tensor(initial, device=x.device).float()
    grads = []
    for scores, own in zip(x.split(PEERS_BATCH), columns.split(PEERS_BATCH), strict=True):
        scores = scores.detach().requires_grad_()
        alpha = (1 + leak) * initial.expand(len(scores), -1)
        total = 0
        for frame in scores.exp().unbind(1):
            flows = alpha[:, source] * weight.float().exp() * frame.gather(1, own)
            alpha = torch.zeros_like(alpha).index_add(1, target, flows)
            mass = alpha.sum(1, keepdim=True)
            total = total + mass.log().sum()
            alpha = alpha / mass + leak * initial
        grads += torch.autograd.grad(total, scores)
    return torch.cat(grads).flatten(0, 1)


def lfmmi_rows(gpu):
    count, length, pdfs, states, arcs, phones = CHAIN
    rng = np.random.default_rng(0)
    frames = np.full(count, length)
    x = torch.randn(count, length, pdfs, device=gpu)
    rows = x.flatten(0, 1)
    initial = np.full(states, 1 / states)
    denominator = chain_graph(rng, states, *rng.integers(0, states, (2, arcs - states)), pdfs)
    on_gpu = GpuLeakyGraph(x, denominator, initial, 0.1)
    peer = partial(occupancies_by_autograd, x, [denominator] * count, initial, 0.1)
    work = f"LF-MMI's denominator of {arcs:,} arcs, {count} x {length}"
    yield compared_row(work, lambda: on_gpu.occupancies(rows, frames)[1], peer, 1e-3, rounds=FEW_ROUNDS)
    numerators = [chain_graph(rng, phones, np.arange(phones - 1), np.arange(1, phones), pdfs) for _ in frames]
    peer = partial(occupancies_by_autograd, x, numerators, np.arange(phones) == 0, 0.0)
    work = f"LF-MMI's numerators of {phones} states, {count} x {length}"
    yield compared_row(work, lambda: graph_occupancies(rows, frames, numerators)[1], peer, 1e-3, rounds=FEW_ROUNDS)


def transducer_batch(shape, gpu):
    count, frames, labels, outputs = shape
    x = torch.randn(count, frames, labels + 1, outputs, device=gpu, requires_grad=True)
    targets = torch.randint(1, outputs, (count, labels), device=gpu).int()
    return x, targets, *(torch.full((count,), length, device=gpu).int() for length in (frames, labels))


def gradient_of(loss, x, *arguments):
    return torch.autograd.grad(loss(x, *arguments, reduction="sum"), x)[0]


def rnnt_by_autograd_row(gpu):
    """This peer needs no other library, and sums in float64, so it is the closer check."""
    shape = TRANSDUCERS[0]
    x, targets, *lengths = transducer_batch(shape, gpu)

    def peer():
        scores = x.log_softmax(3)
        emitting = scores[:, :, :-1].take_along_dim(targets[:, None, :, None].long(), 3)[..., 0]
        emitted = functional.pad(emitting.double().cumsum(2), (1, 0)).unbind(1)
        blanks = scores[..., 0].unbind(1)
        alpha = emitted[0]
        for before, blank in zip(emitted[1:], blanks, strict=False):
            alpha = before + (alpha + blank - before).logcumsumexp(1)
        return torch.autograd.grad(-(alpha + blanks[-1])[:, -1].sum(), x)[0]

    ours = partial(gradient_of, rnnt_loss, x, targets, *lengths, 0)
    return compared_row(f"RNN-T, {' x '.join(map(str, shape))}", ours, peer, 1e-3)


def rnnt_row(shape, gpu):
    batch = transducer_batch(shape, gpu)
    losses = rnnt_loss, library("torchaudio").functional.rnnt_loss
    ours, peer = (partial(gradient_of, loss, *batch, 0) for loss in losses)
    return compared_row(f"RNN-T, {' x '.join(map(str, shape))}", ours, peer, 1e-2, "torchaudio")  # it sums in float32


def tdt_row(shape, gpu):
    x, *batch = transducer_batch(shape, gpu)
    timings = torch.randn(*x.shape[:3], len(DURATIONS), device=gpu, requires_grad=True)
    losses = tdt_loss, library("transformers.loss.loss_tdt").tdt_loss
    ours, peer = (partial(gradient_of, loss, x, timings, *batch, 0, DURATIONS) for loss in losses)
    return compared_row(f"TDT, {' x '.join(map(str, shape))}", ours, peer, 1e-2, "transformers", FEW_ROUNDS)


def small_rows(gpu):
    rng = np.random.default_rng(0)
    rows, columns = (CHAIN[0] * CHAIN[1], CHAIN[2])
    x = torch.randn(rows, columns, device=gpu)
    targets = rng.integers(0, columns, rows)
    leaf = x.clone().requires_grad_()

    def by_autograd():
        loss = functional.cross_entropy(leaf, torch.from_numpy(targets).to(gpu), reduction="sum")
        return torch.autograd.grad(loss, leaf)[0]

    yield compared_row(f"Cross-entropy, {rows} x {columns}", lambda: cross_entropy(x, targets).grad, by_autograd, 1e-5)
    pairs = rng.integers(0, [rows, columns], (10 * rows, 2))
    elements = Elements(pairs, x)
    places = tuple(torch.from_numpy(pairs).to(gpu).T)

    def ours():
        elements.add(total := torch.zeros_like(x), elements.lookup(x), 1.0)
        return total

    def peer():
        return torch.zeros_like(x).index_put_(places, x[places], accumulate=True)

    yield compared_row(f"`lookup` and `add_elements`, {len(pairs):,} pairs", ours, peer, 1e-5)


def main():
    try:
        gpu = claim_gpu()
    except InputError as error:
        sys.exit(f"error: {error}")
    print("the simulator" if IS_SIMULATED else torch.cuda.get_device_name(gpu), f"with PyTorch {torch.__version__}\n")
    print(HEADER)
    for shape in [(2, 6, 4, 2)] if IS_SIMULATED else SHAPES:
        print(ctc_row(shape, gpu), flush=True)
    print(*lfmmi_rows(gpu), *small_rows(gpu), rnnt_by_autograd_row(gpu), sep="\n")
    for row_of in rnnt_row, tdt_row:
        try:
            print(*(row_of(shape, gpu) for shape in TRANSDUCERS), sep="\n")
        except Absent as why:
            print(f"Skipped: {why}.", file=sys.stderr)


if __name__ == "__main__":
    main()
