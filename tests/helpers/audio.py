"""Made-up recordings."""

import io
from pathlib import Path

import numpy as np
import soundfile

from seqtrain.util.files import read_keyed_lines
from tests.helpers.synthetic import write_lines


def noise(seconds, rate=16000, seed=0):
    return np.random.default_rng(seed).integers(-9000, 9000, int(seconds * rate)).astype(np.int16)


def encoded(samples, kind="WAV", rate=16000, **options):
    soundfile.write(stream := io.BytesIO(), samples, rate, format=kind, **options)
    return stream.getvalue()


def recordings(folder="data", **files):
    Path(folder).mkdir(exist_ok=True)
    write_lines(f"{folder}/wav.scp", {key: [place] for key, place in files.items()})


def waveforms(folder="data"):
    return {
        key: soundfile.read(place, dtype="float32")[0] for key, place in read_keyed_lines(f"{folder}/wav.scp").items()
    }
