"""The derivatives for AN4's lattices, from score matrices on disk. Both sides are whole commands."""

import numpy as np

from benchmarks.harness import Row, agreement
from benchmarks.programs import commands_in_turn, kaldi, log_likelihoods, matrices, repeated, shell, unzipped
from seqtrain.kaldi.sequences import POSTERIOR
from seqtrain.kaldi.tables import read_table

COPIES = 10
MODEL = "exp/dnn/final.mdl"
PDFS = 208
SCALE = 0.1


def dense(rspecifier):
    for _, frames in read_table(rspecifier, POSTERIOR):
        matrix = np.zeros((len(frames), PDFS))
        for t, frame in enumerate(frames):
            for pdf, weight in frame:
                matrix[t, pdf] += weight
        yield matrix


def our_command(criterion, scores, lattices, alignments):
    tables = f"--lattices ark:{lattices} --alignments ark:{alignments} --transition-model {MODEL}"
    options = "--no-drop-frames" if criterion == "mmi" else "--silence-phones 1"
    return f"seqtrain derivs ark:{scores} ark:- --criterion {criterion} {tables} {options}"


def their_command(criterion, scores, lattices, alignments):
    """It ends with the same derivatives, as posteriors of pdfs."""
    if criterion == "mmi":
        reference = f"'ark:ali-to-post ark:{alignments} ark:- |'"
        sums = (
            f"lattice-to-post --acoustic-scale={SCALE} ark:- ark:- | sum-post --scale2=-1 {reference} ark,s,cs:- ark:-"
        )
    else:
        options = f"--acoustic-scale={SCALE} --silence-phones=1 --one-silence-class=true"
        sums = f"lattice-to-smbr-post {options} {MODEL} ark,s,cs:{alignments} ark:- ark:-"
    rescored = f"lattice-rescore-mapped {MODEL} ark:{lattices} ark,s,cs:{scores} ark:-"
    return f"{rescored} | {sums} | post-to-pdf-post {MODEL} ark:- ark:-"


def beside_kaldi(work):
    once = log_likelihoods(work, "train"), unzipped(work, "exp/dnn_denlats/lat.1.gz"), work / "alignments"
    kaldi(f"copy-int-vector 'ark:gunzip -c exp/dnn_ali/ali.1.gz |' ark:{once[2]}")
    copiers = "copy-feats", "lattice-copy", "copy-int-vector"
    many = [repeated(archive, copier, COPIES) for archive, copier in zip(once, copiers, strict=True)]
    for criterion, name, program in ("mmi", "MMI", "lattice-to-post"), ("smbr", "sMBR", "lattice-to-smbr-post"):
        shell(f"{our_command(criterion, *once)} > {work}/gradients")
        kaldi(f"{their_command(criterion, *once)} > {work}/posteriors")
        found = (grad / -SCALE for grad in matrices(f"{work}/gradients").values())
        agreed = agreement("gradients", found, dense(f"{work}/posteriors"), 2e-3)
        commands = (f"{command(criterion, *many)} > /dev/null" for command in (our_command, their_command))
        what = f"`derivs` on {948 * COPIES:,} lattices, {name}"
        yield Row(what, f"lattice-rescore-mapped, {program}", agreed, *commands_in_turn(*commands, 3))
