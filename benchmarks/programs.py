"""Running Kaldi and seqtrain as a recipe would, on AN4 as Kaldi prepared it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Absent, in_turn, timed
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.tables import read_table

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("SHARED", ROOT.parent / "shared")).resolve()
AN4 = SHARED / "kaldi-an4"
_PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], os.environ.get("KALDI_BIN", str(ROOT / ".kaldi" / "bin"))]
)


def enter_an4():
    """Its scp files have relative paths."""
    if not AN4.is_dir():
        raise Absent("kaldi-an4 is absent")
    os.chdir(AN4)
    return AN4


def kaldi_prefix():
    if not (program := shutil.which("lattice-to-post", path=_PATH)):
        raise Absent("Kaldi is not installed")
    return Path(program).resolve().parents[1]


def shell(command):
    """Returns what it printed, on both streams."""
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", command],
        env={**os.environ, "PATH": _PATH},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"`{command}` failed:\n{done.stdout[-3000:]}")
    return done.stdout


def kaldi(command):
    kaldi_prefix()
    return shell(command)


def commands_in_turn(ours, theirs, rounds):
    """The CPU time of two shell commands, each from its start to its end."""
    kaldi_prefix()
    return in_turn(timed(lambda: shell(ours)), timed(lambda: shell(theirs)), rounds)


def normalised(data):
    return f"apply-cmvn --norm-vars=true --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp scp:{data}/feats.scp ark:-"


def repeated(archive, copier, copies):
    """An archive with so many copies of each entry, under sorted keys. `copier` is the Kaldi program for its kind."""
    kaldi(f"""
        {copier} ark:{archive} ark,scp:{archive}.once,{archive}.scp
        for copy in $(seq -w {copies}); do sed "s/^/$copy-/" {archive}.scp; done | {copier} scp:- ark:{archive}.many
    """)
    return f"{archive}.many"


def matrices(rspecifier):
    return dict(read_table(rspecifier, MATRIX))


def imported_model(work):
    """Kaldi's cross-entropy network, as a seqtrain model."""
    enter_an4()
    if not (model := work / "imported.model").exists():
        shell(
            f"seqtrain import-nnet1 exp/dnn/final.nnet {model} --feature-transform exp/dnn/final.feature_transform "
            "--class-frame-counts exp/dnn/ali_train_pdf.counts --cmvn mean-var --deltas 2"
        )
    return model


def log_likelihoods(work, part):
    model = imported_model(work)
    if not (scores := work / f"{part}.loglikes").exists():
        shell(f"seqtrain forward {model} data/{part} ark:{scores}")
    return scores


def unzipped(work, name):
    """Neither side is timed on gunzip."""
    plain = work / name.replace("/", "_").removesuffix(".gz")
    shell(f"gunzip -c {name} > {plain}")
    return plain
