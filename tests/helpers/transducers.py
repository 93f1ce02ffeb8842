"""A transducer's loss by its definition, in float64."""

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def arcs_from(tokens, timings, durations, blank, label):
    """Each arc of a cell: its frames, its labels and its score."""
    if not durations:
        return [(1, 0, tokens[blank])] + ([] if label is None else [(0, 1, tokens[label])])
    timed = list(zip(durations, timings, strict=True))
    arcs = [(frames, 0, tokens[blank] + timing) for frames, timing in timed if frames]
    return arcs + ([] if label is None else [(frames, 1, tokens[label] + timing) for frames, timing in timed])


def defined_loss(logits, labels, blank, durations=(), sigma=0.0):
    """`logits` is [T, U + 1, V + D]. An alignment ends with a blank that lands on (T, U)."""
    frames = len(logits)
    count = logits.shape[2] - len(durations)
    tokens = logits[..., :count].double().log_softmax(2) - sigma
    timings = logits[..., count:].double().log_softmax(2)
    arriving = {(0, 0): [tokens.new_zeros(())]}
    for t in range(frames):
        for u in range(len(labels) + 1):
            if (t, u) in arriving:
                alpha = torch.stack(arriving[t, u]).logsumexp(0)
                label = labels[u] if u < len(labels) else None
                for step, more, score in arcs_from(tokens[t, u], timings[t, u], durations, blank, label):
                    if not (more and t + step == frames):
                        arriving.setdefault((t + step, u + more), []).append(alpha + score)
    return -torch.stack(arriving[frames, len(labels)]).logsumexp(0)
