"""Synthesise the demo's corpus of connected digits: `python egs/digits/make_corpus.py seqtrain/demo_data`.

Needs espeak-ng on the PATH, and `pip install ".[prep]"`. No test voice is used in training.
"""

import io
import subprocess
import sys
from pathlib import Path

import kaldi_native_fbank as fbank
import numpy as np
import soundfile
import soxr

from seqtrain.kaldi.matrices import COMPRESSED_MATRIX
from seqtrain.kaldi.writing import write_table
from seqtrain.util.files import write_text

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ACCENTS = ["en-gb", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-gb-x-gbclan", "en-029"]
VOICES = """m1 m2 m3 m4 m5 m6 m7 m8 f1 f2 f3 f4 f5 klatt klatt2 klatt3 klatt4 adam Alex Alicia Andrea Andy Annie antonio
aunty belinda benjamin boris caleb david Denis Diogo ed edward Gene gustave Henrique Hugo iven Jacky john Lee linda
marcelo Mario max Michael michel miguel Mike Nguyen pablo paul pedro quincy rob robert steph zac anika grandpa
grandma norbert sandro shelby travis victor""".split()  # noqa: SIM905
UTTERANCES_PER_VOICE = 18


def speak(words, voice, rng):
    speed = rng.integers(140, 200)
    pitch = rng.integers(30, 70)
    gap = rng.integers(0, 4)
    command = [
        "espeak-ng",
        "--stdout",
        "-v",
        voice,
        "-s",
        str(speed),
        "-p",
        str(pitch),
        "-g",
        str(gap),
        " ".join(words),
    ]
    samples, rate = soundfile.read(io.BytesIO(subprocess.run(command, check=True, capture_output=True).stdout))
    samples = np.pad(np.trim_zeros(samples), rng.integers(rate // 20, rate // 6, 2))
    noise = samples.std() * 10 ** (-rng.uniform(15, 35) / 20)
    return 32768 * (samples + rng.normal(0, noise, len(samples))), rate


def mfcc(samples, rate):
    options = fbank.MfccOptions()
    options.frame_opts.samp_freq = rate
    options.frame_opts.dither = 0
    options.mel_opts.high_freq = 7600
    options.use_energy = False
    computer = fbank.OnlineMfcc(options)
    computer.accept_waveform(rate, samples.tolist())
    computer.input_finished()
    return np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)], np.float32)


def write_part(folder, voices, spread, rng):
    """Playing speech faster or slower, by up to `spread`, makes more voices: it moves the formants."""
    text = []
    speakers = []
    with write_table(f"ark:{folder / 'feats.ark'}", COMPRESSED_MATRIX) as write:
        for voice in sorted(voices, key=str.lower):
            for number in range(UTTERANCES_PER_VOICE):
                key = f"{voice.lower()}-{number:02}"
                words = rng.choice(DIGITS, rng.integers(1, 8))
                samples, rate = speak(words, f"{rng.choice(ACCENTS)}+{voice}", rng)
                write(key, mfcc(soxr.resample(samples, rate * rng.uniform(1 - spread, 1 + spread), rate), rate))
                text.append(f"{key} {' '.join(words)}\n")
                speakers.append(f"{key} {voice.lower()}\n")
    write_text(folder / "text", "".join(text))
    write_text(folder / "utt2spk", "".join(speakers))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    test_voices = VOICES[2::7]
    write_part(Path(sys.argv[1], "train"), [voice for voice in VOICES if voice not in test_voices], 0.15, rng)
    write_part(Path(sys.argv[1], "test"), test_voices, 0, rng)
