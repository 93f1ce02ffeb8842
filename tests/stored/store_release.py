"""Store what the installed release of seqtrain makes, so that later releases can be tested against it.

    python tests/stored/store_release.py tests/stored/release-COMMIT

The folder must hold `tiny.toml`, `runs.json` with the arguments of each run, and `before.txt` with the commands that
make what those runs start from. Only the command line is used.
"""

import contextlib
import io
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from seqtrain.cli import main
from tests.helpers.synthetic import write_corpus


class StopAfterFirstEpoch(io.StringIO):
    """Stands in for stderr. The signal makes the run stop at the start of its second epoch."""

    def write(self, text):
        if text.startswith("epoch 1/"):
            signal.raise_signal(signal.SIGTERM)
        return super().write(text)


def run(*arguments, status=0):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        assert stop.code == status, arguments


def store_corpus():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_corpus(folder, utterances=12)
        Path("data").mkdir()
        run("copy", "matrix", f"scp:{folder}/data/feats.scp", "ark,scp:data/feats.ark,data/feats.scp")
        tables = "ali.txt", "labels.txt", "lat.txt", "num.txt", "den.txt", "trans.mdl", "lexicon.txt"
        for kept in ("data/text", "data/utt2spk", *tables):
            shutil.copy(folder / kept, kept)


def store_run(name, arguments):
    """`stopped/NAME` is the stopped run, and `finished/NAME.model` is what it became when it was resumed."""
    stopped = Path("stopped", name)
    with contextlib.redirect_stderr(StopAfterFirstEpoch()):
        run("train", "data", stopped, *arguments, status=128 + signal.SIGTERM)
    for older in sorted(stopped.glob("checkpoints/*"))[:-1]:
        older.unlink()
    for spare in ".lock", "epoch-1.model", "example.arrays", "train.log":
        (stopped / spare).unlink()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(stopped, folder, dirs_exist_ok=True)
        run("train", "data", folder, *arguments)
        shutil.copy(Path(folder, "final.model"), f"finished/{name}.model")


def store_graph():
    """A lang folder, a graph folder, an LF-MMI model that was trained on them, and what the three give."""
    run("lang", "lexicon.txt", "lang")
    run("lm", "data/text", "lm.arpa", "--order", 2)
    run("graph", "lang", "graph", "--lm", "lm.arpa", "--data", "data")
    graphs = "--den-graph", "graph/den.fst", "--num-graphs", "ark:graph/num.fsts"
    supervision = "--criterion", "lfmmi", *graphs, "--transition-model", "graph/trans.mdl"
    with tempfile.TemporaryDirectory() as folder:
        run("train", "data", folder, "--config", "tiny.toml", *supervision, "--epochs", 60)
        shutil.copy(Path(folder, "final.model"), "finished/chain.model")
        run("decode", folder, "data", folder, "--graph", "graph")
        run("align", folder, "data", "lang", folder)
        for name in "text", "ctm":
            shutil.copy(Path(folder, name), f"finished/chain.{name}")
    run("forward", "finished/chain.model", "data", "ark:finished/chain.scores")


def store_release(folder):
    os.chdir(folder)
    sys.dont_write_bytecode = True
    Path("finished").mkdir()
    store_corpus()
    store_graph()
    for line in Path("before.txt").read_text().splitlines():
        run(*line.split())
        if line.startswith("train"):
            experiment = Path(line.split()[2])
            (experiment / "final.model").rename(f"finished/{experiment.name}.model")
            shutil.rmtree(experiment)
    for name, arguments in json.loads(Path("runs.json").read_text()).items():
        store_run(name, arguments.split())


if __name__ == "__main__":
    store_release(sys.argv[1])
