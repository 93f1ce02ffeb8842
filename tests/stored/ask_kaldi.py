"""Make up a small corpus, and store the losses and gradients that Kaldi computes for it in tests/stored/kaldi.

    make oracles && .venv/bin/python -m tests.stored.ask_kaldi

seqtrain takes no part in any answer. LF-MMI needs g++, since no Kaldi program prints its gradient.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.lfmmi import built_peer
from benchmarks.programs import kaldi
from tests.helpers.synthetic import (
    PDFS,
    PHONES,
    alignment_of,
    pdf_of,
    phone_loop,
    transition_model,
    write_lines,
    write_matrices,
)

TARGET = Path(__file__).with_name("kaldi").resolve()
PHONES_BY_KEY = {"a": [0, 2, 1], "b": [3, 3, 0, 1], "c": [1, 0], "d": [2, 1, 3, 0, 2]}

RESCORED = "lattice-rescore-mapped trans.mdl ark:lattices.ark ark:scores.ark ark:-"
TO_PDFS = "post-to-pdf-post trans.mdl ark:- ark:-"
REFERENCE = f"'ark:ali-to-post ark:alignments.ark ark:- | {TO_PDFS} |'"
CHAIN_TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 3 4 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
"""


def as_matrices(name):
    """The end of a pipeline of posteriors."""
    return f"post-to-feats --post-dim={PDFS} ark:- ark,t:{name}.grad"


def make_inputs():
    """Scores that favour the truth only a little, so that Kaldi's lattices have rivals and often lack the reference."""
    rng = np.random.default_rng(0)
    alignments = {
        key: alignment_of(phones, rng.integers(1, 5, 2 * len(phones))) for key, phones in PHONES_BY_KEY.items()
    }
    truth = {key: np.eye(PDFS)[pdf_of(np.array(ids))] for key, ids in alignments.items()}
    write_matrices("scores.ark", {key: (2 * x + rng.normal(0, 2, x.shape)).round(2) for key, x in truth.items()})
    write_lines("alignments.ark", alignments)
    write_lines("labels.ark", {key: np.add(phones, 1) for key, phones in PHONES_BY_KEY.items()})
    Path("trans.mdl").write_text(transition_model())
    Path("loop.txt").write_text(phone_loop(lambda transition_id: transition_id))
    kaldi("""
        fstcompile loop.txt loop.fst
        latgen-faster-mapped --acoustic-scale=1 --lattice-beam=3 trans.mdl loop.fst ark:scores.ark ark,t:lattices.ark
    """)
    assert len({len(ids) for ids in alignments.values()}) == len(alignments), "LF-MMI must take them one at a time"


def cross_entropy():
    """A network that is only a softmax, on the scores as its features."""
    identity = "\n".join(" ".join(map(str, row)) for row in np.eye(PDFS))
    layers = f"<LinearTransform> {PDFS} {PDFS} [ {identity} ] <Softmax> {PDFS} {PDFS}"
    Path("softmax.nnet").write_text(f"<Nnet> {layers} </Nnet>\n")
    log = kaldi(f"""
        nnet-forward softmax.nnet ark:scores.ark ark:softmax
        copy-post {REFERENCE} ark:- | post-to-feats --post-dim={PDFS} ark:- ark:- |
            matrix-sum --scale2=-1 ark:- ark:softmax ark,t:ce.grad
        nnet-train-frmshuff --use-gpu=no --cross-validate=true --randomize=false --minibatch-size=1 \\
            ark:scores.ark {REFERENCE} softmax.nnet
    """)
    Path("ce.loss").write_text(re.search(r"AvgLoss: (\S+)", log)[1] + "\n")


def ctc_graph(labels):
    """Kaldi has no CTC, but it can sum over CTC's graph. Transition-id 2c + 1 reads column c."""
    columns = [0, *(column for label in labels for column in (label, 0))]
    lines = []
    for source in range(-1, len(columns)):
        for target in range(max(source, 0), min(source + 3, len(columns))):
            if target - source < 2 or (columns[target] and (source < 0 or columns[target] != columns[source])):
                lines.append(f"{source + 1} {target + 1} {2 * columns[target] + 1} 0\n")
    return "".join(lines) + f"{len(columns) - 1}\n{len(columns)}\n"


