"""CTC's best path with no graph."""

import numpy as np

from seqtrain.util.arrays import Flags, Floats, Ints


def greedy_labels(scores: Floats) -> Ints:
    """Take the best output of each frame, with repeats merged and blanks (0) dropped."""
    best = scores.argmax(axis=1)
    return best[(np.diff(best, prepend=0) != 0) & (best != 0)]


def is_sure_blank(scores: Floats, margin: float) -> Flags:
    return scores[:, 0] - scores[:, 1:].max(1, initial=-np.inf) >= margin
