import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic import assert_same, matrices

DOCS = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text()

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
