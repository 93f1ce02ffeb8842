"""One epoch on AN4, from the start of the process to its end."""

import re
import shutil
from functools import partial

import numpy as np

from benchmarks.harness import Row, agreement, in_turn, low_precision, timed
from benchmarks.programs import enter_an4, imported_model, kaldi, matrices, normalised, shell
from seqtrain.kaldi.matrices import COMPRESSED_MATRIX
from seqtrain.kaldi.writing import write_table
from seqtrain.training.metrics import read_metrics

CHAIN = "exp/chain_biphone"
CROSS_ENTROPY = "--criterion ce --transition-model exp/dnn/final.mdl --alignments ark:exp/dnn_ali/ali.1.gz"
ON_LATTICES = (
    "--criterion smbr --silence-phones 1 --transition-model exp/dnn/final.mdl "
    "--alignments ark:exp/dnn_ali/ali.1.gz --lattices ark:exp/dnn_denlats/lat.1.gz"
)
LATTICE_FREE = (
    f"--criterion lfmmi --transition-model {CHAIN}/0.trans_mdl --den-graph {CHAIN}/den.fst "
    f"--num-graphs ark:{CHAIN}/fsts.1.gz --normalization-graph {CHAIN}/normalization.fst"
)
# Kaldi's side has no augmentation, no validation and no guided start either.
PLAIN = (
    "masking = { time_share = 0.0, bands = 0 }\n"
    "training = { epochs = 1, valid_share = 0.0, window_utterances = 8, guided_start = false }\n"
)
TDNN = "features = { deltas = 0, splice = 1 }\nscorer = { dilation = 1, dropout = 0.0 }\n"
LENGTH_STEP = 30
MINIBATCH = 8
WIDTH = 256
PDFS = 278


def train(work, data, settings, flags, launcher=""):
    (work / "settings.toml").write_text(settings)
    shutil.rmtree(work / "exp", ignore_errors=True)
    return shell(f"{launcher} seqtrain train {data} {work}/exp --config {work}/settings.toml {flags}")


def last_epoch_seconds(work):
    """On the wall clock, for AN4's frames."""
    return 252_734 / read_metrics(work / "exp")[-1].frames_per_second


def figure(pattern, log):
    return np.array(float(re.search(pattern + r" ([-0-9.e]+[0-9])", log)[1]))


def smbr_beside_kaldi(work):
    model = imported_model(work)

    def theirs():
        return kaldi(
            "nnet-train-mpe-sequential --use-gpu=no --do-smbr=true --one-silence-class=true --silence-phones=1 "
            "--acoustic-scale=0.1 --feature-transform=exp/dnn/final.feature_transform "
            "--class-frame-counts=exp/dnn/ali_train_pdf.counts exp/dnn/final.nnet exp/dnn/final.mdl "
            f"'ark:{normalised('data/train')} | add-deltas ark:- ark:- |' "
            "'ark,s,cs:gunzip -c exp/dnn_denlats/lat.1.gz |' 'ark,s,cs:gunzip -c exp/dnn_ali/ali.1.gz |' "
            f"{work}/next.nnet"
        )

    expected = figure("frame-accuracy is", theirs())
    for precision in "float32", low_precision():
        flags = f"--init {model} {ON_LATTICES} --threads 1 --precision {precision}"
        ours = partial(train, work, "data/train", PLAIN, flags)
        agreed = agreement("accuracies", [figure("train loss [^;]* expected accuracy", ours())], [expected], 0.01)
        seconds = in_turn(timed(ours), timed(theirs), 3)
        yield Row(f"An sMBR epoch in {precision}", "nnet-train-mpe-sequential", agreed, *seconds)


def with_few_lengths(data):
    """Kaldi needs one length in a minibatch, so both sides get AN4 padded to multiples of LENGTH_STEP frames."""
    shutil.copytree("data/train", data, dirs_exist_ok=True, ignore=shutil.ignore_patterns("feats.*"))
    lengths = set()
    with write_table(f"ark,scp:{data}/feats.ark,{data}/feats.scp", COMPRESSED_MATRIX) as write:
        for key, features in matrices("data/train/feats.scp").items():
            write(key, padded := np.pad(features, ((0, -len(features) % LENGTH_STEP), (0, 0)), "edge"))
            lengths.add(len(padded))
    return ",".join(map(str, sorted(lengths)))


