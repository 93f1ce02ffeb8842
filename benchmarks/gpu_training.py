"""Whole training runs on a GPU, beside the same command on the CPU of that machine.

The corpus is two hours long. Each utterance joins some of one voice of the demo, to 6 to 19 s.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import seqtrain
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.specifiers import WriteSpecifier
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.training.metrics import read_metrics
from seqtrain.util.files import read_keyed_lines, write_keyed_lines

DEMO = Path(seqtrain.__file__).with_name("demo_data")
UTTERANCES = 600
BANDS = 40
LARGE = """
scorer = { name = "conformer", layers = 12, width = 256, heads = 4, kernel = 31 }
training = { window_utterances = 64, window_frames = 20000, streams = 64, activation_megabytes = 40000 }
"""
ON_BOTH = {
    "The default network, `lfmmi`": "--criterion lfmmi --graph graph",
    "The default network, `ctc`": "--criterion ctc",
    "The default network, `tdt`": "--criterion tdt",
}
ON_THE_GPU = {
    "The default Conformer, `ctc`": "--criterion ctc --scorer conformer",
    "A Conformer of 12 x 256, `ctc`": "--criterion ctc --config large.toml",
}


def write_corpus(folder):
    cepstra = dict(read_table(DEMO / "train/feats.ark", MATRIX))
    words, voices = (read_keyed_lines(DEMO / "train" / name) for name in ("text", "utt2spk"))
    to_bands = np.cos(np.pi / BANDS * np.outer(np.arange(13), np.arange(BANDS) + 0.5)) * np.sqrt(2 / BANDS)
    rng = np.random.default_rng(0)
    text, speakers = {}, {}
    with write_table(WriteSpecifier(folder / "feats.ark", folder / "feats.scp"), MATRIX) as write:
        for number, voice in enumerate(sorted(rng.choice(sorted(set(voices.values())), UTTERANCES))):
            own = rng.choice([key for key in voices if voices[key] == voice], 50)
            ends = np.cumsum([len(cepstra[key]) for key in own])
            parts = own[: np.searchsorted(ends, rng.integers(600, 1600)) + 1]
            key = f"{voice}-{number:03}"
            write(key, np.float32(np.concatenate([cepstra[each] for each in parts]) @ to_bands))
            text[key] = " ".join(words[each] for each in parts)
            speakers[key] = voice
    write_keyed_lines(folder / "text", text)
    write_keyed_lines(folder / "utt2spk", speakers)
    (folder / "features.json").write_text(json.dumps({"kind": "fbank", "sample_rate": 16000, "num_mel_bins": BANDS}))


def run(work, *arguments):
    done = subprocess.run([sys.executable, "-m", "seqtrain", *arguments], cwd=work, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def prepare(work):
    write_corpus(work / "data")
    (work / "large.toml").write_text(LARGE)
    run(work, "lang", DEMO / "lexicon.txt", "graph")
    run(work, "graph", "graph", "graph", "--data", "data")


def second_epoch(work, flags, device):
    run(work, "train", "data", device, "--restart", "--epochs", "2", "--device", device, *flags.split())
    metrics = read_metrics(work / device)[-1]
    return f"{metrics.frames_per_second / 100:,.0f} (loss {metrics.valid['loss']:.3g})"


def main():
    print("| Training, in times real time | GPU | CPU |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        prepare(work := Path(folder))
        for name, flags in (ON_BOTH | ON_THE_GPU).items():
            on_the_cpu = second_epoch(work, flags, "cpu") if name in ON_BOTH else ""
            print(f"| {name} | {second_epoch(work, flags, 'cuda')} | {on_the_cpu} |", flush=True)


if __name__ == "__main__":
    main()
