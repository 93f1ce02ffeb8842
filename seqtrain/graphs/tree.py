"""A phonetic decision tree, which ties the biphones of a phone that sound alike (Young et al., 1994).

Each phone starts as one leaf. A question asks whether the phone to the left is in some set, and the split that most
raises the likelihood of diagonal Gaussians is made first. The sets come from clustering the phones by their own sound,
so a biphone that was never seen shares the leaf of those like it.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from seqtrain.graphs.topology import Topology, Tree
from seqtrain.util.arrays import Flags, Floats, Ints
from seqtrain.util.errors import InputError

_MAX_PHONES = 300
_LEAST_VARIANCE = 0.01  # as a share of that of all frames


class TreeSize(NamedTuple):
    leaves: int  # at most
    min_count: int  # of a leaf's occurrences

    def check_suits(self, topology: Topology) -> None:
        phones = topology.num_phones
        if topology.name == "ctc":
            raise InputError("the ctc topology has no biphones")
        if phones > _MAX_PHONES:
            raise InputError(f"{phones} phones are too many for a tree; the limit is {_MAX_PHONES}")
        if self.leaves < phones:
            raise InputError(f"--leaves is {self.leaves}, but each of the {phones} phones needs one")


class BiphoneStatistics:
    """Sums over the frames of each phone, after each left phone."""

    def __init__(self, topology: Topology, dim: int) -> None:
        self._topology = topology
        pairs = topology.num_phones, topology.num_phones + 1
        parts = max(topology.states, 2)  # in the chain topology, the first frame and the rest
        self.occurrences = np.zeros(pairs)
        self.moments = np.zeros((*pairs, parts, 3, dim))  # the sums of the powers 0, 1 and 2

    def add(self, ids: Ints, features: Floats) -> None:
        """Add one utterance, given the transition-id of each of its [frames, dim] features."""
        topology = self._topology
        is_loop = ids % 2 == 1
        states = topology.state_of_id[ids]
        is_start = ~is_loop & (states == 0)
        phones = topology.phone_of_id[ids[is_start]]
        lefts = np.r_[0, phones[:-1]]
        np.add.at(self.occurrences, (phones - 1, lefts), 1)

        segment = np.cumsum(is_start) - 1
        part = is_loop.astype(int) if topology.states == 1 else states
        powers = np.stack([np.ones_like(features), features, features**2], axis=1).astype(float)
        np.add.at(self.moments, (phones[segment] - 1, lefts[segment], part), powers)


class _Gaussians:
    def __init__(self, moments: Floats) -> None:
        self._floor = _LEAST_VARIANCE * _variance(moments.sum((0, 1, 2))) + np.finfo(float).tiny

    def log_likelihood(self, moments: Floats) -> Floats:
        """Fit one Gaussian to each part of [..., parts, 3, dim] moments. Terms that no split changes are left out."""
        log_variance = np.log(np.maximum(_variance(moments), self._floor))
        return -0.5 * (moments[..., 0, :] * log_variance).sum((-2, -1))

    def gain(self, one: Floats, other: Floats) -> Floats:
        """Compute how much better two sets of frames are fitted apart than together."""
        return self.log_likelihood(one) + self.log_likelihood(other) - self.log_likelihood(one + other)


def _variance(moments: Floats) -> Floats:
    count, total, squares = np.moveaxis(moments, -2, 0)
    count = np.maximum(count, 1)
    return squares / count - (total / count) ** 2


class _Leaf(NamedTuple):
    phone: int  # less one
    lefts: Flags
    gain: float  # of its best question
    question: Flags


def grow_tree(statistics: BiphoneStatistics, silence: int | None, size: TreeSize) -> Tree:
    """Split leaves until there are enough, or none can be split. The start of an utterance goes with `silence`."""
    phones, contexts = statistics.occurrences.shape
    gaussians = _Gaussians(statistics.moments)
    sets = _phone_sets(statistics.moments.sum(1), gaussians)[::-1]  # of questions that tie, the broadest wins
    questions = np.column_stack([sets[:, silence - 1] if silence else np.zeros(len(sets), bool), sets])

    def leaf(phone: int, lefts: Flags) -> _Leaf:
        sides = np.stack([lefts & questions, lefts & ~questions])
        yes, no = np.tensordot(sides, statistics.moments[phone], 1)
        is_allowed = (sides @ statistics.occurrences[phone]).min(0) >= size.min_count
        gains = np.where(is_allowed, gaussians.gain(yes, no), -np.inf)
        return _Leaf(phone, lefts, gains.max(), questions[gains.argmax()])

    leaves = [leaf(phone, np.ones(contexts, bool)) for phone in range(phones)]
    while len(leaves) < size.leaves:
        best = int(np.argmax([each.gain for each in leaves]))
        phone, lefts, gain, question = leaves[best]
        if gain <= 0:
            break
        leaves[best : best + 1] = leaf(phone, lefts & question), leaf(phone, lefts & ~question)

    by_phone = ([each.lefts for each in leaves if each.phone == phone] for phone in range(phones))
    return tuple(tuple(np.argmax(lefts, axis=0).tolist()) for lefts in by_phone)


def _phone_sets(moments: Floats, gaussians: _Gaussians) -> Flags:
    """Merge the two most alike clusters of phones until one is left, and return all as [clusters, phones]."""
    members = list(np.eye(len(moments), dtype=bool))
    unmerged = dict(enumerate(moments))
    costs = {(i, j): float(gaussians.gain(unmerged[i], unmerged[j])) for i, j in combinations(unmerged, 2)}
    while costs:
        i, j = min(costs, key=costs.__getitem__)
        merged = unmerged.pop(i) + unmerged.pop(j)
        costs = {pair: cost for pair, cost in costs.items() if i not in pair and j not in pair}
        costs |= {(k, len(members)): float(gaussians.gain(other, merged)) for k, other in unmerged.items()}
        unmerged[len(members)] = merged
        members.append(members[i] | members[j])
    return np.array(members)
