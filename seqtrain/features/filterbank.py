"""Log mel filterbanks and MFCCs, as Kaldi computes them with no dither.

A frame loses its mean, is pre-emphasised and windowed, and its power spectrum is summed into mel bins.

Digital silence is a stretch of equal samples. Its log energy lies far below that of any real silence, which no model
has seen and which would swamp CMVN's statistics. So such a frame gets the energy that Kaldi's dither would add on
average. Other frames are left exactly as they are.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from seqtrain.features.cmvn import statistics
from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.spectrum import PRE_EMPHASIS, Analysis, energies_of
from seqtrain.util.arrays import Flags, Floats
from seqtrain.util.errors import InputError

_LOW_HZ = 20
_LIFTER = 22
_FLOOR = np.finfo(np.float32).eps
_LEAST_CHANGE = 2**-9  # between two samples; it is half a step of 24-bit audio
_SILENCE_TOLERANCE = 2.0  # for the rounding in compressed features
_OVERLAP = 3  # frames on each side, with the ringing of a resampler or a codec


class Filterbank:
    def __init__(self, settings: ExtractionSettings, dithers_silence: bool = True) -> None:
        if (settings.num_ceps or 0) > settings.num_mel_bins:
            raise InputError(f"--num-ceps is {settings.num_ceps}, but there are only {settings.num_mel_bins} mel bins")
        self.settings = settings
        self._dithers_silence = dithers_silence
        half = 1 << (settings.window - 1).bit_length() - 1
        window = (np.hanning(settings.window) ** 0.85).astype(np.float32)  # Povey's
        weights = _mel_weights(settings, half)
        self._analysis = Analysis.of(window, settings.step, weights)
        self._cosines = _cosine_weights(settings) if settings.kind == "mfcc" else None

        angles = np.pi * np.arange(half) / half
        emphasised_noise = np.abs(1 - PRE_EMPHASIS * np.exp(-1j * angles)) ** 2 * np.square(window).sum()
        self._dither = (weights @ emphasised_noise).astype(np.float32)
        (self._silent_frame,) = self._from_energies(self._dither[None], np.full(1, settings.window, np.float32))

    @property
    def dim(self) -> int:
        return len(self._silent_frame)

    def stream(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        """Turn consecutive blocks of samples into blocks of [frames, dim] features."""
        rest = np.zeros(0, np.float32)
        for block in blocks:
            samples = np.concatenate([rest, block], dtype=np.float32)
            features = self.features(samples)
            rest = samples[len(features) * self.settings.step :]
            if len(features):
                yield features

    def features(self, samples: Floats) -> Floats:
        """Compute the [frames, dim] features of all whole frames. Samples are on the scale of 16-bit integers."""
        mel, total, stillness = energies_of(np.ascontiguousarray(samples, np.float32), self._analysis)
        if self._dithers_silence:
            is_silent = stillness < _LEAST_CHANGE  # little of the other quarter gets past the window
            mel[is_silent] += self._dither
            total[is_silent] += self.settings.window
        return self._from_energies(mel, total)

    def is_digital_silence(self, features: Floats) -> Flags:
        """Find the frames that lie in digital silence, or overlap it, in features that may have been stored since."""
        if features.shape[1] != self.dim:
            return np.zeros(len(features), bool)
        is_close = np.abs(features[:, 0] - self._silent_frame[0]) < _SILENCE_TOLERANCE
        pairs = np.flatnonzero(is_close[:-1] & is_close[1:])
        # No real frame is the same as the next.
        pairs = pairs[np.abs(features[pairs] - features[pairs + 1]).max(axis=1, initial=0) < 1e-3]
        pairs = pairs[np.abs(features[pairs] - self._silent_frame).max(axis=1, initial=0) < _SILENCE_TOLERANCE]
        found = np.zeros(len(features), bool)
        found[np.clip(pairs[:, None] + np.arange(-_OVERLAP, _OVERLAP + 2), 0, len(found) - 1)] = True
        return found

    def statistics_apart(self, features: Floats) -> Floats:
        """Compute CMVN's statistics of the sound, and those of the digital silence."""
        is_silent = self.is_digital_silence(features)
        return np.stack(
            [statistics(features[~is_silent] if is_silent.any() else features), statistics(features[is_silent])]
        )

    def statistics_of_sound(self, features: Floats) -> Floats:
        """Compute CMVN's statistics without digital silence, unless there is nothing else."""
        return statistics(self.sound_in(features))

    def sound_in(self, features: Floats) -> Floats:
        """Leave out digital silence, unless there is nothing else."""
        is_silent = self.is_digital_silence(features)
        return features[~is_silent] if is_silent.any() and not is_silent.all() else features

    def _from_energies(self, mel_energies: Floats, energies: Floats) -> Floats:
        features = np.log(np.maximum(mel_energies, _FLOOR))
        if self._cosines is not None:
            features = features @ self._cosines
        if not self.settings.use_energy:
            return features
        others = features if self._cosines is None else features[:, 1:]
        return np.column_stack([np.log(np.maximum(energies, _FLOOR)), others])


def band_centres(settings: ExtractionSettings) -> Floats:
    """Give the frequency of each mel bin, in Hz."""
    edges, _ = _mel_edges(settings)
    return 700 * np.expm1(edges[1:-1])


def _mel_edges(settings: ExtractionSettings) -> tuple[Floats, float]:
    highest = np.log1p(settings.sample_rate / 2 / 700)
    edges, spacing = np.linspace(np.log1p(_LOW_HZ / 700), highest, settings.num_mel_bins + 2, retstep=True)
    return edges, spacing


def _mel_weights(settings: ExtractionSettings, frequencies: int) -> Floats:
    """Build [bins, frequencies] triangles that are evenly spaced on the mel scale."""
    rate = settings.sample_rate
    bins = settings.num_mel_bins
    mels = np.log1p(np.arange(frequencies) * rate / 2 / frequencies / 700)
    edges, spacing = _mel_edges(settings)
    weights = np.maximum(0, 1 - np.abs(mels - edges[1:-1, None]) / spacing)
    if (weights.max(axis=1) < 1e-4).any():
        raise InputError(f"{bins} mel bins are too many for {rate} Hz: some would be empty. Lower --num-mel-bins")
    return weights.astype(np.float32)


def _cosine_weights(settings: ExtractionSettings) -> Floats:
    """Build the [bins, cepstra] cosine transform, with the lifter."""
    bins = settings.num_mel_bins
    order = np.arange(settings.num_ceps or 0)
    cosines = np.cos(np.pi / bins * (np.arange(bins)[:, None] + 0.5) * order) * np.sqrt(np.where(order, 2, 1) / bins)
    return (cosines * (1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER))).astype(np.float32)
