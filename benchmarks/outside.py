"""A built recogniser outside its test set: in a quiet room, over a telephone, in noise, in a hall, on no speech."""

import os

import numpy as np
import soundfile
import soxr

from benchmarks.vocabulary import recipe_folder
from seqtrain import Recogniser
from seqtrain.decoding.error_rate import word_errors
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.files import read_keyed_lines

RATE = 16000
BLOCK = RATE // 10


def in_its_room(samples, rng):
    """Add 10 s before and after, with the spectrum of the quietest tenth of a second."""
    blocks = samples[: len(samples) // BLOCK * BLOCK].reshape(-1, BLOCK)
    spectrum = np.abs(np.fft.rfft(blocks[blocks.std(axis=1).argmin()]))
    before, after = np.fft.irfft(spectrum * np.exp(2j * np.pi * rng.random((2, 100, len(spectrum))))).reshape(2, -1)
    return np.r_[before, samples, after], RATE


def coloured(length, slope, rng):
    spectrum = np.fft.rfft(rng.normal(size=length))
    noise = np.fft.irfft(spectrum / np.maximum(np.fft.rfftfreq(length, 1 / RATE), 20) ** slope, length)
    return noise / noise.std()


def in_a_hall(samples, rng):
    """Its echoes are as strong as the direct sound, and fall by 60 dB in half a second."""
    echoes = rng.normal(size=RATE // 2) * np.logspace(0, -3, RATE // 2)
    response = np.r_[1, np.zeros(80), echoes / np.linalg.norm(echoes)]
    size = 1 << (len(samples) + len(response)).bit_length()
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)] / 2, RATE


CONDITIONS = {
    "as it is": lambda samples, rng: (samples, RATE),
    "with 10 s of its room before and after": in_its_room,
    "at 8 kHz": lambda samples, rng: (np.round(soxr.resample(samples, RATE, 8000) * 32768) / 32768, 8000),
    "in pink noise at 10 dB": lambda x, rng: (x + coloured(len(x), 0.5, rng) * x.std() / 10**0.5, RATE),
    "in a hall": in_a_hall,
}


def no_speech(rng):
    """Ten minutes, in stretches of digital silence, and of white, pink and brown noise that may swell or hum."""
    pieces = []
    while sum(map(len, pieces)) < 600 * RATE:
        time = np.arange(rng.integers(2, 40) * RATE) / RATE
        noise = coloured(len(time), rng.choice([0, 0.5, 1]), rng) + rng.choice([0, 0, 3]) * np.sin(100 * np.pi * time)
        swell = 1 + rng.choice([0, 0.8]) * np.sin(2 * np.pi * rng.uniform(0.1, 2) * time)
        pieces.append(rng.choice([0, 0.001, 0.01, 0.05]) * noise * swell)
    return np.concatenate(pieces)[: 600 * RATE]


def errors_by_condition(work):
    """SYSTEM may name another of the recipe's builds, and PART another of its data directories."""
    folder = recipe_folder()
    recogniser = Recogniser.load(folder / os.environ.get("SYSTEM", "build"))
    data = DataDir(folder / "data" / os.environ.get("PART", "test"))
    recordings = {key: soundfile.read(place)[0] for key, place in read_keyed_lines(data.path / "wav.scp").items()}
    rng = np.random.default_rng(0)
    yield f"Ten minutes with no speech: {len(recogniser.transcribe(no_speech(rng)).words)} words"
    for name, change in CONDITIONS.items():
        heard = {key: recogniser.transcribe(*change(samples, rng)).text for key, samples in recordings.items()}
        yield f"Each file {name}: {sum(word_errors(data.text[key], heard[key].split()) for key in heard)} errors"
