"""Normalising by the speech, and what training does to the features."""

import numpy as np
import pytest
import soxr

from seqtrain.features.augmentation import AugmentationSettings, Timing, retimed, with_other_sound
from seqtrain.features.cmvn import normalise_by_speech
from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.filterbank import Filterbank, band_centres
from tests.helpers.tones import RATE, WORDS, spoken

EXTRACTION = ExtractionSettings("fbank", RATE, 40)
HERTZ = band_centres(EXTRACTION)


def normalised(samples):
    filterbank = Filterbank(EXTRACTION)
    features = filterbank.features(32768 * samples)
    return normalise_by_speech(features, filterbank.sound_in(features))


def bursts(seed):
    """Noise that rises and falls as syllables do, in a quiet room."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=3 * RATE) * (0.001 + 0.1 * np.sin(np.arange(3 * RATE) / 1500) ** 4), rng


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("room", [0.001, 0.0])
def test_neither_the_gain_nor_a_long_quiet_stretch_moves_the_normalisation(seed, room):
    samples, rng = bursts(seed)
    alone = normalised(samples)
    padded = normalised(0.1 * np.r_[samples, rng.normal(0, room, 60 * RATE)])
    np.testing.assert_allclose(padded[: len(alone)], alone, atol=0.1)


def test_the_bands_that_telephone_speech_lacks_become_zero():
    samples, _ = bursts(0)
    narrow = normalised(soxr.resample(soxr.resample(samples, RATE, 8000), 8000, RATE))
    assert not narrow[:, HERTZ > 4600].any()
    np.testing.assert_allclose(narrow[:, HERTZ < 3400], normalised(samples)[:, HERTZ < 3400], atol=0.3)


@pytest.mark.parametrize("frames", [1, 2, 50])
def test_a_constant_input_becomes_zero(frames):
    features = np.full((frames, 40), 0.1, np.float32)
    np.testing.assert_allclose(normalise_by_speech(features, features), 0, atol=1e-6)


def test_a_tempo_repeats_or_drops_frames_in_order():
    frames = np.arange(100)[:, None]
    assert retimed(frames, Timing(2.0, 1)).ravel().tolist() == list(range(1, 100, 2))
    slower = retimed(frames, Timing(0.8)).ravel()
    assert len(slower) == 125 and set(np.diff(slower)) == {0, 1}


def test_a_warp_moves_a_peak_by_at_most_its_share():
    features = np.zeros((5, 40), np.float32)
    features[0, 25] = 5
    settings = AugmentationSettings(warp=0.2)
    warped = (with_other_sound(features, 0, EXTRACTION, settings, np.random.default_rng(seed)) for seed in range(50))
    ratios = [HERTZ[(each[0] - each[1]).argmax()] / HERTZ[25] for each in warped]
    assert 0.8 < min(ratios) < 0.9 and 1.1 < max(ratios) < 1.3


@pytest.mark.parametrize("frames", [1, 7, 300])
def test_every_change_gives_finite_float32_frames_of_the_planned_length(frames):
    settings = AugmentationSettings(0.2, 0.2, 0.5, 0.5, 0.5, 0.5)
    features = normalised(spoken(WORDS, np.random.default_rng(0))[0])[:frames]
    before = features.copy()
    for seed in range(100):
        rng = np.random.default_rng(seed)
        timing = Timing.drawn(settings, 3, rng)
        changed = with_other_sound(retimed(features, timing), timing.silence, EXTRACTION, settings, rng)
        assert changed.shape == (timing.frames(frames), 40) and changed.dtype == np.float32
        assert np.isfinite(changed).all()
    np.testing.assert_array_equal(features, before)
