"""Large vocabularies and long audio, on what a recipe of egs/mini_librispeech left in the folder RECIPE."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.epochs import figure
from benchmarks.harness import Absent, Row, in_turn, timed
from benchmarks.programs import SHARED, kaldi, matrices, shell
from benchmarks.scaling import MEASURED, megabytes
from seqtrain.decoding.error_rate import error_rate
from seqtrain.kaldi.lattices import LATTICE
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.transcripts import read_transcripts
from seqtrain.kaldi.writing import write_table
from seqtrain.util.files import read_keyed_lines, write_keyed_lines

CORPUS = SHARED / "mini-librispeech"
IRSTLM = Path("/usr/lib/irstlm/bin")
HOUR = 360_000  # frames


def recipe_folder():
    folder = Path(os.environ.get("RECIPE", "work/mini_librispeech")).resolve()
    if not (folder / "lfmmi/final.model").exists():
        raise Absent("RECIPE names no folder of a recipe in egs/mini_librispeech")
    return folder


def cost_of(command):
    """Its CPU time and peak memory."""
    logs = []
    seconds = timed(lambda: logs.append(shell(f"{MEASURED} {command}")))()
    return f"{seconds:.3g} s and {megabytes(logs[0]):,.0f} MB"


def measured(logs, run, command):
    logs.append(run(f"{MEASURED} {command}"))


def lm_beside_irstlm(work):
    if not (IRSTLM / "tlm").exists():
        raise Absent("IRSTLM is not installed")
    dev = recipe_folder() / "data/dev"
    shell(f"gunzip -c {CORPUS}/lm-text.txt.gz | tee {work}/text | sed 's/.*/<s> & <\\/s>/' > {work}/marked")
    shell(f"seqtrain lm {dev} {work}/ours.arpa --order 4")  # compiles
    ours = f"seqtrain lm {work}/text {work}/ours.arpa --order 4 --no-keys"
    theirs = f"{IRSTLM}/tlm -tr={work}/marked -n=4 -lm=ikn -ps=no -o={work}/theirs.arpa"
    our_logs, their_logs = [], []
    seconds = in_turn(
        timed(partial(measured, our_logs, shell, ours)), timed(partial(measured, their_logs, shell, theirs)), 1
    )
    tested = (shell(f"seqtrain lm {work}/{name}.arpa --perplexity {dev}") for name in ("ours", "theirs"))
    found, expected = (figure("perplexity", log) for log in tested)
    agreed = (
        f"perplexities {found} and {expected}; {megabytes(our_logs[0]):,.0f} and {megabytes(their_logs[0]):,.0f} MB"
    )
    yield Row("`lm --order 4` on 12 million words", "IRSTLM's tlm", agreed, *seconds)


def graph_costs(work):
    command = f"seqtrain graph {recipe_folder()}/lang {work}/graph --lm {CORPUS}/3gram-pruned.arpa.gz"
    shell(command)
    yield f"`graph --lm` with the trigram: {cost_of(command)}"


def search_beside_kaldi(work):
    """Kaldi reads our scores from a file, so only our side is timed on the network."""
    folder = recipe_folder()
    graph = folder / "graph"
    dev = folder / "data/dev"
    shell(f"seqtrain forward {folder}/lfmmi {dev} ark:{work}/scores")
    names = read_symbols(graph / "words.txt")
    search = "--acoustic-scale=1 --beam=16 --max-active=7000"

    def oracle(lattices):
        flags = f"--words {graph}/words.txt --acoustic-scale 1 --oracle {dev}"
        return shell(f"seqtrain rescore ark:{lattices} {work}/rescored {flags}").split("[ ")[-1].split()[0]

    for what, our_flags, program, their_outputs in (
        ("best paths", "", "decode-faster-mapped", ""),
        ("lattices", "--lattices", "latgen-faster-mapped --lattice-beam=8", f"'ark:| gzip > {work}/lat.gz'"),
    ):
        ours = f"seqtrain decode {folder}/lfmmi {dev} {work}/out --graph {graph} {search} {our_flags} --threads 1"
        ours += " --precision float32"  # that of the scores which Kaldi reads
        theirs = f"{program} {search} {graph}/trans.mdl {graph}/HCLG.fst ark:{work}/scores {their_outputs}"
        shell(ours)
        logs = []
        their_run = partial(kaldi, f"{theirs} ark,t:{work}/words")
        seconds = in_turn(timed(partial(measured, logs, shell, ours)), timed(their_run), 1)
        expected = {key: [names[int(i)] for i in words] for key, words in read_transcripts(work / "words").items()}
        differing = error_rate(expected, read_transcripts(work / "out/text")).percent
        agreed = f"{differing:.1f}% of the words differ; {megabytes(logs[0]):.0f} MB"
        if our_flags:
            agreed += f"; {oracle(work / 'out/lat.gz')} and {oracle(work / 'lat.gz')} oracle errors"
        yield Row(f"`decode` with the trigram, {what}", program.split()[0], agreed, *seconds)


def one_hour(work):
    """The test set, repeated up to an hour: as one utterance, and as it was."""
    folder = recipe_folder()
    features = matrices(f"{folder}/data/test/feats.scp")
    speakers = read_keyed_lines(folder / "data/test/utt2spk")
    keys = 2 * list(features)
    keys = keys[: np.searchsorted(np.cumsum([len(features[key]) for key in keys]), HOUR) + 1]
    by_speaker = {
        each: np.concatenate([features[k] for k in features if speakers[k] == each]) for each in {*speakers.values()}
    }
    moments = {speaker: (frames.mean(0), frames.std(0)) for speaker, frames in by_speaker.items()}
    pieces = [(features[key] - moments[speakers[key]][0]) / moments[speakers[key]][1] for key in keys]
    decode = f"seqtrain decode {folder}/lfmmi --graph {folder}/graph --lattices --threads 1"
    shell(f"{decode} {folder}/data/dev {work}/out --job 1/100")  # compiles
    for name, utterances in ("in pieces", pieces), ("as one utterance", [np.concatenate(pieces)]):
        data = work / "hour"
        shutil.rmtree(data, ignore_errors=True)
        with write_table(f"ark,scp:{data}/feats.ark,{data}/feats.scp", MATRIX) as write:
            for number, frames in enumerate(utterances):
                write(f"u{number:04}", frames)
        write_keyed_lines(data / "utt2spk", {f"u{number:04}": "all" for number in range(len(utterances))})
        cost = cost_of(f"{decode} {data} {data}/out")
        labels = sum(len(lattice.strings) for _, lattice in read_table(f"{data}/out/lat.gz", LATTICE))
        yield f"An hour with lattices, {name}: {cost}, at a depth of {3 * labels / sum(map(len, pieces)):.0f}"


def fifty_million_ngrams(work):
    """The corpus's lexicon with made-up words, and a 4-gram of its text with words drawn at random after it."""
    folder = recipe_folder()
    rng = np.random.default_rng(0)
    entries = (folder / "lang/lexicon.txt").read_text().splitlines()
    words = list(dict.fromkeys(entry.split()[0] for entry in entries))
    for number in range(200_000 - len(words)):
        first, second = (entries[i].split()[1:] for i in rng.integers(len(entries), size=2))
        words.append(f"MADE{number}")
        entries.append(" ".join([words[-1], *first[:4], *second[-4:]]))
    (work / "lexicon").write_text("\n".join(entries))
    shell(f"gunzip -c {CORPUS}/lm-text.txt.gz > {work}/text")
    with (work / "text").open("a") as text:
        for _ in range(110):
            text.writelines(
                " ".join(map(words.__getitem__, row)) + "\n"
                for row in rng.integers(len(words), size=(5000, 20)).tolist()
            )

    made = cost_of(f"seqtrain lm {work}/text {work}/large.arpa --order 4 --no-keys")
    ngrams = sum(int(line.split("=")[1]) for line in shell(f"head -5 {work}/large.arpa").splitlines()[1:])
    yield f"A 4-gram of {ngrams:,} n-grams, for 200,000 words: `lm` takes {made}"
    yield f"Reading and pruning it: {cost_of(f'seqtrain lm {work}/large.arpa {work}/small.arpa --max-ngrams 1000000')}"
    shell(f"seqtrain lang {work}/lexicon {work}/large --model {folder}/lfmmi")
    yield f"The graph of what is left: {cost_of(f'seqtrain graph {work}/large {work}/large --lm {work}/small.arpa')}"
    decode = f"seqtrain decode {folder}/lfmmi {folder}/data/dev {work}/out --graph {work}/large --threads 1"
    for when in "parsed already", "to be parsed":
        cost = cost_of(f"{decode} --lm {work}/large.arpa")
        errors = figure(r"\[", shell(f"seqtrain score {folder}/data/dev {work}/out"))
        yield f"`decode --lm` on dev, with the 4-gram {when}: {cost}, and {errors:.0f} errors"
        (work / "large.arpa").touch()