def nnet3_tdnn():
    """Our TDNN's matrices, with Kaldi's usual natural gradient and batch normalisation."""
    lines = ["input-node name=input dim=13"]
    below = "input"
    dim = 13
    offsets = range(-4, 5)

    def add(name, kind, source):
        lines.extend(
            [f"component name={name} type={kind}", f"component-node name={name} component={name} input={source}"]
        )
        return name

    for depth in range(5):
        spliced = f"Append({', '.join(f'Offset({below}, {offset})' for offset in offsets)})"
        sizes = f"input-dim={dim * len(offsets)} output-dim={WIDTH} max-change=0.75"
        below = add(f"affine{depth}", f"NaturalGradientAffineComponent {sizes}", spliced)
        below = add(f"relu{depth}", f"RectifiedLinearComponent dim={WIDTH}", below)
        below = add(f"norm{depth}", f"BatchNormComponent dim={WIDTH}", below)
        dim = WIDTH
        offsets = (-3, 0, 3)
    add(
        "last",
        f"NaturalGradientAffineComponent input-dim={WIDTH} output-dim={PDFS} param-stddev=0 bias-stddev=0",
        below,
    )
    return "\n".join([*lines, "output-node name=output input=last objective=linear\n"])


def lfmmi_beside_kaldi(work):
    enter_an4()
    data = work / "padded"
    lengths = with_few_lengths(data)
    (work / "tdnn.config").write_text(nnet3_tdnn())
    kaldi(f"""
        nnet3-init {work}/tdnn.config {work}/0.raw
        nnet3-chain-e2e-get-egs --left-context=16 --right-context=16 --frame-subsampling-factor=3 \\
            --num-frames={lengths} {CHAIN}/normalization.fst 'ark:{normalised(data)} |' \\
            'ark:gunzip -c {CHAIN}/fsts.1.gz |' {CHAIN}/0.trans_mdl ark:- |
            nnet3-chain-shuffle-egs ark:- ark:- |
            nnet3-chain-merge-egs --minibatch-size=1:{MINIBATCH} ark:- ark:{work}/egs
    """)

    def theirs():
        return kaldi(
            "nnet3-chain-train --use-gpu=no --leaky-hmm-coefficient=0.1 --l2-regularize=5e-5 --max-param-change=2 "
            f"{work}/0.raw {CHAIN}/den.fst ark:{work}/egs {work}/1.raw"
        )

    expected = -figure("Overall average objective function for 'output' is", theirs())
    for precision in "float32", low_precision():
        ours = partial(train, work, data, PLAIN + TDNN, f"{LATTICE_FREE} --threads 1 --precision {precision}")
        # The optimisers differ, so the losses only show that both learn.
        agreed = f"losses {figure('train loss', ours()):.2f} and {expected:.2f}"
        seconds = in_turn(timed(ours), timed(theirs), 3)
        yield Row(f"An LF-MMI epoch in {precision}", "nnet3-chain-train", agreed, *seconds)


def two_threads(work):
    """With the default settings in float32, in wall-clock time as `train` logs it."""
    on_lattices = f"--init {imported_model(work)} {ON_LATTICES}"
    criteria = {"CE": CROSS_ENTROPY, "CTC": "--criterion ctc", "LF-MMI": LATTICE_FREE, "sMBR": on_lattices}
    for name, flags in criteria.items():
        logs = {}

        def seconds(threads, flags=flags, logs=logs):
            logs[threads] = train(work, "data/train", "", f"{flags} --epochs 2 --threads {threads} --precision float32")
            return last_epoch_seconds(work)

        times = in_turn(lambda seconds=seconds: seconds(2), lambda seconds=seconds: seconds(1), 3)
        agreed = agreement("losses", *([figure("valid loss", log)] for log in logs.values()), 0.02)
        padding = re.findall(r"[0-9]+% padding.*", logs[1])[-1]
        spent = re.search("time: (.*)", logs[1])[1]
        yield f"Two epochs of {name} on one thread: {padding}; {spent}"
        yield Row(f"Training with {name} on two threads", "one thread", agreed, *times)
