"""`lang`, `lm`, `graph` and `align`, and the training that they make possible."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.graphs.lang import load_lang
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.transitions import read_transition_model
from tests.helpers.synthetic import SUPERVISION, pdf_of

SHAPES = [("chain", "monophone"), ("chain", "biphone"), ("hmm", "monophone"), ("hmm", "biphone"), ("ctc", "monophone")]


LEXICON = "a A\na(2) C C\nab A B\nbee B\nb B\n<unk> SIL\n"


ARPA = """A preamble. The model starts at \\data\\ below, with lines like
ngram 1=nr
\\1-grams:

\\data\\
ngram  1 = 7
ngram 2=2

\\1-grams:
-99\t<s>\t-0.2
-0.9 </s>
-0.5 a -0.3
-0.8 ab
-0.6 bee 0
-1.5 b
-1.0 absent

\\2-grams:
-0.1 a b
-0.2 a absent

\\end\\
"""


def forced(lang, phones):
    """Scores that allow only these phones, with two frames in each state and `_` for blank."""
    contexts = len(lang.phones) + 1 if lang.context == "biphone" else 1
    left = 0
    pdfs = []
    for phone in (lang.phone_ids.get(name, 0) for name in phones.split()):
        unit = phone - 1
        context = left % contexts
        if lang.topology_name == "chain":
            pdfs += [2 * (unit * contexts + context) + is_loop for is_loop in (0, 1)]
        elif lang.topology_name == "hmm":
            pdfs += [(3 * unit + state) * contexts + context for state in (0, 0, 1, 1, 2, 2)]
        else:
            pdfs += [phone, phone]
        left = phone
    return np.where(np.arange(1000) == np.array(pdfs)[:, None], 0.0, -1e3)


@pytest.mark.parametrize(("topology", "context"), SHAPES)
def test_the_decoding_graph_has_the_lexicon_and_the_lms_scores(run, here, topology, context):
    Path("lexicon").write_text(LEXICON)
    Path("lm").write_bytes(b"\xef\xbb\xbf" + ARPA.replace("\n", "\r\n").encode())
    run("lang", "lexicon", "lang", "--topology", topology, "--context", context, "--silence-probability", 0.25)
    assert "absent" in run("graph", "lang", "graph", "--lm", "lm").err
    lang = load_lang(Path("graph"))
    is_ctc = topology == "ctc"
    search = BeamSearch(
        read_graph("graph/HCLG.fst"), read_transition_model("graph/trans.mdl").pdf, SearchSettings(beam=50.0)
    )
    for phones, words, log10, pauses in [
        ("A B", ["a", "b"], -0.7 - 0.1 - 0.9, 0),
        ("SIL B SIL", ["bee"], -0.8 - 0.9, 2),
        ("C _ C SIL B" if is_ctc else "C C SIL B", ["a", "b"], -0.7 - 0.1 - 0.9, 1),
    ]:
        found = search.decode(forced(lang, phones.replace("SIL", "_") if is_ctc else phones))
        silence = 0 if is_ctc else pauses * np.log(0.25) + (len(words) + 1 - pauses) * np.log(0.75)
        assert found.words == [lang.word_ids[word] for word in words]
        assert found.score == pytest.approx(log10 * np.log(10) + silence, abs=5e-3)


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [
        ("\\end\\", "", "no \\end\\"),
        ("-0.8 ab", "ab -0.8", "line 13"),
        ("-0.8 ab", "0.8 ab", "line 13"),
        ("-0.1 a b", "-0.1 a", "2-gram"),
        ("\n\\data\\", "", "not an ARPA"),
    ],
)
def test_bad_arpa_files(run, fails, here, old, new, saying):
    Path("lexicon").write_text(LEXICON)
    Path("lm").write_text(ARPA.replace(old, new))
    run("lang", "lexicon", "lang")
    fails("graph", "lang", "graph", "--lm", "lm", saying=["lm: ", saying])
    assert not Path("graph").exists()


def test_words_that_the_lexicon_lacks(run, fails, corpus):
    Path("data/text").write_text(Path("data/text").read_text().replace("s0-u03 ", "s0-u03 zebra "))
    run("lang", "lexicon.txt", "strict")
    assert "skipping s0-u03: word not in the lexicon (zebra)" in run("graph", "strict", "strict", "--data", "data").err
    fails("lang", "lexicon.txt", "lenient", "--unknown", "<unk>", saying="<unk>, is not in the lexicon")
    Path("lexicon.txt").write_text(Path("lexicon.txt").read_text() + "<unk> SPN\n")
    run("lang", "lexicon.txt", "lenient", "--unknown", "<unk>")
    log = run("graph", "lenient", "lenient", "--data", "data").err
    assert "s0-u03: <unk> stands for zebra" in log and "24 utterances done" in log
    Path("lm").write_text(ARPA.replace(" a", " x").replace(" b", " y"))
    fails("graph", "strict", "strict", "--lm", "lm", saying="no word matches")
    fails("graph", "strict", "lenient", "--data", "data", saying="another lang directory")
    fails("lang", "lexicon.txt", ".", saying="would overwrite")


def flat_start(run, kind):
    """A model in `exp` and its graphs in `graph`, made with no file of Kaldi's."""
    run("lm", "data", "lm.arpa", "--order", 1)
    train = "train", "data", "exp", "--config", "small.toml", "--subsampling", 1, "--epochs", 30
    if kind[0] == "ctc":
        run(*train, "--criterion", "ctc", "--units", kind[1], *["--lexicon", "lexicon.txt"] * (kind[1] == "phone"))
        run("lang", "lexicon.txt", "lang", "--model", "exp")
        run("graph", "lang", "graph", "--lm", "lm.arpa")
        return
    if kind[1] == "tree":
        flat_start(run, (kind[0], "monophone"))
        for old, new in ("exp", "first"), ("lang", "monophones"), ("graph", "first_graph"):
            Path(old).rename(new)
        run("tree", "first", "data", "monophones", "lang", "--leaves", 8, "--min-count", 2)
    else:
        run("lang", "lexicon.txt", "lang", "--topology", kind[0], "--context", kind[1], "--silence-probability", 0.1)
    run("graph", "lang", "graph", "--lm", "lm.arpa", "--data", "data")
    graphs = "--den-graph", "graph/den.fst", "--num-graphs", "ark:graph/num.fsts"
    run(*train, "--criterion", "lfmmi", *graphs, "--transition-model", "graph/trans.mdl")


