"""SpecAugment (Park et al., 2019): stretches of frames and bands of features are replaced by their mean."""

import numpy as np

from seqtrain.util.arrays import Floats
from seqtrain.util.settings import Natural, Settings, Share


class SpecAugmentSettings(Settings, frozen=True):
    """The TOML table `[masking]`."""

    time_share: Share = 0.1  # of all frames, on average
    time_width: Natural = 10  # the longest time mask, in frames
    bands: Natural = 1  # frequency masks
    band_width: Share = 0.2  # the widest, as a share of the columns


def spec_augment(features: Floats, settings: SpecAugmentSettings, rng: np.random.Generator) -> Floats:
    """Mask a copy of the [frames, dim] features."""
    if not (settings.time_share or settings.bands):
        return features
    frames, dim = features.shape
    masked = features.copy()
    mean = np.ones(frames, np.float32) @ features / frames

    for stretch in _time_masks(frames, settings, rng):
        masked[stretch] = mean
    for _ in range(min(settings.bands, dim)):
        band = _random_slice(dim, 0, round(settings.band_width * dim), rng)
        masked[:, band] = mean[band]
    return masked


def masked_waveform(waveform: Floats, rate: int, settings: SpecAugmentSettings, rng: np.random.Generator) -> Floats:
    """Silence stretches of a copy. Widths count in frames of 10 ms, and a waveform has no bands."""
    step = rate // 100
    frames = -(-len(waveform) // step)
    is_heard = np.ones(frames, np.float32)
    for stretch in _time_masks(frames, settings, rng):
        is_heard[stretch] = 0
    return waveform * is_heard.repeat(step)[: len(waveform), None]


def _time_masks(frames: int, settings: SpecAugmentSettings, rng: np.random.Generator) -> list[slice]:
    longest = min(settings.time_width, frames // 5)  # a short utterance must keep most of its sounds
    if not longest:
        return []
    mean_width = (longest + 1) / 2
    count = rng.poisson(settings.time_share * frames / mean_width)
    return [_random_slice(frames, 1, longest, rng) for _ in range(count)]


def _random_slice(length: int, shortest: int, longest: int, rng: np.random.Generator) -> slice:
    width = int(rng.integers(shortest, longest + 1))
    start = int(rng.integers(length - width + 1))
    return slice(start, start + width)
