"""Text for `lm`, and ARPA files for `graph`, as people have them."""

import gzip
from pathlib import Path

import pytest

from seqtrain.graphs.lang import load_lang
from seqtrain.kaldi.fsts import read_graph
from seqtrain.lm.arpa import read_arpa

pytestmark = pytest.mark.usefixtures("here")

ARPA = """\\data\\
ngram 1=6
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.3
-0.9\t</s>
-0.9\t<unk>
-0.9\tgo\t-0.3
-0.9\tt\u00fcr\t-0.3
-0.9\thome\t-0.3

\\2-grams:
-0.3\t<s> go\t-0.1
-0.4\tgo home

\\3-grams:
-0.1\t<s> go home

\\end\\
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain", "go home\ngo out\n"),
        ("text", "go home\ngo out\n"),
        ("plain.gz", "<s> go home </s>\n<s> go\u00a0out </s>\n"),
        ("keyed", "spk1-001 go home\nspk1-002 go out\n"),
        ("keyed", "uttA go home\nuttB go out\n"),
        ("trn", "go home (a1)\ngo out (a2)\n"),
    ],
)
def test_keys_are_told_from_words(run, name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    run("lm", name, "lm.arpa")
    assert sorted(read_arpa("lm.arpa").words) == ["go", "home", "out"]


def test_lines_that_could_be_either_need_a_flag(run, fails):
    Path("lines").write_text("open door\nclose window\n")
    fails("lm", "lines", "lm.arpa", saying="--keys or --no-keys")
    for flag, count in ("--keys", 2), ("--no-keys", 4):
        run("lm", "lines", "lm.arpa", flag)
        assert len(read_arpa("lm.arpa").words) == count


@pytest.fixture
def lang(run):
    Path("lexicon").write_text("<unk> SPN\ngo G OW\nt\u00fcr T Y R\n")
    run("lang", "lexicon", "lang")


@pytest.mark.parametrize(
    ("old", "new"),
    [("", ""), ("-0.3\t<s> go", "0.0007\t<s> go"), ("home", "\v"), ("home", "a\u00a0b"), ("\u00fc", "u\u0308")],
)
def test_a_graph_is_built_from_what_is_left_of_a_model(run, lang, old, new):
    Path("lm").write_text(ARPA.replace(old, new))
    run("graph", "lang", "graph", "--lm", "lm")
    words = ["", *load_lang(Path("graph")).lexicon]
    assert {words[i] for i in read_graph("graph/HCLG.fst").word} == {"", "<unk>", "go", "t\u00fcr"}


@pytest.mark.parametrize(
    ("contents", "saying"),
    [
        (ARPA.replace("go", "GO").replace("t\u00fcr", "T\u00dcR").encode(), "differ in letter case"),
        (ARPA.replace("go", "va").replace("t\u00fcr", "porte").encode(), "no word matches"),
        (ARPA.replace("-0.4\tgo", "0.4\tgo").encode(), "line 16: the log10 probability 0.4 is positive"),
        (b"mmap lm format version 5\n\0\xff", "KenLM's binary form"),
        (b"\xfd7zXZ\0\0", "it is binary"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_with_the_cause(fails, lang, contents, saying):
    Path("lm").write_bytes(contents)
    fails("graph", "lang", "graph", "--lm", "lm", saying=["lm: ", saying])


def test_the_unknown_word_cannot_stand_for_a_whole_corpus(run, fails, lang):
    run("lang", "lexicon", "lenient", "--unknown", "<unk>")
    Path("text").write_text("u1 GO GO\nu2 GO\n")
    fails("graph", "lenient", "graph", "--data", ".", saying="the lexicon lacks 3 of its 3 words")
