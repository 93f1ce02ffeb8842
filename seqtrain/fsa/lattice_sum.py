"""The one forward-backward behind every lattice criterion.

A path has a score and a reward, each the sum over its arcs, and the probability exp(score) / Z.

1. alpha[s] and beta[s] are the logs of the summed exp(score) of paths into and out of state s. log Z = beta[0].
2. An arc's posterior is exp(alpha[source] + score + beta[target] - log Z), which is also d log Z / d score.
3. before[s] and after[s] are the mean rewards of the paths into and out of s. The expected reward is R = after[0].
4. d R / d score = posterior * (before[source] + reward + after[target] - R).
"""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.fsa.lattice import Lattice
from seqtrain.kernels.jit import inline, kernel
from seqtrain.util.arrays import Floats, Ints


class PathSums(NamedTuple):
    log_total: float
    posterior: Floats  # by arc
    expected_reward: float
    reward_gradient: Floats  # by arc


def sum_paths(lattice: Lattice, score: Floats, reward: Floats | None = None) -> PathSums:
    """Run the forward-backward. `score` and `reward` hold a finite float64 for each arc."""
    reward = np.zeros_like(score) if reward is None else reward
    if not len(score) == len(reward) == len(lattice.source):
        raise ValueError("expected one score and one reward for each arc")
    return PathSums(*_forward_backward(lattice.num_states, lattice.source, lattice.target, score, reward))


@inline
def _extend(total: Floats, mean: Floats, origin: int, reached: int, score: float, reward: float) -> None:
    """Add the paths that come from `origin` by one arc to the running sum and mean of `reached`."""
    arriving = total[origin] + score
    share = 1.0
    if total[reached] == -math.inf:
        total[reached] = arriving
    else:
        ratio = math.exp(-abs(arriving - total[reached]))
        share = (1.0 if arriving > total[reached] else ratio) / (1 + ratio)
        total[reached] = max(total[reached], arriving) + math.log(1 + ratio)
    mean[reached] += share * (mean[origin] + reward - mean[reached])


@kernel
def _forward_backward(
    states: int, source: Ints, target: Ints, score: Floats, reward: Floats
) -> tuple[float, Floats, float, Floats]:
    arcs = len(source)
    alpha = np.full(states, -math.inf)
    beta = np.full(states, -math.inf)
    before = np.zeros(states)
    after = np.zeros(states)
    alpha[0] = beta[states - 1] = 0.0
    for a in range(arcs):
        _extend(alpha, before, source[a], target[a], score[a], reward[a])
    for a in range(arcs - 1, -1, -1):
        _extend(beta, after, target[a], source[a], score[a], reward[a])

    posterior = np.zeros(arcs)
    gradient = np.zeros(arcs)
    for a in range(arcs):
        posterior[a] = math.exp(alpha[source[a]] + score[a] + beta[target[a]] - beta[0])
        gradient[a] = posterior[a] * (before[source[a]] + reward[a] + after[target[a]] - after[0])
    return beta[0], posterior, after[0], gradient
