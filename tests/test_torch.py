"""PyTorch modules as scorers, and the manual's training loop."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from synthetic import PDFS, SUPERVISION, assert_same, matrices
from test_fast_paths import python
from test_ranks import mpiexec, succeed, weights  # noqa: F401
from test_resume import assert_same_run, faulty, stopped
from test_scorers import whole_utterance_loss
from test_training import errors, training

from seqtrain.engines.running import on_gpu
from seqtrain.engines.window import Utterance, Window
from seqtrain.model.model_file import load_model

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
losses = pytest.importorskip("seqtrain.torch")
nn = torch.nn

pytestmark = pytest.mark.usefixtures("corpus")

STORED = ROOT / "tests/stored"
FAST = "optimiser.learning_rate = 0.01\ntraining.window_utterances = 4\n"


class Normed(nn.Module):
    """With running statistics, a frozen parameter and a mask of -inf."""

    def __init__(self, inputs, outputs, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Dropout(dropout), nn.Linear(6, outputs))
        self.gain = nn.Parameter(1 + torch.rand(()), requires_grad=False)
        self.register_buffer("floor", torch.full((outputs,), -torch.inf))

    def forward(self, x):
        return torch.maximum(self.gain * self.layers(x.flatten(0, 1)), self.floor).view(*x.shape[:2], -1)


def normed(inputs, outputs, dropout=0.0):
    return Normed(inputs, outputs, dropout)


def too_narrow(inputs, outputs):
    return nn.Linear(inputs, outputs - 1)


@pytest.fixture
def on_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'tests'}:{ROOT / 'egs/an4'}")
    monkeypatch.syspath_prepend(ROOT / "egs/an4")


@pytest.mark.parametrize("path", sorted(STORED.glob("v1-*.model")), ids=lambda path: path.stem)
def test_a_built_in_scorer_and_its_pytorch_form_agree(path):
    scorer, rng = load_model(path).scorer, np.random.default_rng(0)
    batch = [Utterance(str(n), rng.standard_normal((n, scorer.inputs), np.float32)) for n in (17, 1, 8, 30, 9)]
    found = []
    for each in scorer, on_gpu(scorer, torch.device("cpu")):
        each.begin()
        window = Window(each, batch, 3, 7)
        scores = [np.asarray(x) for x in window.forward(record=True)]
        results = [whole_utterance_loss(x) for x in scores]
        window.take_derivatives(results if each is scorer else [type(r)(r.loss, torch.tensor(r.grad)) for r in results])
        window.backward()
        each.collect()
        found.append((np.concatenate(scores), scorer.gradient.copy()))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * np.abs(ours).max())


def test_the_attention_example_learns_and_is_imported_only_when_named(run, fails, on_path):
    Path("small.toml").write_text(FAST + "scorer.options = { width = 16, layers = 1 }\n")
    named = "--scorer", "attention:build"
    run(*training("ctc"), *named)
    assert errors(run, "--words", "words.txt", *named) <= 5
    run("forward", "exp", "data", "ark:all", *named)
    run("forward", "exp", "data", "ark:few", *named, "--job", "1/8")
    assert_same(matrices("few"), dict(list(matrices("all").items())[:3]), 1e-4)
    run(*training("ctc", "more"), *named, "--init", "exp", "--epochs", 1)

    del sys.modules["attention"]
    for command in (
        ("forward", "exp", "data", "ark:out"),
        ("decode", "exp", "data", "out"),
        ("evaluate", "exp", "data"),
        ("forward", "exp", "data", "ark:out", "--scorer", "tdnn"),
        ("train", "data", "again", *SUPERVISION["ctc"], "--init", "exp"),
    ):
        fails(*command, saying="give --scorer attention:build")
    assert json.loads(run("info", "exp", "--json").out)["format_version"] == 2
    run("validate", "data", *SUPERVISION["ctc"], "--model", "exp")
    run("report", "exp")
    assert "attention" not in sys.modules


def test_a_module_with_dropout_and_buffers_resumes_exactly(run, on_path):
    Path("small.toml").write_text(FAST + 'scorer = { name = "test_torch:normed", options = { dropout = 0.2 } }\n')
    run(*faulty("alone"), "--patience", 9)
    stopped("SIGTERM 9 9", *faulty(), "--patience", 9)
    assert "resuming" in run(*faulty(), "--patience", 9).err
    assert_same_run("exp", "alone")
    assert not np.array_equal(*(load_model(Path(f"exp/epoch-{n}.model")).scorer.buffers for n in (3, 4)))


def test_a_module_trains_on_two_ranks_as_on_one(run, on_path, mpiexec):  # noqa: F811
    Path("small.toml").write_text(FAST + "optimiser.name = 'sgd'\nscorer.options = { width = 8, dropout = 0.0 }\n")
    flags = "--scorer", "attention:build", "--epochs", 2, "--learning-rate", 0.1
    run(*training("lfmmi", "alone"), *flags)
    succeed(*training("lfmmi"), *flags, **mpiexec(2))
    np.testing.assert_allclose(weights("exp"), weights("alone"), atol=1e-4)


def test_a_stored_module_gives_the_scores_that_it_gave(run, fails):
    Path("stored").mkdir()
    run("copy", "matrix", f"ark:{STORED}/features.txt", "ark,scp:stored/feats.ark,stored/feats.scp")
    command = "forward", STORED / "module-v2.model", "stored", "ark:out", "--scorer"
    run(*command, "test_torch:normed")
    assert_same(matrices("out"), matrices(STORED / "module-v2.txt"), 1e-4)
    fails(*command, "torch.nn:Linear", saying="does not fit the stored weights")


@pytest.mark.parametrize(
    ("scorer", "settings", "saying"),
    [
        ("absent:build", "", "scorer absent:build failed: ModuleNotFoundError"),
        ("test_torch:too_narrow", "", "expected scores of shape"),
        ("operator:add", "", "must return an nn.Module"),
        ("test_torch:normed", "scorer.options.dropuot = 0", "dropuot"),
        ("test_torch:normed", "scorer.width = 3", "[scorer.options]"),
        ("tdnn", "scorer.options.width = 3", "module:factory"),
    ],
)
def test_a_wrong_scorer_is_named(fails, scorer, settings, saying):
    Path("small.toml").write_text(settings)
    fails(*training("ce"), "--scorer", scorer, saying=saying)


def test_the_core_runs_without_torch():
    hidden = "import sys; sys.modules['torch'] = None; from seqtrain.cli import main; main(sys.argv[1:])"
    python("-c", hidden, *training("ctc"), "--epochs", "1")
    with pytest.raises(AssertionError, match=r'error: this needs torch.*"\.\[torch\]"'):
        python("-c", hidden, "train", "data", "other", *SUPERVISION["ctc"], "--scorer", "torch.nn:Linear")


def test_the_manuals_loop_learns(run, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)[1]
    run("copy", "matrix", "scp:data/feats.scp", "ark:feats.ark")
    run("copy", "fst", "den.txt", "den.fst")
    run("copy", "fst", "ark:num.txt", "ark:num.fsts")
    torch.manual_seed(0)
    exec(code, {})
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert len(code.splitlines()) < 40 and 0 < last < first / 2


def test_float64_passes_pytorchs_gradcheck_on_unnormalised_scores():
    x = 3 * torch.randn(6, 2, 4, dtype=torch.float64, generator=torch.manual_seed(0))
    loss = losses.CTCLoss(reduction="none")
    assert torch.autograd.gradcheck(lambda x: loss(x, torch.tensor([1, 1, 2]), (6, 4), (2, 1)), x.requires_grad_())


def test_a_wrong_set_up_stops_the_users_loop():
    scores = {key: torch.tensor(x) for key, x in matrices("scores.ark").items()}
    loss = losses.CriterionLoss("ce", num_outputs=PDFS, alignments=Path("pdfs.txt"))
    with pytest.raises(ValueError, match="wrong length"):
        loss([x[::3] for x in scores.values()], list(scores))
    with pytest.raises(ValueError, match=r"\[T, 8\]"):
        loss([torch.zeros(3, 7)], ["s0-u00"])
    with pytest.raises(ValueError, match="--bost does not apply"):
        losses.CriterionLoss("ce", num_outputs=PDFS, alignments="pdfs.txt", bost=1)
