"""The word errors of transducers on real speech."""

import soundfile

from benchmarks.harness import Absent
from benchmarks.parakeet import by_transformers
from benchmarks.programs import ROOT, SHARED, shell
from seqtrain.decoding.error_rate import word_errors
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.files import read_keyed_lines
from seqtrain.util.text import plain_words

PARAKEETS = {"nvidia/parakeet-tdt-0.6b-v3": "ParakeetForTDT", "nvidia/parakeet-ctc-0.6b": "ParakeetForCTC"}
EPOCHS = {"ctc": 44, "rnnt,ctc=0.3": 22}


def with_features(work, part):
    if not (SHARED / "mini-librispeech").is_dir():
        raise Absent("mini-librispeech is absent")
    if not (work / part / "feats.scp").exists():
        shell(f"seqtrain data import {SHARED}/mini-librispeech/{part} {work / part}")
        shell(f"seqtrain features {work / part} --threads 1")
    return work / part


def built_in_beside_ctc(work):
    train, dev, test = (with_features(work, part) for part in ("train-clean-5", "dev", "test"))
    for criterion, epochs in EPOCHS.items():
        exp = work / f"greedy-{criterion.split(',')[0]}"
        flags = f"--criterion {criterion} --num-pieces 100 --epochs {epochs} --threads 1"
        shell(f"{ROOT}/recipes/train.sh {train} {exp} --valid {dev} {flags}")
        seconds = (exp / "seconds").read_text().strip()
        shell(f"seqtrain decode {exp} {test} {exp}/test --threads 1")
        heard = DataDir(exp / "test").text
        errors = sum(word_errors(said, heard.get(key, [])) for key, said in DataDir(test).text.items())
        yield f"{criterion}, {epochs} epochs in {seconds} s: {errors} errors, greedily."


def parakeet_beside_transformers(work):
    """On every third test utterance of speechocean762."""
    corpus = SHARED / "speechocean762"
    if not corpus.is_dir():
        raise Absent("speechocean762 is absent")
    files = sorted(read_keyed_lines(corpus / "test/wav.scp").items())[::3]
    waveforms = [soundfile.read(corpus / path, dtype="float32")[0] for _, path in files]
    text = DataDir(corpus / "test").text
    said = [plain_words(text[key]) for key, _ in files]
    for name, kind in PARAKEETS.items():
        theirs = list(by_transformers(name, kind, waveforms))
        ours = by_seqtrain(work, name, corpus, files)
        same = sum(own == other for own, other in zip(ours, theirs, strict=True))
        errors = (sum(map(word_errors, said, map(plain_words, each))) for each in (ours, theirs))
        found = "{} errors against {}".format(*errors) + f" in {sum(map(len, said))} words"
        yield f"{name}: the words of transformers in {same} of {len(files)} utterances; {found}."


def by_seqtrain(work, name, corpus, files):
    (data := work / "thirds").mkdir(exist_ok=True)
    (data / "wav.scp").write_text("".join(f"{key} {corpus / path}\n" for key, path in files))
    shell(f"seqtrain decode {name} {data} {work}/heard --precision float32 --threads 1")
    heard = DataDir(work / "heard").text
    return [heard[key] for key, _ in files]
