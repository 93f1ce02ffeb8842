"""A wrong set-up stops every command."""

from pathlib import Path

import pytest

from tests.helpers.runs import table, training
from tests.helpers.synthetic import (
    SUPERVISION,
    alignment_of,
    write_lines,
)

pytestmark = pytest.mark.usefixtures("corpus")


def assert_every_command_finds(run, fails, flags, finding):
    fails("train", "data", "exp", *flags, saying=finding)
    fails("evaluate", "model", "data", *flags, saying=finding)
    assert finding in fails("validate", "data", *flags, saying="problems found: 1").out
    assert finding in run("derivs", "ark:scores.ark", "ark:out", *flags).err
    assert finding in run("gradcheck", "ark:scores.ark", *flags).err


def test_no_key_matches(fails):
    write_lines("ali.txt", {f"other-{key}": ids for key, ids in table("ali.txt").items()})
    fails(*training("ce"), saying=["no key matches", "feats.scp has s0-u00", "ali.txt has other-s0-u00"])
    fails("derivs", "ark:scores.ark", "ark:out", *SUPERVISION["ce"], saying=["s0-u00", "ali.txt has other-s0-u00"])


def test_a_few_skips_are_counted_and_many_stop_the_run(run, fails):
    alignments = table("ali.txt")
    write_lines("ali.txt", dict(list(alignments.items())[2:]) | {"s2-u23": alignments["s2-u23"][1:]})
    assert "21 utterances done, 3 skipped (no alignment: 2, wrong length: 1)" in run(*training("ce"), "--epochs", 1).err
    fails(*training("ce", "strict"), "--max-skipped", 0.1, saying="too many skips")
    write_lines("ali.txt", dict(list(alignments.items())[13:]))
    fails(*training("ce", "few"), saying="too many skips")


@pytest.mark.parametrize("name", ["mmi", "smbr"])
def test_alignments_from_another_tree(fails, name):
    arguments = training(name)
    write_lines("ali.txt", {key: [(int(i) + 1) % 16 + 1 for i in ids] for key, ids in table("ali.txt").items()})
    saying = ["ali.txt", "lat.txt", "different trees"]
    fails(*arguments, saying=saying)
    fails("derivs", "ark:scores.ark", "ark:out", *SUPERVISION[name], saying=saying)
    assert not Path("out").exists()


def test_alignments_that_are_no_paths_of_the_transition_model(run, fails):
    run(*training("ce", "model"), "--epochs", 1)
    write_lines(
        "ali.txt", {key: [1, 1, 3, 3, *alignment_of([1], [2, len(ids) - 6])] for key, ids in table("ali.txt").items()}
    )
    assert_every_command_finds(run, fails, SUPERVISION["ce"], "ali.txt does not follow the HMMs of trans.mdl")


def test_numerators_that_the_denominator_does_not_allow(run, fails):
    run(*training("lfmmi", "model"), "--epochs", 1)
    Path("num.txt").write_text("".join(f"{key}\n0 1 1 1\n1 2 4 4\n2 2 4 4\n2\n\n" for key in table("ali.txt")))
    graphs = "--criterion", "lfmmi", "--den-graph", "den.txt", "--num-graphs", "ark:num.txt"
    fails("train", "data", "exp", *graphs, saying=["num.txt has no path", "den.txt", "--transition-model"])
    assert_every_command_finds(run, fails, graphs, "den.txt allows")
