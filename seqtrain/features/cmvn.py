"""Mean and variance normalisation, on Kaldi's [2, D + 1] statistics: sums and the count, then sums of squares."""

import numpy as np

from seqtrain.util.arrays import Floats

VARIANCE_FLOOR = 1e-20  # Kaldi's


def statistics(features: Floats) -> Floats:
    stats = np.zeros((2, features.shape[1] + 1))
    stats[0] = *features.sum(axis=0, dtype=np.float64), len(features)
    stats[1, :-1] = np.square(features, dtype=np.float64).sum(axis=0)
    return stats


def mean_and_deviation(stats: Floats) -> tuple[Floats, Floats]:
    mean, square = stats[:, :-1].astype(np.float64) / stats[0, -1]
    return mean, np.sqrt(np.maximum(square - mean**2, VARIANCE_FLOOR))


def normalise(features: Floats, stats: Floats, variance: bool) -> Floats:
    mean, deviation = mean_and_deviation(stats)
    centred = np.subtract(features, mean, dtype=np.float32)
    if variance:
        centred /= deviation.astype(np.float32)
    return centred
