"""Reading AN4's 948 lattices, alignments and score matrices, and computing the derivatives."""

import numpy as np

from benchmarks.harness import Row, agreement, in_turn, timed
from benchmarks.programs import kaldi, log_likelihoods, unzipped
from seqtrain.criteria.objective import Objective
from seqtrain.data.supervision import Outputs
from seqtrain.engines.inference import derivatives
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.sequences import POSTERIOR
from seqtrain.kaldi.tables import read_table
from seqtrain.training.request import Request
from seqtrain.util.tally import Tally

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


def beside_kaldi(work):
    scores = log_likelihoods(work, "train")
    lattices = unzipped(work, "exp/dnn_denlats/lat.1.gz")
    alignments = work / "alignments"
    kaldi(f"copy-int-vector 'ark:gunzip -c exp/dnn_ali/ali.1.gz |' ark:{alignments}")
    rescore = f"lattice-rescore-mapped {MODEL} ark:{lattices} ark,s,cs:{scores} ark:-"
    reference = f"'ark:ali-to-post ark:{alignments} ark:- |'"
    peers = {  # the program, its arguments, what turns its output into a derivative, and our options
        "mmi": ("lattice-to-post", "", f"sum-post --scale2=-1 {reference} ark:- ark:-", {"drop_frames": False}),
        "smbr": (
            "lattice-to-smbr-post",
            f"--silence-phones=1 --one-silence-class=true {MODEL} ark,s,cs:{alignments}",
            "cat",
            {"silence_phones": "1"},
        ),
    }
    for name, (program, arguments, finish, options) in peers.items():
        command = f"{rescore} | {program} --acoustic-scale={SCALE} {arguments} ark:- ark:-"
        files = {"criterion": name, "alignments": str(alignments), "lattices": str(lattices), "transition_model": MODEL}

        def gradients(request=Request(None, {"supervision": files}, options)):  # noqa: B008
            objective = Objective.without_model(request.open(Outputs(PDFS, "the scores"))[1])
            return (each.grad for _, _, each in derivatives(objective, read_table(str(scores), MATRIX), Tally()))

        kaldi(f"{command} | {finish} | post-to-pdf-post {MODEL} ark:- ark:{work}/posteriors")
        agreed = agreement("gradients", (grad / -SCALE for grad in gradients()), dense(f"{work}/posteriors"), 2e-3)
        ours = timed(lambda gradients=gradients: sum(1 for _ in gradients()))
        theirs = timed(lambda command=command: kaldi(f"{command} > /dev/null"))
        what = f"Reading 948 lattices, and {'MMI' if name == 'mmi' else 'sMBR'} derivatives"
        yield Row(what, f"lattice-rescore-mapped, {program}", 3, agreed, *in_turn(ours, theirs, 5))
