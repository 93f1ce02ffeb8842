"""Parakeet TDT on ten minutes of Mini LibriSpeech, from the start of a process to its end. Each peer is this file."""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.harness import Absent, Row, library

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
SECONDS = 600


def by_transformers(name, kind, waveforms):
    transformers = library("transformers")
    network = getattr(transformers, kind).from_pretrained(name, dtype="float32").eval()
    processor = transformers.AutoProcessor.from_pretrained(name)
    for samples in waveforms:
        found = network.generate(**processor(samples, sampling_rate=16000))
        yield processor.decode(getattr(found, "sequences", found)[0], skip_special_tokens=True).split()


def by_onnxruntime(waveforms, folder):
    """Only the encoder, so the peer is spared the search."""
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(folder / "int8.onnx", options)
    for samples in waveforms:
        session.run(None, {"waveform": samples[None]})


def ten_minutes(folder):
    """Returns the words of each file, in the order of their names."""
    from benchmarks.programs import SHARED
    from seqtrain.util.files import read_keyed_lines

    lists = sorted(SHARED.glob("mini-librispeech/test/*/*/*.trans.txt"))
    if not lists:
        raise Absent("mini-librispeech is absent")
    listed = [(path.parent, *each) for path in lists for each in read_keyed_lines(path).items()]
    folder.mkdir(exist_ok=True)
    texts = {}
    seconds = 0
    for place in np.random.default_rng(0).permutation(len(listed)):
        parent, key, text = listed[place]
        texts[key] = text
        samples, rate = soundfile.read(next(parent.glob(f"{key}.*")))
        soundfile.write(folder / f"{key}.wav", samples, rate)
        if (seconds := seconds + len(samples) / rate) > SECONDS:
            break
    return [texts[key] for key in sorted(texts)]


def quantised_export(folder):
    from benchmarks.programs import shell

    if not (folder / "int8.onnx").exists():
        shell(f"seqtrain export {PARAKEET} {folder}/float.onnx")
        quantise = library("onnxruntime.quantization").quantize_dynamic
        quantise(folder / "float.onnx", folder / "int8.onnx", op_types_to_quantize=["MatMul", "Conv"])


def beside_its_peers(work):
    from benchmarks.programs import shell
    from seqtrain.decoding.error_rate import word_errors
    from seqtrain.util.text import plain_words

    def measured(command):
        shell(f"/usr/bin/time -o {work}/usage -f '[%U, %S, %M]' {command} > {work}/printed")
        user, system, kilobytes = json.loads((work / "usage").read_text())
        heard = (work / "printed").read_text().splitlines()
        errors = sum(word_errors(*(plain_words([each]) for each in pair)) for pair in zip(said, heard, strict=False))
        return user + system, kilobytes / 1024, errors

    said = ten_minutes(work / "ten")
    ours = f"seqtrain transcribe {PARAKEET} {work}/ten --threads 1"
    shell(f"seqtrain transcribe {PARAKEET} {min((work / 'ten').iterdir())}")  # downloads and compiles
    peer = f"{sys.executable} -m {__name__} {work}"
    (own, *of_ours), (other, *of_theirs) = measured(ours), measured(f"{peer} transformers")
    agreed = "{:.0f} MB and {} errors, against {:.0f} MB and {}".format(*of_ours, *of_theirs)
    yield Row("Parakeet TDT on ten minutes", "transformers in float32", agreed, (own,), (other,))
    quantised_export(work / "onnx")
    other, megabytes, _ = measured(f"{peer} onnxruntime")
    agreed = f"{of_ours[0]:.0f} MB, against {megabytes:.0f} MB"
    yield Row("Parakeet TDT on ten minutes", "onnxruntime in int8, our export's encoder", agreed, (own,), (other,))


if __name__ == "__main__":
    work = Path(sys.argv[1])
    waveforms = (soundfile.read(file, dtype="float32")[0] for file in sorted((work / "ten").iterdir()))
    if sys.argv[2] == "transformers":
        for words in by_transformers(PARAKEET, "ParakeetForTDT", waveforms):
            print(*words)
    else:
        by_onnxruntime(waveforms, work / "onnx")
