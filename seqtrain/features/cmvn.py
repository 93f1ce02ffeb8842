"""Mean and variance normalisation, on Kaldi's [2, D + 1] statistics: sums and the count, then sums of squares."""

import numpy as np

from seqtrain.util.arrays import Flags, Floats

VARIANCE_FLOOR = 1e-20  # Kaldi's
LOUDNESS_ROUNDS = 6
# In natural logs of energy, of which one is 4.3 dB.
LOUDNESS_MARGIN = 2.0
EMPTY_BAND = 14.0  # below the strongest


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


def loud_frames(features: Floats) -> Flags:
    """Find the frames of log filterbanks that are loud enough to be speech. Quiet ones, however many, change nothing.

    The threshold settles just below the mean level of the frames above it. In noise it stays halfway to the others'.
    """
    level = features.mean(axis=1)
    is_loud = level >= min(level.mean(), level.max())
    for _ in range(LOUDNESS_ROUNDS):
        if is_loud.all():
            break
        loud = level[is_loud].mean()
        is_loud = level >= min(max(loud - LOUDNESS_MARGIN, (loud + level[~is_loud].mean()) / 2), level.max())
    return is_loud


def normalise_by_speech(features: Floats, sound: Floats, variance: bool = False) -> Floats:
    """Normalise log filterbanks by the loud frames of `sound`.

    A band that holds next to nothing, as above 4 kHz in telephone speech, becomes zero, like one that is masked.
    """
    stats = statistics(sound[loud_frames(sound)])
    mean, _ = mean_and_deviation(stats)
    normalised = normalise(features, stats, variance)
    normalised[:, mean < mean.max() - EMPTY_BAND] = 0
    return normalised
