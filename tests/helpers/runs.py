"""Training on the made-up corpus, and comparing runs."""

import json
from pathlib import Path

from seqtrain.model.model_file import load_model
from seqtrain.training.metrics import read_metrics
from tests.conftest import invoke
from tests.helpers.synthetic import (
    SUPERVISION,
)

GRAPH = "--graph", "HCLG.txt", "--words", "words.txt"
EXACT = "--precision", "float32"  # a lower one rounds by the tile, and so by how the work is split


def training(name, folder="exp"):
    return "train", "data", folder, "--config", "small.toml", *SUPERVISION[name], *start_for(name)


def start_for(name, config="small.toml"):
    """Lattice criteria need a model to start from. An `--init` that follows overrides this one."""
    if "--lattices" not in SUPERVISION[name]:
        return ()
    if not Path("start").exists():
        assert invoke("train", "data", "start", "--config", config, *SUPERVISION["ce"], "--epochs", 1).status == 0
    return "--init", "start"


def table(path):
    return {key: rest for key, *rest in map(str.split, Path(path).read_text().splitlines())}


def errors(run, *options):
    run("decode", "exp", "data", "exp/decode", *options)
    return json.loads(run("score", "data/text", "exp/decode/text", "--json").out)["errors"]


FAULTY = '''
import os, signal
from pathlib import Path
from seqtrain import Derivative
from seqtrain.criteria.ce import CrossEntropy

class Ce:
    """Cross-entropy that acts as the file `fault` says, from a given call on."""
    takes_logits, calls = True, 0

    def __init__(self, sources):
        self.inner = CrossEntropy(sources)
        self.prepare = self.inner.prepare

    def compute(self, scores, supervisions):
        self.calls += 1
        results = self.inner.compute(scores, supervisions)
        what, first, last = Path("fault").read_text().split() if Path("fault").exists() else ("", 0, 0)
        if int(first) <= self.calls <= int(last) and os.environ.get("PMI_RANK", "1") == "1":
            if what.startswith("SIG"):
                os.kill(os.getpid(), getattr(signal, what))
            elif what == "raise":
                raise RuntimeError("the disk is on fire")
            else:
                return [Derivative(each.loss, each.grad * float(what)) for each in results]
        return results
'''


def faulty(folder="exp", epochs=4):
    Path("faulty.py").write_text(FAULTY)
    flags = "--criterion", "faulty:Ce", *SUPERVISION["ce"][2:], "--epochs", str(epochs), "--threads", "1"
    return "train", "data", folder, "--config", "small.toml", *flags


def assert_same_run(folder, other):
    for name in "final.model", "best.model":
        assert Path(folder, name).read_bytes() == Path(other, name).read_bytes()
    first, second = (
        [(each.epoch, each.train, each.valid, each.curve, each.updates) for each in read_metrics(Path(name))]
        for name in (folder, other)
    )
    assert first == second
    assert sorted(path.name for path in Path(folder).iterdir()) == sorted(path.name for path in Path(other).iterdir())


def checkpoints(folder="exp"):
    return sorted(Path(folder, "checkpoints").glob("*.checkpoint"))


def weights(folder):
    return load_model(Path(folder)).scorer.weights
