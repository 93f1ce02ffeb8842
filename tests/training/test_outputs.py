"""What each criterion makes of a model's outputs, and further heads."""

from pathlib import Path

import numpy as np
import pytest

from seqtrain import Criterion, Derivative
from seqtrain.criteria.adapter import as_criterion
from seqtrain.criteria.objective import Objective
from seqtrain.criteria.term import Term
from seqtrain.model.model_file import load_model
from seqtrain.supervision.outputs import Outputs
from seqtrain.training.metrics import read_metrics
from tests.helpers.clients import onnx_scores
from tests.helpers.runs import table, training
from tests.helpers.synthetic import assert_same, matrices
from tests.training.test_searching import TRAIN, first_model

pytestmark = pytest.mark.usefixtures("corpus")


class Squares(Criterion):
    """Pulls its scores towards one."""

    reads = ()

    def prepare(self, key, num_frames):
        return None

    def compute(self, scores, supervisions):
        return [Derivative(((x - 1.0) ** 2).sum() / 2, x - 1) for x in scores]


class OwnHead(Squares):
    head_columns = 3


def test_each_term_reads_and_teaches_only_its_columns():
    outputs = Outputs(4, softmax=True, log_priors=np.log(np.float32([0.1, 0.2, 0.3, 0.4])), heads={"idle": 2, "own": 3})
    objective = Objective([Term("main", 1.0, Squares()), Term("own", 0.5, OwnHead())], outputs)
    x, direction = np.random.default_rng(0).normal(size=(2, 5, 9))

    def loss(x):
        main = x[:, :4] - np.logaddexp.reduce(x[:, :4], axis=1, keepdims=True) - outputs.log_priors
        return ((main - 1) ** 2).sum() / 2 + ((x[:, 6:] - 1) ** 2).sum() / 4

    (result,) = objective.compute([np.float32(x)], [[None, None]])
    assert result.loss == pytest.approx(loss(x), rel=1e-5)
    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert np.vdot(result.grad, direction) == pytest.approx(slope, rel=1e-4)


def test_a_head_is_trained_and_stored_and_no_search_sees_it(run, fails):
    for name in "utt2spk", "spk2utt", "cmvn.scp":
        Path("data", name).unlink(missing_ok=True)
    name = f"{__name__}:OwnHead"
    run(*training("ce"), "--criterion", name, "--epochs", 6)
    model = load_model(Path("exp"))
    assert (model.outputs.count, model.outputs.heads, model.scorer.outputs) == (8, {name: 3}, 11)
    first, *_, last = (each.valid[f"{name} loss"] for each in read_metrics(Path("exp")))
    assert last < first / 2
    run("forward", "exp", "data", "ark:scores")
    assert {each.shape[1] for each in matrices("scores").values()} == {8}
    run("export", "exp", "model.onnx")
    assert_same(onnx_scores("model.onnx", matrices("scp:data/feats.scp")), matrices("scores"), 1e-4)
    run(*training("smbr", "smbr"), "--init", "exp", "--epochs", 1)
    fails(*training("ce", "more"), "--criterion", name, "--init", "start", saying=["head of 3 columns", "--new-output"])


def test_ce_on_the_fly_gets_the_priors_of_its_alignments(run):
    first_model(run, "lfmmi", "--epochs", 6)
    run(
        "train",
        "data",
        "exp",
        *TRAIN,
        "--init",
        "first",
        "--criterion",
        "ce",
        "--graph",
        "graph",
        "--epochs",
        1,
        "--valid",
        "data",
    )
    run("align", "first", "data", "graph", "ali", "--frame-shift", 0.01)
    run("copy", "int-vector", "ark:ali/ali.gz", "ark,t:ids")
    outputs = load_model(Path("exp")).outputs
    counts = np.bincount(
        outputs.pdf_of_id[[int(i) for ids in table("ids").values() for i in ids]], minlength=outputs.count
    )
    seen = counts > 0
    np.testing.assert_allclose(np.exp(outputs.log_priors)[seen], (counts + 0.5)[seen] / (counts + 0.5).sum(), rtol=1e-5)
    assert (outputs.softmax, outputs.acoustic_scale) == (True, 1.0)


def test_lfmmi_with_ce_on_the_fly_learns_from_a_flat_start(run):
    run("lang", "lexicon.txt", "lang")
    run("graph", "lang", "graph", "--data", "data")
    run("train", "data", "exp", *TRAIN, "--criterion", "lfmmi,ce=0.1", "--graph", "graph", "--epochs", 8)
    first, *_, last = (each.train["lfmmi loss"] for each in read_metrics(Path("exp")))
    assert last < first / 2


def test_a_plug_in_that_does_not_inherit_keeps_all_its_methods():
    class Plain:
        prepare = Squares.prepare
        compute = Squares.compute

        def compute_on_gpu(self, scores, supervisions):
            return ["its own"]

    assert as_criterion(Plain()).compute_on_gpu([], []) == ["its own"]
