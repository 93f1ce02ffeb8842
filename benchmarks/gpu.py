"""Checks the CUDA kernels against the CPU's, then times them. It needs only PyTorch, numba-cuda and the checkout.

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
from benchmarks.harness import HEADER, Row, agreement, duration, in_turn, timed
from seqtrain.cuda.elements import Elements
from seqtrain.cuda.graph_sum import graph_occupancies
from seqtrain.cuda.leaky_sum import GpuLeakyGraph
from seqtrain.cuda.softmax import cross_entropy
from seqtrain.fsa import leaky_sum
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.runtime.device import IS_SIMULATED, claim_gpu
from seqtrain.torch import CTCLoss
from seqtrain.util.errors import InputError

ROUNDS = 1 if IS_SIMULATED else 30
# Utterances, frames, pdfs; the denominator's states and arcs; a numerator's states; the TDNN's width.
CHAIN = (2, 4, 5, 4, 20, 3, 4) if IS_SIMULATED else (64, 150, 3000, 7000, 100_000, 100, 900)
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


def lfmmi_share(gpu):
    count, length, pdfs, states, arcs, phones, width = CHAIN
    rng = np.random.default_rng(0)
    frames = np.full(count, length)
    initial = np.full(states, 1 / states)
    denominator = chain_graph(rng, states, *rng.integers(0, states, (2, arcs - states)), pdfs)
    numerators = [chain_graph(rng, phones, np.arange(phones - 1), np.arange(1, phones), pdfs) for _ in frames]
    layers = [torch.nn.Conv1d(width if depth else 120, width, 3, padding=1) for depth in range(6)]
    network = torch.nn.Sequential(*(each for layer in layers for each in (layer, torch.nn.ReLU())))
    network = network.append(torch.nn.Conv1d(width, pdfs, 1)).to(gpu)
    optimiser = torch.optim.Adam(network.parameters(), 1e-6)
    features = torch.randn(count, 120, length, device=gpu)
    on_gpu = GpuLeakyGraph(features, denominator, initial, 0.1)

    def criterion(x):
        return on_gpu.occupancies(x, frames)[1] - graph_occupancies(x, frames, numerators)[1]

    def step():
        scores = network(features).transpose(1, 2).flatten(0, 1).contiguous()
        optimiser.zero_grad()
        scores.backward(criterion(scores.detach()))
        optimiser.step()

    x = torch.randn(count * length, pdfs, device=gpu)
    first = x[:length].cpu().numpy()
    expected = leaky_sum.LeakyGraph(denominator, initial, 0.1).occupancies([first])[0][1]
    expected = expected - graph_occupancy(numerators[0], first)[1]
    agreed = agreement("gradients", [criterion(x)[:length].cpu().numpy()], [expected], 1e-4)
    part = median_seconds(partial(criterion, x))
    whole = median_seconds(step)
    size = sum(each.numel() for each in network.parameters())
    return (
        f"LF-MMI on a random graph of {arcs:,} arcs, {count} x {length} frames: {duration(part)}, "
        f"or {part / whole:.0%} of a step of {duration(whole)} with a TDNN of {size:,} parameters; {agreed}"
    )


def small_kernels(gpu):
    rng = np.random.default_rng(0)
    rows, columns = (CHAIN[0] * CHAIN[1], CHAIN[2])
    x = torch.randn(rows, columns, device=gpu)
    targets = rng.integers(0, columns, rows)
    expected = x.double().softmax(1) - functional.one_hot(torch.from_numpy(targets).to(gpu), columns)
    agreed = agreement("gradients", [cross_entropy(x, targets).grad.cpu().numpy()], [expected.cpu().numpy()], 1e-6)
    yield f"Cross-entropy, {rows} x {columns}: {duration(median_seconds(partial(cross_entropy, x, targets)))}; {agreed}"

    pairs = rng.integers(0, [rows, columns], (10 * rows, 2))
    elements = Elements(pairs, x)
    total = torch.zeros_like(x)
    host = np.zeros((rows, columns))
    elements.add(total, elements.lookup(x), 1.0)
    np.add.at(host, tuple(pairs.T), x.cpu().numpy()[tuple(pairs.T)])
    agreed = agreement("sums", [total.cpu().numpy()], [host], 1e-5)
    seconds = median_seconds(lambda: elements.add(total, elements.lookup(x), 1.0))
    yield f"`lookup` and `add_elements`, {len(pairs):,} pairs: {duration(seconds)}; {agreed}"


def main():
    try:
        gpu = claim_gpu()
    except InputError as error:
        sys.exit(f"error: {error}")
    print("the simulator" if IS_SIMULATED else torch.cuda.get_device_name(gpu), f"with PyTorch {torch.__version__}\n")
    print(HEADER)
    for shape in [(2, 6, 4, 2)] if IS_SIMULATED else SHAPES:
        print(ctc_row(shape, gpu), flush=True)
    print("", *(f"- {note}" for note in [lfmmi_share(gpu), *small_kernels(gpu)]), sep="\n")


main()
