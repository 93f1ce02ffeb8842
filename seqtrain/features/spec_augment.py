"""Augmentation: stretches of frames and bands of features are replaced by their mean."""

import numpy as np

from seqtrain.util.arrays import Floats
from seqtrain.util.settings import Natural, Settings, Share


class MaskingSettings(Settings, frozen=True):
    time_share: Share = 0.1  # of all frames, on average
    time_width: Natural = 10  # the longest stretch, in frames
    bands: Natural = 1
    band_width: Share = 0.2  # the widest band, as a share of the columns


def mask(features: Floats, settings: MaskingSettings, rng: np.random.Generator) -> Floats:
    if not (settings.time_share or settings.bands):
        return features
    frames, dim = features.shape
    masked = features.copy()
    mean = np.ones(frames, np.float32) @ features / frames
    if longest := min(settings.time_width, frames // 5):  # a short utterance must keep most of its sounds
        for _ in range(rng.poisson(settings.time_share * frames / ((longest + 1) / 2))):
            masked[_stretch(frames, 1, longest, rng)] = mean
    for _ in range(min(settings.bands, dim)):
        band = _stretch(dim, 0, round(settings.band_width * dim), rng)
        masked[:, band] = mean[band]
    return masked


def _stretch(length: int, shortest: int, longest: int, rng: np.random.Generator) -> slice:
    width = int(rng.integers(shortest, longest + 1))
    start = int(rng.integers(length - width + 1))
    return slice(start, start + width)
