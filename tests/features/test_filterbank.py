"""The features themselves, against another implementation of Kaldi's, and on digital silence."""

from pathlib import Path

import kaldi_native_fbank as peer
import numpy as np
import pytest

from seqtrain.features.extraction import ExtractionSettings
from seqtrain.features.filterbank import Filterbank
from seqtrain.features.front_end import FeatureSettings
from seqtrain.inputs.feature_reader import FeatureReader
from seqtrain.kaldi.data_dir import DataDir
from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.synthetic import matrices

KINDS = [
    ExtractionSettings("fbank", 16000, 40),
    ExtractionSettings("fbank", 8000, 23, use_energy=True),
    ExtractionSettings("fbank", 11025, 30),
    ExtractionSettings("mfcc", 22050, 23, 13),
    ExtractionSettings("mfcc", 48000, 40, 40, use_energy=True),
]


def peer_features(settings, samples, dither=0):
    is_mfcc = settings.kind == "mfcc"
    options = peer.MfccOptions() if is_mfcc else peer.FbankOptions()
    options.frame_opts.samp_freq = settings.sample_rate
    options.frame_opts.dither = dither
    options.mel_opts.num_bins = settings.num_mel_bins
    options.use_energy = settings.use_energy
    options.energy_floor = 0
    if is_mfcc:
        options.num_ceps = settings.num_ceps
    computer = (peer.OnlineMfcc if is_mfcc else peer.OnlineFbank)(options)
    computer.accept_waveform(settings.sample_rate, samples.tolist())
    computer.input_finished()
    return np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)])


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_any_blocks_give_the_peers_features(settings):
    samples = noise(1.7, settings.sample_rate).astype(np.float32) + 500
    cuts = np.sort(np.random.default_rng(0).integers(len(samples), size=30))
    found = np.concatenate(list(Filterbank(settings).stream(np.split(samples, cuts))))
    np.testing.assert_allclose(found, peer_features(settings, samples), atol=1e-3)


def test_faint_noise_is_not_digital_silence():
    samples = np.random.default_rng(0).integers(-1, 2, 16000).astype(np.float32)
    np.testing.assert_allclose(Filterbank(KINDS[0]).features(samples), peer_features(KINDS[0], samples), atol=1e-3)


@pytest.mark.parametrize("level", [0, 8])
def test_digital_silence_gets_the_mean_energy_of_dither(level):
    silence = np.full(160_000, level, np.float32)
    dithered = np.log(np.exp(peer_features(KINDS[0], silence, dither=1)).mean(axis=0))
    np.testing.assert_allclose(Filterbank(KINDS[0]).features(silence)[0], dithered, atol=0.2)


@pytest.mark.parametrize("flags", ["", "--compress", "--kind mfcc --use-energy", "--sample-rate 8000"])
@pytest.mark.parametrize("scope", ["speaker", "utterance"])
def test_padding_with_zeros_hardly_moves_the_normalised_speech(run, here, flags, scope):
    speech = (noise(8) * np.repeat(np.random.default_rng(0).uniform(0.02, 1, 80), 1600)).astype(np.int16)
    Path("plain.wav").write_bytes(encoded(speech))
    Path("padded.wav").write_bytes(encoded(np.pad(speech, 48000)))
    recordings(plain="plain.wav", padded="padded.wav")
    assert "1 utterances have digital silence (padded)" in run("features", "data", *flags.split()).err
    reader = FeatureReader(DataDir(Path("data")), FeatureSettings(cmvn_scope=scope))
    plain = reader.read("plain")
    assert np.abs(reader.read("padded")[300:][: len(plain)] - plain).mean() < 0.1


def test_digital_silence_can_be_kept_as_it_is(run, here):
    samples = np.pad(noise(0.5), 4000)
    Path("a.wav").write_bytes(encoded(samples))
    recordings(a="a.wav")
    run("features", "data", "--keep-digital-silence")
    np.testing.assert_allclose(matrices("scp:data/feats.scp")["a"], peer_features(KINDS[0], samples), atol=1e-3)
