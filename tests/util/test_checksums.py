from dataclasses import dataclass, field, make_dataclass

import pytest

from seqtrain.graphs.units import Units
from seqtrain.kaldi.fsts import from_graph, read_graph
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.util.checksums import checksum


def test_a_new_field_does_not_change_a_checksum(corpus):
    graph = read_graph("den.txt")
    for record in Units("word", ("a", "b")), graph, from_graph(graph), read_transition_model("trans.mdl"):
        later = make_dataclass("Later", [("added", int, field(default=7))], bases=(type(record),), frozen=True)
        assert checksum(later(**vars(record))) == checksum(record) == checksum(list(vars(record).values()))


def test_a_record_must_list_its_fields():
    @dataclass
    class Unlisted:
        value: int

    with pytest.raises(TypeError, match="Unlisted"):
        checksum(Unlisted(1))
