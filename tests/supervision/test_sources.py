"""Criteria built from tables in memory give what they give from files."""

import numpy as np
import pytest

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.registry import build_terms
from seqtrain.kaldi.fsts import FST, read_graph, to_graph
from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.supervision.sources import Sources
from seqtrain.util.errors import InputError
from tests.helpers.runs import table
from tests.helpers.synthetic import PDFS, SUPERVISION, assert_same, matrices


def integers(path):
    return {key: [int(word) for word in words] for key, words in table(path).items()}


@pytest.mark.parametrize("name", ["ce", "ctc", "mmi", "mpfe", "lfmmi"])
def test_every_criterion_from_memory(run, corpus, name):
    run("derivs", "ark:scores.ark", "ark:expected", *SUPERVISION[name])
    scores = matrices("scores.ark")
    contents = {
        "labels": integers("labels.txt"),
        "alignments": integers("ali.txt"),
        "transition_model": read_transition_model("trans.mdl"),
        "lattices": {key: to_lattice(arcs) for key, arcs in read_table("lat.txt", LATTICE)},
        "num_graphs": {key: to_graph(arcs) for key, arcs in read_table("num.txt", FST)},
        "den_graph": read_graph("den.txt"),
    }
    for path in corpus.glob("*.txt"):
        path.unlink()

    needed = {
        option: value for option, value in contents.items() if f"--{option.replace('_', '-')}" in SUPERVISION[name]
    }
    objective = Objective.without_model(build_terms(Sources.of(PDFS, criterion=name, **needed), {}, {}, {}))
    results = objective.compute(list(scores.values()), [objective.prepare(key, len(x)) for key, x in scores.items()])
    assert_same({key: each.grad for key, each in zip(scores, results, strict=True)}, matrices("expected"), 1e-6)


@pytest.mark.parametrize(
    ("labels", "saying"),
    [([1.5], "a sequence of integers"), ([1, 2**32 + 1], "outside 1..2"), (np.eye(2, dtype=int), "(2, 2)")],
)
def test_values_in_memory_are_checked(labels, saying):
    with pytest.raises(InputError, match="the given labels: u") as raised:
        Sources.of(3, labels={"u": labels}).labels("u")
    assert saying in str(raised.value)
