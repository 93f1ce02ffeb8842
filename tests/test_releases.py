"""What a release made, and what was written against it, still works. tests/stored/store_release.py made the samples."""

import importlib
import inspect
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from seqtrain.model.model_file import load_model
from seqtrain.training.config import Config
from seqtrain.training.metrics import read_metrics
from seqtrain.training.record import Record
from seqtrain.training.request import Request
from seqtrain.util.settings import merged
from tests.helpers.paths import STORED
from tests.helpers.synthetic import assert_same, matrices

RELEASES = sorted((Path(__file__).parent / "stored").glob("release-*"))
RUNS = [(folder, name) for folder in RELEASES for name in json.loads((folder / "runs.json").read_text())]

each_release = pytest.mark.parametrize("release", RELEASES, indirect=True, ids=lambda folder: folder.name)


@pytest.fixture
def release(request, here):
    shutil.copytree(request.param, here, dirs_exist_ok=True)
    yield
    sys.modules.pop("plug_in", None)


@pytest.mark.parametrize(("release", "name"), RUNS, indirect=["release"], ids=lambda each: Path(each).name)
def test_a_stopped_run_resumes_and_ends_as_it_did_in_its_release(run, release, name):
    if name.startswith(("module", "conformer")):
        pytest.importorskip("torch", reason="PyTorch is not installed")
    arguments = json.loads(Path("runs.json").read_text())[name]
    arguments = arguments.replace("--preset large-vocabulary", "").split()  # the step of the changelog
    folder = Path("stopped", name)
    when_stopped = load_model(folder / "best.model").scorer.weights
    assert "of epoch 2" in run("train", "data", folder, *arguments).err

    found = load_model(folder)
    expected = load_model(Path(f"finished/{name}.model"))
    if name == "mmi-chars":  # its graphs now allow separators at the ends, and so more alignments
        ended, stopped = (
            np.linalg.norm(each - expected.scorer.weights) for each in (found.scorer.weights, when_stopped)
        )
        assert ended < stopped
    else:
        np.testing.assert_allclose(found.scorer.weights, expected.scorer.weights, atol=2e-5)
    ours, theirs = ((each.acoustic_scale, each.softmax, each.units) for each in (found.outputs, expected.outputs))
    assert ours[::2] == theirs[::2] and (ours == theirs or name == "ce-on-the-fly")  # which now gets priors
    assert [each.epoch for each in read_metrics(folder)] == [1, 2, 3]
    assert "finished already" in run("train", "data", folder, *arguments).err
    assert "Curves" in run("report", folder, "-o", "-").out


@each_release
def test_a_model_with_its_lang_and_graph_gives_the_same_scores_words_and_times(run, release):
    run("forward", "finished/chain.model", "data", "ark:scores")
    assert_same(matrices("scores"), matrices("finished/chain.scores"), 1e-4)
    run("decode", "finished/chain.model", "data", "out", "--graph", "graph")
    run("align", "finished/chain.model", "data", "lang", "out")
    for name in "text", "ctm":
        assert Path("out", name).read_text() == Path(f"finished/chain.{name}").read_text()
    run("graph", "lang", "graph", "--lm", "lm.arpa")


@each_release
def test_every_toml_key_is_still_taken(release):
    for record in Path("stopped").glob("*/run.json"):
        stored = json.loads(record.read_text())["config"]
        config = Request(flags=stored).config()
        assert config.training.epochs == 3
        assert config.criteria == merged(stored["criteria"])


@pytest.mark.parametrize("release", [STORED / "release-4ccdf13"], indirect=True)
def test_a_model_with_a_tree_gives_the_same_scores(run, release):
    run("forward", "finished/tree.model", "data", "ark:scores")
    assert_same(matrices("scores"), matrices("finished/tree.scores"), 1e-4)
    run("decode", "finished/tree.model", "data", "out", "--graph", "graph-tree")


@pytest.mark.parametrize(
    ("module", "name", "parameters"),
    [
        ("seqtrain", "ctc_loss", "logits labels blank"),
        ("seqtrain", "Derivative", "loss grad stats"),
        ("seqtrain", "Skip", "reason detail"),
        ("seqtrain.torch", "ctc_loss", "logits labels blank"),
        ("seqtrain.torch", "CriterionLoss", "criterion num_outputs"),
        ("seqtrain.torch", "CTCLoss", "blank reduction zero_infinity"),
    ],
)
def test_the_manuals_names_keep_their_parameters(module, name, parameters):
    if "torch" in module:
        pytest.importorskip("torch", reason="PyTorch is not installed")
    present = list(inspect.signature(getattr(importlib.import_module(module), name)).parameters)
    assert present[: len(parameters.split())] == parameters.split()


@pytest.mark.parametrize("path", sorted(STORED.rglob("run.json")), ids=lambda path: path.parent.name)
def test_a_stored_run_has_every_setting_once_it_is_migrated(path):
    """A setting that it lacked would follow today's default. So a new setting needs a migration."""
    today = Record.of(Config(), {}).config
    stored = Record.read(path.parent).config
    assert all(stored[table].keys() >= values.keys() for table, values in today.items())


def test_a_run_of_the_first_format_still_aligns_with_its_first_priors():
    stored = Path(__file__).parent / "stored"
    assert Record.read(stored / "release-4ccdf13/stopped/ce-on-the-fly").aligns_with_first_priors
    assert not Record.read(stored / "v2-experiment").aligns_with_first_priors
