"""PyTorch modules as scorers."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from seqtrain.criteria.adapter import as_criterion
from seqtrain.criteria.objective import Objective
from seqtrain.criteria.term import Term
from seqtrain.engines.loading import open_engine
from seqtrain.engines.settings import EngineSettings, OptimiserSettings
from seqtrain.engines.window import Utterance, Window
from seqtrain.model.model_file import load_model
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.building import placed
from tests.helpers.networks import network, utterances, whole_utterance_loss
from tests.helpers.paths import ROOT, STORED
from tests.helpers.processes import python, stopped, succeed
from tests.helpers.runs import assert_same_run, errors, faulty, training, weights
from tests.helpers.synthetic import SUPERVISION, assert_same, matrices

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


pytestmark = pytest.mark.usefixtures("corpus")


FAST = "optimiser.learning_rate = 0.01\ntraining.window_utterances = 4\n"


@pytest.fixture
def on_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'egs/an4'}")
    monkeypatch.syspath_prepend(ROOT / "egs/an4")


@pytest.mark.parametrize("path", sorted(STORED.glob("v1-*.model")), ids=lambda path: path.stem)
def test_a_built_in_scorer_and_its_pytorch_form_agree(path):
    scorer = load_model(path).scorer
    rng = np.random.default_rng(0)
    batch = [Utterance(str(n), rng.standard_normal((n, scorer.inputs), np.float32)) for n in (17, 1, 8, 30, 9)]
    found = []
    module = placed(scorer, torch.device("cpu"))
    for each, gradient in (scorer, scorer.gradient), (module, module.attach_gradient()):
        window = Window(each, batch, 3, 7)
        scores = [np.asarray(x) for x in window.forward(record=True)]
        results = [whole_utterance_loss(x) for x in scores]
        window.take_derivatives(results if each is scorer else [type(r)(r.loss, torch.tensor(r.grad)) for r in results])
        window.backward()
        found.append((np.concatenate(scores), np.asarray(gradient)))
    assert list(module.arrays) == list(scorer.arrays)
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
    assert json.loads(run("info", "exp", "--json").out)["format_version"] == 7
    run("validate", "data", *SUPERVISION["ctc"], "--model", "exp")
    run("report", "exp")
    assert "attention" not in sys.modules


def test_a_module_with_dropout_and_buffers_resumes_exactly(run, on_path):
    Path("small.toml").write_text(
        FAST + 'scorer = { name = "tests.helpers.modules:normed", options = { dropout = 0.2 } }\n'
    )
    flags = "--patience", 9, "--scorer", "tests.helpers.modules:normed"
    run(*faulty("alone"), *flags)
    stopped("SIGTERM 9 9", *faulty(), *flags)
    assert "resuming" in run(*faulty(), *flags).err
    assert_same_run("exp", "alone")
    assert not np.array_equal(*(load_model(Path(f"exp/epoch-{n}.model")).scorer.buffers for n in (3, 4)))


def test_a_module_trains_on_two_ranks_as_on_one(run, on_path, mpiexec):
    Path("small.toml").write_text(FAST + "optimiser.name = 'sgd'\nscorer.options = { width = 8, dropout = 0.0 }\n")
    flags = "--threads", 1, "--scorer", "attention:build", "--epochs", 2, "--learning-rate", 0.1
    run(*training("lfmmi", "alone"), *flags)
    succeed(*training("lfmmi"), *flags, **mpiexec(2))
    np.testing.assert_allclose(weights("exp"), weights("alone"), atol=1e-4)


def test_a_stored_module_gives_the_scores_that_it_gave(run, fails):
    Path("stored").mkdir()
    run("copy", "matrix", f"ark:{STORED}/features.txt", "ark,scp:stored/feats.ark,stored/feats.scp")
    command = "forward", STORED / "module-v2.model", "stored", "ark:out", "--scorer"
    run(*command, "tests.helpers.modules:normed")
    assert_same(matrices("out"), matrices(STORED / "module-v2.txt"), 1e-4)
    fails(*command, "torch.nn:Linear", saying="does not fit the stored weights")


@pytest.mark.parametrize(
    ("scorer", "settings", "saying"),
    [
        ("absent:build", "", "scorer absent:build failed: ModuleNotFoundError"),
        ("tests.helpers.modules:too_narrow", "", "expected scores of shape"),
        ("operator:add", "", "must return an nn.Module"),
        ("tests.helpers.modules:normed", "scorer.options.dropuot = 0", "dropuot"),
        ("tests.helpers.modules:normed", "scorer.width = 3", "[scorer.options]"),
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


@pytest.mark.parametrize("update", ["window", "chunk"])
def test_batch_norm_counts_each_chunk_once_however_often_it_is_replayed(run, update):
    for folder, megabytes in ("kept", 512), ("replayed", 0):
        Path("small.toml").write_text(f"{FAST}training.activation_megabytes = {megabytes}\ntraining.valid_share = 0.0")
        flags = "--scorer", "tests.helpers.modules:normed", "--streams", 1, "--epochs", 1, "--update", update
        run(*training("ce", folder), *flags)
    assert Path("kept/final.model").read_bytes() == Path("replayed/final.model").read_bytes()
    assert load_model(Path("kept")).scorer.buffers[-8:].view(np.int64) == 24  # num_batches_tracked


@pytest.mark.parametrize("factory", ["compiled", "parallel"])
def test_a_wrapped_module_gets_its_lengths(run, factory):
    Path("small.toml").write_text(FAST)
    for folder, name in ("plain", "Masked"), ("exp", factory):
        run(*training("ce", folder), "--scorer", f"tests.helpers.modules:{name}", "--epochs", 1)
    np.testing.assert_allclose(weights("exp"), weights("plain"), atol=1e-6)


def test_the_callers_generator_and_threads_are_left_alone(run):
    Path("small.toml").write_text(FAST + "scorer.options.dropout = 0.2")
    flags = "--scorer", "tests.helpers.modules:normed", "--threads", torch.get_num_threads() + 1
    before = torch.get_rng_state(), torch.get_num_threads()
    run(*training("ce"), *flags, "--epochs", 1)
    run("forward", "exp", "data", "ark:out", *flags)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_the_two_engines_take_the_same_steps_and_can_swap_states(optimiser):
    batch = [replace(each, supervisions=[None]) for each in utterances(np.float32, dropout=False)]
    criterion = SimpleNamespace(prepare=None, compute=lambda scores, _: list(map(whole_utterance_loss, scores)))
    objective = Objective.without_model([Term("sines", 1.0, as_criterion(criterion))])
    settings = EngineSettings(OptimiserSettings(optimiser, 0.01, weight_decay=0.5), 6, 3, 7, 0)
    scorers = [placed(network("tdnn", np.float32, dropout=0.0), gpu) for gpu in (None, torch.device("cpu"))]
    with open_engine(scorers[0], objective, settings) as numba, open_engine(scorers[1], objective, settings) as pytorch:
        start = numba.state()
        for progress in 0.2, 0.5, 0.8:
            assert [engine.step(batch, progress, Ranks()).updates for engine in (numba, pytorch)] == [1, 1]
            ours = numba.state()
            theirs = pytorch.state()
            assert ours.optimiser_steps == theirs.optimiser_steps
            assert_same(theirs.arrays, ours.arrays, 2e-4)
            numba.load_state(theirs)
            pytorch.load_state(ours)
    assert np.abs(ours.arrays["weights"] - start.arrays["weights"]).max() > 2e-3
