"""A file that has lost its end is refused wherever that can be told."""

from pathlib import Path

import pytest

from seqtrain.kaldi.fsts import FST, read_graph
from seqtrain.kaldi.lattices import LATTICE
from seqtrain.kaldi.sequences import INT_VECTOR, POSTERIOR
from seqtrain.kaldi.tables import Table, read_table
from seqtrain.util.errors import InputError


def is_refused(read, contents):
    Path("cut").write_bytes(contents)
    try:
        read()
    except InputError:
        return True
    return False


def test_a_cut_text_graph(run, corpus, caplog):
    run("lang", "lexicon.txt", "lang", "--topology", "hmm")
    run("lm", "data", "lm.arpa")
    run("graph", "lang", "graph", "--lm", "lm.arpa")
    text = run("copy", "fst", "graph/HCLG.fst", "-", "--text").out.encode()
    assert all(is_refused(lambda: read_graph("cut"), text[:end]) for end in range(0, len(text) * 9 // 10, 23))
    assert not is_refused(lambda: read_graph("cut"), text.rstrip())


def test_a_typed_graph_may_have_a_dead_end(run, here):
    Path("typed").write_text("0 1 1 1\n0 2 2 2\n1")
    copied = run("copy", "fst", "typed", "-", "--text")
    assert "has a dead end" in copied.err
    Path("printed").write_text(copied.out)
    assert "warning" not in run("copy", "fst", "printed", "-", "--text").err


@pytest.mark.parametrize(("codec", "name"), [(FST, "num.txt"), (LATTICE, "lat.txt")])
def test_a_cut_text_archive(corpus, codec, name):
    first, second, *_ = Path(name).read_bytes().split(b"\n\n")
    whole = first + b"\n\n" + second
    for read in lambda: list(read_table("ark:cut", codec)), lambda: Table("ark:cut", codec):
        passed = [whole[:end] for end in range(len(first) + 3, len(whole)) if not is_refused(read, whole[:end])]
        # What is left of an arc can read as a final state, and then a whole FST is there.
        assert all(len(text.split(b"\n")[-1].split()) in (1, 2) for text in passed)
        assert not is_refused(read, whole)


@pytest.mark.parametrize(
    ("codec", "text"), [(INT_VECTOR, "one 1 2\ntwo 3\n"), (POSTERIOR, "one [ 1 1 ]\ntwo [ 2 1 ]\n")]
)
def test_a_cut_binary_archive(run, here, codec, text):
    Path("text").write_text(text)
    run("copy", codec.name, "ark:text", "ark:whole")
    whole = Path("whole").read_bytes()
    ends = range(whole.index(b"two") + 1, len(whole))
    assert all(is_refused(lambda: list(read_table("ark:cut", codec)), whole[:end]) for end in ends)
