import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from seqtrain import Criterion
from seqtrain.criteria.ce import CrossEntropy
from tests.helpers.synthetic import assert_same, matrices

DOCS = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()


SQUARES = """
import numpy as np
from seqtrain import Derivative, Skip

class Squares:
    def prepare(self, key, num_frames):
        return Skip("unlucky") if key.endswith("13") else key
    def compute(self, scores, keys):
        return [{result} for x, key in zip(scores, keys)]

instance = Squares()
"""


def block(language):
    return re.search(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def fresh_modules(corpus, monkeypatch):
    monkeypatch.syspath_prepend(corpus)
    yield
    for name in ("focal", "squares"):
        sys.modules.pop(name, None)


def test_the_example_of_the_docs(run):
    Path("focal.py").write_text(block("python"))
    Path("focal.toml").write_text(block("toml"))
    Path("pdfs.txt").rename("ali.ark")
    checked, trained = (run(*shlex.split(line)[1:]) for line in block("sh").splitlines())
    assert checked.out.count(" ok") == 5
    losses = [float(loss) for loss in re.findall(r"valid loss ([^,]+), mean weight", trained.err)]
    assert losses[-1] < losses[0] / 2


def test_an_entry_point_with_options_in_a_weighted_sum(run):
    Path("focal.py").write_text(block("python"))
    Path("focal-1.dist-info").mkdir()
    Path("focal-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: focal\nVersion: 1\n")
    Path("focal-1.dist-info/entry_points.txt").write_text("[seqtrain.criteria]\nfocal = focal:Focal\n")
    Path("flat.toml").write_text("[criteria.focal]\ngamma = 0\n")
    common = "derivs", "ark:scores.ark", "--alignments", "ark:pdfs.txt", "--config", "flat.toml"
    run(*common, "ark:ce", "--criterion", "ce")
    run(*common, "ark:sum", "--criterion", "focal=0.25", "--criterion", "ce=0.75")
    assert_same(matrices("sum"), matrices("ce"), 1e-6)


@pytest.mark.parametrize("name", ["squares:Squares", "squares:instance"])
def test_a_criterion_with_no_files_and_its_skips(run, name):
    result = "Derivative(np.nan if key == 's0-u00' else (x**2).sum(), 2 * x)"
    Path("squares.py").write_text(SQUARES.format(result=result))
    tally = "22 utterances done, 2 skipped"
    assert tally in run("derivs", "ark:scores.ark", "ark:out", "--criterion", name).err
    np.testing.assert_allclose(matrices("out")["s0-u03"], 2 * matrices("scores.ark")["s0-u03"])
    assert tally in run("train", "data", "exp", "--criterion", name, "--num-outputs", 3, "--epochs", 1).err


@pytest.mark.parametrize(
    ("result", "saying"),
    [
        ("Derivative((x**2).sum(), 2.1 * x)", "not that of the loss"),
        ("Derivative((x**2).sum(), -2 * x)", "not that of the loss"),
        ("Derivative((x**2).sum(), 0 * x)", "not that of the loss"),
        ("Derivative((x**2).sum(), 2 * x * (np.arange(len(x)) > 0)[:, None])", "not that of the loss"),
        ("Derivative(0, x.T)", "the gradient has shape"),
        ("(0, x)", "must return a Derivative"),
        ("1 / 0", "squares.py:9: ZeroDivisionError"),
        ("def", "SyntaxError"),
    ],
)
def test_faults_of_a_plug_in(fails, result, saying):
    Path("squares.py").write_text(SQUARES.format(result=result))
    fails("gradcheck", "ark:scores.ark", "--criterion", "squares:Squares", saying=saying)


RECORDER = """
import time
import numpy as np
from seqtrain import Derivative

class Recorder:
    is_busy = False
    overlaps = 0
    masses = []

    def call(self):
        Recorder.overlaps += self.is_busy
        self.is_busy = True
        time.sleep(0.002)
        self.is_busy = False

    def prepare(self, key, num_frames):
        self.call()

    def compute(self, scores, supervisions):
        self.call()
        self.masses += [np.exp(x).sum(1) for x in scores]
        return [Derivative((x**2).sum(), 2 * x) for x in scores]
"""


def test_a_plug_ins_calls_never_overlap(run):
    Path("squares.py").write_text(RECORDER)
    flags = "--criterion", "squares:Recorder", "--num-outputs", 3, "--epochs", 2, "--threads", 2
    run("train", "data", "exp", "--config", "small.toml", *flags)
    recorder = sys.modules["squares"].Recorder
    assert recorder.overlaps == 0 and len(recorder.masses) > 40


def test_beside_ctc_a_plug_in_gets_log_probabilities(run):
    Path("squares.py").write_text(RECORDER)
    flags = "--criterion", "ctc,squares:Recorder=0.1", "--labels", "ark:labels.txt"
    run("train", "data", "exp", "--config", "small.toml", *flags, "--epochs", 1)
    run("evaluate", "exp", "data", *flags)
    assert run("gradcheck", "ark:scores.ark", *flags).out.count(" ok") == 5
    np.testing.assert_allclose(np.concatenate(sys.modules["squares"].Recorder.masses), 1, atol=1e-5)


@pytest.mark.parametrize("place", [0, 1])
def test_traceback_shows_the_way_to_a_fault(fails, place):
    Path("squares.py").write_text(SQUARES.format(result="inner()") + "def inner():\n    return 1 / 0\n")
    command = ["gradcheck", "ark:scores.ark", "--criterion", "squares:Squares"]
    assert fails(*command, saying="ZeroDivisionError").err.count("\n") == 1
    command.insert(place, "--traceback")
    log = fails(*command, saying="ZeroDivisionError").err
    assert "in compute" in log and "in inner" in log


def test_a_subclass_that_changes_compute_does_not_keep_its_parents_gpu_code():
    class Same(CrossEntropy):
        pass

    class Changed(CrossEntropy):
        def compute(self, scores, supervisions):
            return []

    class Mixin:
        compute = Changed.compute

    class Mixed(Mixin, CrossEntropy):
        pass

    assert Same.compute_on_gpu is CrossEntropy.compute_on_gpu is not Criterion.compute_on_gpu
    assert Changed.compute_on_gpu is Mixed.compute_on_gpu is Criterion.compute_on_gpu
