"""A made-up language that a tiny network learns in seconds. Each letter is a tone."""

from pathlib import Path

import numpy as np
import soundfile

from tests.helpers.synthetic import write_lines

RATE = 16000
PITCH = {"a": 300, "b": 620, "c": 1100, "d": 1800, "e": 2700, "f": 3900}
WORDS = ["ab", "ace", "bad", "bed", "cab", "dace", "deaf", "fade", "face", "fed", "cafe", "dec"]
QUICK = """
masking = { time_share = 0.0, bands = 0 }
optimiser = { learning_rate = 0.005 }
scorer = { channels = [], layers = 2, width = 48 }
training = { epochs = 15, window_utterances = 4 }
"""


def sentence(rng, length):
    return [str(word) for word in rng.choice(WORDS, length)]


def spoken(words, rng):
    """The samples, and each word's start and end."""

    def pause():
        return np.zeros(int(rng.uniform(0.15, 0.3) * RATE))

    pieces = [pause()]
    times = []
    for word in words:
        start = sum(map(len, pieces)) / RATE
        for letter in word:
            time = np.arange(int(rng.uniform(0.09, 0.13) * RATE)) / RATE
            pieces.append(0.2 * np.sin(2 * np.pi * PITCH[letter] * time) * np.hanning(len(time)) ** 0.3)
        times.append((start, sum(map(len, pieces)) / RATE))
        pieces.append(pause())
    samples = np.concatenate(pieces)
    return np.float32(samples + rng.normal(0, 0.002, len(samples))), times


def write_recordings(folder, utterances, seed=0):
    """Audio files with a transcript beside each, in a folder for each speaker. Returns the words by key."""
    rng = np.random.default_rng(seed)
    texts = {}
    for number in range(utterances):
        path = Path(folder, f"s{number % 4}", f"u{number:03}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        words = texts[f"{path.parent.name}-{path.stem}"] = sentence(rng, rng.integers(2, 5))
        soundfile.write(path, spoken(words, rng)[0], RATE)
        path.with_suffix(".txt").write_text(" ".join(words))
    return dict(sorted(texts.items()))


def write_data(folder, utterances, seed=0):
    """A data directory with no features, and the lexicon beside it."""
    folder = Path(folder).absolute()
    texts = write_recordings(folder / "audio", utterances, seed)
    write_lines(folder / "text", texts)
    write_lines(folder / "utt2spk", {key: [key[:2]] for key in texts})
    write_lines(folder / "wav.scp", {key: [folder / "audio" / f"{key.replace('-', '/')}.wav"] for key in texts})
    write_lines(folder.with_name("lexicon.txt"), {word: list(word.upper()) for word in WORDS})
