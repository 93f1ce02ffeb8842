"""Checking a criterion's gradient against central differences of its loss."""

import numpy as np

from seqtrain.criteria.objective import Objective, Supervisions
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

_STEP = 1e-2  # large enough for float32 scores; the differences' own error is of its square
_RANDOM_DIRECTIONS = 8
_LOSS_ROUNDING = 2e-7


def gradient_error(
    objective: Objective, scores: Floats, prepared: Supervisions, rng: np.random.Generator
) -> float | Skip:
    """Find the worst relative error of the slope that the gradient predicts.

    The gradient's own direction shows a wrong scale or sign, and random ones show a part that is missing.
    Any search is made once, and held fixed.
    """
    supervisions = objective.searched(scores, prepared)
    if isinstance(supervisions, Skip):
        return supervisions
    (centre,) = objective.compute([scores], [supervisions])
    if isinstance(centre, Skip):
        return centre
    grad = centre.grad.astype(np.float64)
    directions = [grad / (np.abs(grad).max() or 1)]
    directions += [rng.choice([-1.0, 1.0], scores.shape) for _ in range(_RANDOM_DIRECTIONS)]
    noise = _LOSS_ROUNDING * (abs(centre.loss) + len(scores))
    typical_change = 2 * _STEP * float(np.linalg.norm(grad))

    worst = 0.0
    for direction in directions:
        above = (scores + _STEP * direction).astype(np.float32)
        below = (scores - _STEP * direction).astype(np.float32)
        high, low = objective.compute([above, below], [supervisions, supervisions])
        if isinstance(high, Skip) or isinstance(low, Skip):
            return Skip("no loss close by", "the criterion skips the utterance once its scores are moved")
        predicted = float(np.vdot(grad, above - below))
        measured = high.loss - low.loss
        size = max(abs(predicted), abs(measured), typical_change, noise)
        worst = max(worst, (abs(predicted - measured) - noise) / size)
    return worst