def ctc():
    graphs = (f"{key}\n{ctc_graph(np.add(phones, 1))}\n" for key, phones in PHONES_BY_KEY.items())
    Path("ctc.fsts").write_text("".join(graphs))
    everything = "--beam=1000 --lattice-beam=1000 --determinize-lattice=false"
    kaldi(f"""
        nnet-forward --apply-log=true softmax.nnet ark:scores.ark ark:log-softmax
        latgen-faster-mapped --acoustic-scale=1 {everything} trans.mdl ark:ctc.fsts ark:log-softmax ark:- |
            lattice-to-post ark:- ark:- ark,t:ctc.total | {TO_PDFS} | post-to-feats --post-dim={PDFS} ark:- ark:- |
            matrix-sum --scale2=-1 ark:- ark:softmax ark,t:ctc.grad
    """)


def on_lattices():
    boost = "lattice-boost-ali --b=0.3 --silence-phones=1 --max-silence=0.5 trans.mdl ark:- ark:alignments.ark ark:-"
    for name, before, drops in ("mmi", "cat", "false"), ("mmi-dropped", "cat", "true"), ("boosted", boost, "false"):
        kaldi(f"""
            {RESCORED} | {before} | lattice-to-post --acoustic-scale=0.1 ark:- ark:- ark,t:{name}.total | {TO_PDFS} |
                sum-post --scale2=-1 --drop-frames={drops} {REFERENCE} ark:- ark:- | {as_matrices(name)}
        """)
    for name, program in ("smbr", "smbr"), ("mpfe", "mpe"):
        for suffix, one_class in ("", "false"), ("-one-silence", "true"):
            log = kaldi(f"""
                {RESCORED} | lattice-to-{program}-post --acoustic-scale=0.1 --lm-scale=0.8 --silence-phones=1:2 \\
                    --one-silence-class={one_class} trans.mdl ark:alignments.ark ark:- ark:- |
                    {TO_PDFS} | {as_matrices(name + suffix)}
            """)
            accuracy = re.search(r"Overall average frame-accuracy is (\S+)", log)[1]
            Path(f"{name}{suffix}.accuracy").write_text(accuracy + "\n")


def lattice_free():
    rng = np.random.default_rng(1)
    sentences = {f"s{i}": rng.integers(1, PHONES + 1, 6) for i in range(8)}
    write_lines("phones", sentences | {key: np.add(phones, 1) for key, phones in PHONES_BY_KEY.items()})
    Path("topo").write_text(CHAIN_TOPOLOGY)
    Path("L.txt").write_text("".join(f"0 0 {phone} {phone}\n" for phone in range(1, PHONES + 1)) + "0\n")
    log = kaldi(f"""
        gmm-init-mono topo 1 gmm tree
        copy-transition-model --binary=false gmm chain.mdl
        chain-est-phone-lm --ngram-order=2 --no-prune-ngram-order=2 ark:phones lm.fst
        chain-make-den-fst tree chain.mdl lm.fst den.fst normalization.fst
        fstcompile L.txt L.fst
        compile-train-graphs --transition-scale=0 --self-loop-scale=0 tree gmm L.fst ark:labels.ark ark:training.fsts
        chain-make-num-fst-e2e chain.mdl normalization.fst ark:training.fsts ark:numerators.fsts
        {built_peer(Path.cwd())} den.fst ark:numerators.fsts ark:scores.ark ark,t:lfmmi.grad
    """)
    Path("lfmmi.total").write_text("".join(f"{line}\n" for line in re.findall(r"^objective (.*)", log, re.MULTILINE)))


def main():
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        for step in make_inputs, cross_entropy, ctc, on_lattices, lattice_free:
            step()
        kept = (
            "*.ark",
            "*.mdl",
            "den.fst",
            "training.fsts",
            "numerators.fsts",
            "*.grad",
            "*.total",
            "*.loss",
            "*.accuracy",
        )
        for path in (path for pattern in kept for path in Path().glob(pattern)):
            shutil.copy(path, TARGET)


if __name__ == "__main__":
    main()
