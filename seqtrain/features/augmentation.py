"""Other speakers, rooms and lines, made anew in each epoch from log filterbanks that have lost their speech's mean.

Levels are natural logs of energy, of which one is 4.3 dB. Speech is at 0 in every band.
"""

from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from seqtrain.features.cmvn import normalise_by_speech
from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.filterbank import Filterbank, band_centres
from seqtrain.kernels.jit import loop_kernel
from seqtrain.util.arrays import Floats
from seqtrain.util.settings import Settings, Share

_Change = Annotated[float, Meta(ge=0, le=0.5)]

_SILENT_FRAMES = 50, 250
_QUIETEST_FRAMES = 10
_NOISE_LEVELS = -6.0, -1.5
_REVERBERATION_SECONDS = 0.15, 0.7  # in which it falls by 60 dB
_TELEPHONE_HZ = 3400, 4400
_TELEPHONE_LOW_HZ = 300
_WHITE_SECONDS = 30


class AugmentationSettings(Settings, frozen=True):
    """The TOML table `[augmentation]`. The shares are of the utterances."""

    tempo: _Change = 0.0  # the most by which speech is made faster or slower; its frames are shifted too
    warp: _Change = 0.0  # the most by which its frequencies are raised or lowered
    reverberation: Share = 0.0
    noise: Share = 0.0
    telephone: Share = 0.0
    silence: Share = 0.0  # a stretch with no speech, before or after

    @property
    def needs_bands(self) -> bool:
        return bool(self.warp or self.reverberation or self.noise or self.telephone or self.silence)


class Timing(NamedTuple):
    """What changes an utterance's length. It is drawn first, so that a window can be of like lengths."""

    tempo: float = 1.0
    shift: int = 0  # frames
    silence: int = 0

    @classmethod
    def drawn(cls, settings: AugmentationSettings, subsampling: int, rng: np.random.Generator) -> "Timing":
        tempo = 1 + rng.uniform(-settings.tempo, settings.tempo)
        shift = int(rng.integers(subsampling)) if settings.tempo else 0
        return cls(tempo, shift, int(rng.integers(*_SILENT_FRAMES)) if rng.random() < settings.silence else 0)

    def spoken_frames(self, frames: int) -> int:
        return max(1, round(frames / self.tempo))

    def frames(self, frames: int) -> int:
        return self.spoken_frames(frames) + self.silence


def retimed(features: Floats, timing: Timing) -> Floats:
    """Repeat or drop frames. Interpolating would smooth them as no speech is."""
    places = np.arange(timing.spoken_frames(len(features))) * timing.tempo + timing.shift
    return features.take(places.round().astype(int), axis=0, mode="clip")


def with_other_sound(
    features: Floats,
    silent_frames: int,
    extraction: ExtractionSettings,
    settings: AugmentationSettings,
    rng: np.random.Generator,
) -> Floats:
    sounds = _Sounds(extraction, rng)
    if settings.warp:
        features = sounds.warped(features, 1 + rng.uniform(-settings.warp, settings.warp))
    is_of_the_room = rng.random() < 0.5
    if silent_frames and is_of_the_room:
        features = sounds.beside(features, sounds.room_of(features, silent_frames))
    if rng.random() < settings.reverberation:
        features = sounds.reverberated(features)
    if rng.random() < settings.noise:
        features = np.logaddexp(features, sounds.noise(len(features)) + np.float32(rng.uniform(*_NOISE_LEVELS)))
    features = normalise_by_speech(features, features)
    if silent_frames and not is_of_the_room:
        features = sounds.beside(features, sounds.recording_with_no_speech(silent_frames))
    return sounds.over_a_telephone(features) if rng.random() < settings.telephone else features


class _Sounds:
    def __init__(self, extraction: ExtractionSettings, rng: np.random.Generator) -> None:
        self._extraction = extraction
        self._hertz = band_centres(extraction)
        self._rng = rng

    def beside(self, features: Floats, other: Floats) -> Floats:
        return np.concatenate([features, other] if self._rng.random() < 0.5 else [other, features])

    def warped(self, features: Floats, factor: float) -> Floats:
        """Scale the frequencies, as another length of the vocal tract does."""
        bands = np.arange(len(self._hertz))
        sources = np.interp(self._hertz * factor, self._hertz, bands)
        return features @ np.maximum(0, 1 - np.abs(bands[:, None] - sources)).astype(np.float32)

    def reverberated(self, features: Floats) -> Floats:
        decay = 1e-6 ** (self._extraction.frame_shift / self._rng.uniform(*_REVERBERATION_SECONDS))
        energies = np.exp(np.minimum(features, 30))
        tail = _decaying(energies, np.float32(decay)) * np.exp(self._white(len(features)))
        return np.log(energies + np.float32(self._rng.uniform(0.1, 1)) * tail + 1e-30)

    def room_of(self, features: Floats, frames: int) -> Floats:
        quietest = np.argsort(features.mean(axis=1))[:_QUIETEST_FRAMES]
        return features[quietest].mean(axis=0) + self._white(frames)

    def noise(self, frames: int) -> Floats:
        """Make noise of some colour. Half of it swells and fades."""
        rng = self._rng
        orders = np.arange(1, 5)
        colour = rng.normal(0, 1.5 / orders) @ np.cos(np.outer(orders, np.linspace(0, np.pi, len(self._hertz))))
        turns = np.arange(0, frames + 1, rng.integers(5, 100))
        swell = np.interp(np.arange(frames), turns, rng.normal(0, rng.integers(2), len(turns)))
        return self._white(frames) + colour.astype(np.float32) + swell.astype(np.float32)[:, None]

    def recording_with_no_speech(self, frames: int) -> Floats:
        """With nothing louder in it, its noise is normalised to the level of speech. It may pause, or be digital."""
        rng = self._rng
        noise = self.noise(frames)
        for _ in range(rng.integers(3)):
            start, stop = np.sort(rng.integers(frames, size=2))
            noise[start:stop] = noise[start:stop] * int(rng.integers(2)) - rng.uniform(2, 16)
        return normalise_by_speech(noise, noise) * (rng.random() > 0.1)

    def over_a_telephone(self, features: Floats) -> Floats:
        """Empty the high bands, and at times the low ones. They may keep the noise of rounded samples."""
        rng = self._rng
        is_lost = self._hertz > rng.uniform(*_TELEPHONE_HZ)
        is_lost |= self._hertz < _TELEPHONE_LOW_HZ * (rng.random() < 0.3)
        return np.where(is_lost, self._white(len(features)) * (rng.random() < 0.3), features)

    def _white(self, frames: int) -> Floats:
        white = _white_noise(self._extraction)
        return white.take(self._rng.integers(len(white)) + np.arange(frames), axis=0, mode="wrap")


@cache
def _white_noise(extraction: ExtractionSettings) -> Floats:
    """Compute how each band of steady noise flickers around its mean."""
    samples = np.random.default_rng(0).normal(0, 1000, _WHITE_SECONDS * extraction.sample_rate)
    features = Filterbank(extraction).features(samples)
    return features - features.mean(axis=0)


@loop_kernel
def _decaying(energies: Floats, decay: np.float32) -> Floats:
    """Spread each frame's energy over those after it."""
    tail = np.zeros_like(energies)
    for t in range(1, len(energies)):
        for band in range(energies.shape[1]):
            tail[t, band] = decay * tail[t - 1, band] + (1 - decay) * energies[t - 1, band]
    return tail
