"""Memory and speed on large corpora and long utterances, and on two MPI ranks. `make bench-scale` runs these."""

import shutil
import sys

import numpy as np

from benchmarks.epochs import CROSS_ENTROPY, figure, last_epoch_seconds, train
from benchmarks.harness import Row, agreement, in_turn, library
from benchmarks.programs import enter_an4, shell
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.writing import write_table
from seqtrain.training.metrics import read_metrics
from seqtrain.util.files import read_keyed_lines, write_keyed_lines

SMALL = "scorer = { layers = 2, width = 64 }\ntraining = { epochs = 1, valid_share = 0.0 }\n"
# A parent that prints its child's peak memory, which leaves out the file cache.
MEASURED = (
    f"{sys.executable} -c 'import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    """print("kilobytes", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)'"""
)


def megabytes(log):
    return float(figure("kilobytes", log)) / 1024


def generated(data, lengths, words):
    """Random features of 13 columns, with 2.5 random words a second."""
    rng = np.random.default_rng(0)
    text = {}
    with write_table(f"ark,scp:{data}/feats.ark,{data}/feats.scp", MATRIX) as write:
        for number, frames in enumerate(lengths):
            write(key := f"speaker{number // 100:05}-{number:07}", rng.random((frames, 13), np.float32))
            text[key] = " ".join(rng.choice(words, frames // 40))
    write_keyed_lines(data / "text", text)
    write_keyed_lines(data / "utt2spk", {key: key.partition("-")[0] for key in text})


def large_corpora(work):
    """The short run comes twice before the long one and twice after it, and its figures are the medians."""
    rng = np.random.default_rng(0)
    words = np.array([f"w{i}" for i in range(1000)])
    for hours in (1, 10, 100):
        generated(work / f"{hours}h", rng.integers(200, 1400, hours * 450), words)
    figures = {1: [], 10: [], 100: []}
    for hours in (1, 10, 10, 100, 10, 10):  # the first compiles
        log = train(work, work / f"{hours}h", SMALL, "--criterion ctc --threads 1", MEASURED)
        figures[hours].append((megabytes(log), read_metrics(work / "exp")[0].frames_per_second))
    for hours in (10, 100):
        shutil.rmtree(work / f"{hours}h")
        yield "{} hours: {:.0f} MB, {:,.0f} frames a second".format(hours, *np.median(figures[hours], axis=0))


def long_utterances(work):
    """With the default scorer, and AN4's words and phones."""
    enter_an4()
    words = sorted({word for line in read_keyed_lines("data/train/text").values() for word in line.split()})
    generated(data := work / "long", [60_000], words)
    shell(f"seqtrain lang lang/lexicon.txt {work}/lang --context biphone")
    shell(f"seqtrain graph {work}/lang {work}/graphs --data {data}")
    graphs = f"--den-graph {work}/graphs/den.fst --num-graphs ark:{work}/graphs/num.fsts"
    for name, flags in {
        "CTC": "ctc",
        "CTC at the full frame rate": "ctc --subsampling 1",
        "LF-MMI with 2,380 outputs": f"lfmmi {graphs} --transition-model {work}/graphs/trans.mdl",
    }.items():
        log = train(work, data, "training = { epochs = 1, valid_share = 0.0 }", f"--criterion {flags}", MEASURED)
        seconds = 60_000 / read_metrics(work / "exp")[0].frames_per_second
        yield f"Ten minutes, {name}: {megabytes(log):.0f} MB, a step of {seconds:.0f} s"


def two_ranks(work):
    enter_an4()
    library("mpi4py")
    logs = {}

    def seconds(ranks):
        logs[ranks] = train(work, "data/train", "", f"{CROSS_ENTROPY} --epochs 1 --threads 1", f"mpiexec -n {ranks}")
        return last_epoch_seconds(work)

    times = in_turn(lambda: seconds(2), lambda: seconds(1), 3)
    agreed = agreement("losses", *([figure("valid loss", log)] for log in logs.values()), 0.02)
    yield Row("Training with CE on two ranks", "one rank", agreed, *times)


def block_momentum(work):
    enter_an4()
    library("mpi4py")
    losses = []
    for launcher, flags in ("", ""), ("mpiexec -n 2", "--bmuf 5"):
        train(work, "data/train", "", f"{CROSS_ENTROPY} {flags}", launcher)
        losses.append(read_metrics(work / "exp")[-1].valid["loss"])
    figures = "{:.4f} in one process, {:.4f} with `--bmuf 5` on two".format(*losses)
    yield f"Validation loss after the default 20 epochs of CE on AN4: {figures}"