def errors(run, model):
    run("decode", model, "data", "out", "--graph", "graph", "--acoustic-scale", 2)
    return json.loads(run("score", "data", "out", "--json").out)["errors"]


@pytest.mark.parametrize("kind", [*SHAPES[:3], ("ctc", "phone"), ("ctc", "char"), ("ctc", "word"), ("ctc", "bpe")])
def test_a_flat_start_then_sequence_training_on_its_own_lattices(run, corpus, kind):
    flat_start(run, kind)
    assert errors(run, "exp") <= 3
    run("align", "exp", "data", "graph", "exp/train")
    run("decode", "exp", "data", "exp/train", "--graph", "graph", "--lattices", "--beam", 30, "--lattice-beam", 18)
    files = (
        "--alignments",
        "ark:exp/train/ali.gz",
        "--lattices",
        "ark:exp/train/lat.gz",
        "--transition-model",
        "graph/trans.mdl",
    )
    for criterion in "mmi", "smbr":
        supervision = "--criterion", criterion, *files, "--acoustic-scale", 0.3
        assert "24 utterances done" in run("train", "data", criterion, "--init", "exp", *supervision, "--epochs", 8).err
        before, after = (
            json.loads(run("evaluate", each, "data", *supervision, "--json").out) for each in ("exp", criterion)
        )
        assert after["loss"] < before["loss"]
        assert errors(run, criterion) <= 3


