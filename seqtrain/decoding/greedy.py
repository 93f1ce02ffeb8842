"""CTC's best path with no graph."""

import numpy as np

from seqtrain.util.arrays import Floats, Ints


def greedy_labels(scores: Floats) -> Ints:
    """Take the best output of each frame, with repeats merged and blanks (0) dropped."""
    best = scores.argmax(axis=1)
    return best[(np.diff(best, prepend=0) != 0) & (best != 0)]


def without_sure_blanks(scores: Floats, margin: float) -> Floats:
    """Keep only the first of each run of frames in which blank leads by the margin. It still separates repeats."""
    is_sure = scores[:, 0] - scores[:, 1:].max(1, initial=-np.inf) >= margin
    is_dropped = np.r_[False, is_sure[1:] & is_sure[:-1]][: len(scores)]
    return scores[~is_dropped] if is_dropped.any() else scores
