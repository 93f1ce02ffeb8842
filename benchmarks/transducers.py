"""The transducer losses, and Parakeet's joint. TORCHAUDIO names a Python that has torchaudio."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import Absent, Row, agreement, in_turn, library, timed

# Utterances, frames, labels and outputs.
SHAPES = (8, 150, 60, 30), (8, 200, 50, 500), (4, 150, 40, 1025), (1, 125, 40, 8193)
DURATIONS = [0, 1, 2, 3, 4]
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
ROUNDS = 3


def batch_of(utterances, frames, labels, outputs):
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((utterances, frames, labels + 1, outputs), np.float32)
    lengths = (np.full(utterances, each, np.int32) for each in (frames, labels))
    return logits, rng.integers(1, outputs, (utterances, labels), np.int32), *lengths


def gradients_of(loss, *leaves):
    def gradients():
        for each in leaves:
            each.grad = None
        loss().backward()
        return [each.grad.numpy() for each in leaves]

    return gradients


def rnnt_beside_torchaudio(work):
    if "TORCHAUDIO" not in os.environ:
        raise Absent("TORCHAUDIO is not set")
    for shape in SHAPES:
        yield rnnt_row(work, shape)


def rnnt_row(work, shape):
    arrays = batch_of(*shape)
    np.savez(work / "batch.npz", *arrays)
    logits, *rest = map(library("torch").from_numpy, arrays)
    loss = library("seqtrain.torch").rnnt_loss
    ours = gradients_of(lambda: loss(logits, *rest, blank=0, reduction="sum"), logits.requires_grad_())
    command = os.environ["TORCHAUDIO"], Path(__file__).with_name("torchaudio_peer.py"), work
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def theirs():
            print(file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        theirs()
        agreed = agreement("gradients", ours(), [np.load(work / "grad.npy")], 1e-2)  # it sums in float32
        return Row(f"RNN-T, {' x '.join(map(str, shape))}", "torchaudio", agreed, *in_turn(timed(ours), theirs, ROUNDS))


def tdt_beside_transformers(work):
    for shape in SHAPES:
        yield tdt_row(shape)


def tdt_row(shape):
    torch = library("torch")
    tokens, *rest = map(torch.from_numpy, batch_of(*shape))
    leaves = tokens.requires_grad_(), torch.randn(*tokens.shape[:3], len(DURATIONS), requires_grad=True)
    ours, theirs = (
        gradients_of(lambda name=name: library(name).tdt_loss(*leaves, *rest, 0, DURATIONS, reduction="sum"), *leaves)
        for name in ("seqtrain.torch", "transformers.loss.loss_tdt")
    )
    agreed = agreement("gradients", ours(), theirs(), 1e-2)
    return Row(
        f"TDT, {' x '.join(map(str, shape))}", "transformers", agreed, *in_turn(timed(ours), timed(theirs), ROUNDS)
    )


def joint_beside_transformers(work):
    """Each side has a process of its own, for its memory.

    transformers takes one utterance at a time, since four would need over 24 GB.
    """
    store_joint_inputs(work / "joint.pt")
    seconds, megabytes = {}, {}
    for side in "ours", "theirs":
        printed = subprocess.run(
            [sys.executable, "-m", __name__, side, work], check=True, capture_output=True, text=True
        )
        seconds[side], megabytes[side] = map(float, printed.stdout.split())
    ours, theirs = (list(np.load(work / f"{side}.npz").values()) for side in seconds)
    scales = [np.abs(each).max() for each in theirs]
    agreed = agreement("relative gradients", map(np.divide, ours, scales), map(np.divide, theirs, scales), 1e-2)
    yield Row("Parakeet's joint and loss, 4 x 30 s", "transformers", agreed, (seconds["ours"],), (seconds["theirs"],))
    yield f"The joint's memory grew by {megabytes['ours']:.0f} MB, and by {megabytes['theirs']:.0f} MB in transformers."


def store_joint_inputs(path):
    """The encoder's and the predictor's vectors for real speech, with the words that the model hears in it."""
    from seqtrain.engines.loading import ModelToRun
    from seqtrain.transducer.decoding import GreedyDecoder

    torch = library("torch")
    speakers = sorted(Path(os.environ.get("SHARED", "../shared"), "mini-librispeech/test").glob("[0-9]*"))
    if len(speakers) < 4:
        raise Absent("Mini LibriSpeech is absent")
    scorer = ModelToRun(Path(PARAKEET)).load().scorer
    decoder = GreedyDecoder(scorer.joint.stepping())
    utterances = []
    for speaker in speakers[:4]:
        files = sorted(speaker.rglob("*.opus"))[:10]
        samples = np.concatenate([library("soundfile").read(each, dtype="float32")[0] for each in files])[:480_000]
        with torch.no_grad():
            (encoded,) = scorer.module.eval()(torch.from_numpy(samples)[None, :, None], [len(samples)])
        labels = np.array(decoder.advance(decoder.start(), encoded.numpy(), 0)[0].labels)
        utterances.append([encoded, *map(torch.from_numpy, (*scorer.joint.predict([labels]), labels))])
    torch.save({"head": list(map(torch.tensor, scorer.joint.head)), "utterances": utterances}, path)


def one_side(side, work):
    torch = library("torch")
    ours = library("seqtrain.torch").joint_loss
    theirs = library("transformers.loss.loss_tdt").tdt_loss
    stored = torch.load(work / "joint.pt", weights_only=True)
    head = torch.nn.Linear(*stored["head"][0].shape[::-1])
    head.weight.data, head.bias.data = stored["head"]
    utterances = [(x.requires_grad_(), y.requires_grad_(), labels) for x, y, labels in stored["utterances"]]

    def tiled(batch=utterances):
        x, y, labels = (torch.nn.utils.rnn.pad_sequence(each, batch_first=True) for each in zip(*batch, strict=True))
        lengths = ([len(each[part]) for each in batch] for part in (0, 2))
        ours(x, y, head, labels, *lengths, 0, DURATIONS, reduction="sum").backward()

    def whole():
        for x, y, labels in utterances:
            logits = head((x[:, None] + y).relu())[None].tensor_split([-len(DURATIONS)], 3)
            theirs(
                *logits,
                labels[None],
                torch.tensor([len(x)]),
                torch.tensor([len(labels)]),
                0,
                DURATIONS,
                reduction="sum",
            ).backward()
            del logits

    x, y, labels = utterances[0]
    tiled([(x[:3].detach(), y[:2].detach(), labels[:1])])  # loads the kernels
    head.zero_grad()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    print(timed(tiled if side == "ours" else whole)(), peak_megabytes() - before)
    np.savez(
        work / side, head.weight.grad, head.bias.grad, *(each[part].grad for each in utterances for part in (0, 1))
    )


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


if __name__ == "__main__":
    one_side(sys.argv[1], Path(sys.argv[2]))