def test_lattice_training_keeps_the_models_acoustic_scale_unless_told(run, corpus):
    run("train", "data", "chain", *SUPERVISION["lfmmi"], "--subsampling", 1, "--epochs", 1)
    for scale, flags in (1, []), (0.4, ["--acoustic-scale", 0.4]):
        run("train", "data", f"mmi{scale}", "--init", "chain", *SUPERVISION["mmi"], "--epochs", 1, *flags)
        assert json.loads(run("info", f"mmi{scale}", "--json").out)["acoustic_scale"] == scale


def test_word_times_are_the_true_ones(run, corpus):
    """The corpus's phones have two states, which the three of the hmm topology stand in for."""
    truth = {key: pdf_of(ids) for key, ids in read_table("ali.txt", INT_VECTOR)}
    states = {key: 3 + pdfs // 2 * 3 + pdfs % 2 * 2 for key, pdfs in truth.items()}
    for pdfs in states.values():
        pdfs[np.flatnonzero(np.diff(pdfs) == 2) + 1] -= 1 * (pdfs[np.flatnonzero(np.diff(pdfs) == 2)] % 3 == 0)
    Path("pdfs.txt").write_text("".join(f"{key} {' '.join(map(str, pdfs))}\n" for key, pdfs in states.items()))
    run("lang", "lexicon.txt", "lang", "--topology", "hmm", "--silence-probability", 0)
    run(
        "train",
        "data",
        "exp",
        "--config",
        "small.toml",
        "--criterion",
        "ce",
        "--alignments",
        "pdfs.txt",
        "--epochs",
        15,
    )
    run("align", "exp", "data", "lang", "out")
    expected = []
    for key, pdfs in truth.items():
        starts = np.flatnonzero(np.diff(pdfs // 2, prepend=-1))
        expected += [
            (key, "abcd"[pdfs[s] // 2], s, e - s) for s, e in zip(starts, [*starts[1:], len(pdfs)], strict=True)
        ]
    rows = [line.split() for line in Path("out/ctm").read_text().splitlines()]
    assert [(row[0], row[4]) for row in rows] == [each[:2] for each in expected]
    np.testing.assert_allclose(
        [[float(row[2]), float(row[3])] for row in rows], np.array([each[2:] for each in expected]) / 100, atol=0.011
    )


@pytest.mark.parametrize("kind", [("chain", "biphone"), ("chain", "tree"), ("hmm", "monophone"), ("ctc", "phone")])
def test_kaldis_tools_agree_on_our_graphs_alignments_and_lattices(run, kaldi, corpus, kind):
    flat_start(run, kind)
    run("align", "exp", "data", "graph", "out")
    run(
        "decode", "exp", "data", "out", "--graph", "graph", "--lattices", "--blank-penalty", 0, "--insertion-penalty", 0
    )
    run("forward", "exp", "data", "ark:scores")
    lang = load_lang(Path("graph"))
    scaled = "--acoustic-scale=1"

    def lines(text, names):
        return [[key, *filter(None, (names[int(i)] for i in ids))] for key, *ids in map(str.split, text.splitlines())]

    ours = [line.split() for line in Path("out/text").read_text().splitlines()]
    words = ["", *lang.lexicon]
    assert (
        lines(kaldi(f"decode-faster-mapped {scaled} graph/trans.mdl graph/HCLG.fst ark:scores ark,t:-"), words) == ours
    )
    assert lines(kaldi(f"lattice-best-path {scaled} 'ark:gunzip -c out/lat.gz |' ark,t:-"), words) == ours
    phones = kaldi("ali-to-phones graph/trans.mdl 'ark:gunzip -c out/ali.gz |' ark,t:-")
    spoken = lines(phones, ["", *(phone.lower().replace("sil", "") for phone in lang.phones), ""])
    assert spoken == [line.split() for line in Path("data/text").read_text().splitlines()]


def test_graphs_of_another_model_are_refused(run, fails, corpus):
    flat_start(run, ("ctc", "word"))
    run("lang", "lexicon.txt", "other", "--topology", "ctc")
    run("graph", "other", "other", "--lm", "lm.arpa")
    fails("decode", "exp", "data", "out", "--graph", "other/HCLG.fst", saying="not in this CTC model's word units")
    fails("align", "exp", "data", "other", "out", saying="not in this CTC model's word units")
