"""A set-up that cannot give a sound result is an error, or is put right."""

from pathlib import Path

import numpy as np
import pytest

from seqtrain.model.model_file import load_model
from tests.helpers.paths import STORED
from tests.helpers.runs import GRAPH, training
from tests.helpers.synthetic import SUPERVISION, transition_model


@pytest.mark.parametrize("criterion", ["mmi", "smbr", "mpfe"])
def test_lattice_training_needs_a_trained_model(fails, corpus, criterion):
    fails("train", "data", "exp", *SUPERVISION[criterion], saying="give --init")


def test_a_new_output_layer_cannot_be_frozen(run, fails, corpus):
    run(*training("ce"), "--epochs", 1)
    fails(*training("ctc", "new"), "--init", "exp", "--new-output", "--freeze", "2", saying="never be trained")


def test_a_pdf_that_never_occurs_has_the_mean_prior(run, corpus):
    run("train", "data", "exp", "--criterion", "ce", "--alignments", "pdfs.txt", "--num-outputs", 10, "--epochs", 1)
    priors = np.exp(load_model(Path("exp")).outputs.log_priors)
    np.testing.assert_allclose(priors[8:], 0.1, rtol=1e-6)
    assert priors[:8].sum() == pytest.approx(1, abs=0.01)


def test_a_graph_of_a_smaller_model_is_refused_and_a_small_grammar_is_not(run, fails, corpus):
    Path("trans.mdl").write_text(transition_model(phones=30))
    run("train", "data", "exp", "--config", "small.toml", *SUPERVISION["ce"], "--epochs", 1)
    assert "Is it this model's graph?" in run("decode", "exp", "data", "out", *GRAPH).err
    Path("num_pdfs").write_text("8\n")
    fails("decode", "exp", "data", "out", *GRAPH, saying="a model with 8 pdfs")
    Path("num_pdfs").unlink()
    Path("HCLG.txt").write_text("".join(f"0 0 {label} 1\n" for label in range(1, 61)) + "0\n")
    fails("decode", "exp", "data", "out", *GRAPH, saying="a graph of another model")


def test_a_text_in_another_case_than_its_lexicon_gives_no_graph(run, fails, corpus):
    Path("upper.txt").write_text("A B\nA C\nB D\n" * 5)
    fails("lm", "upper.txt", "lm.arpa", "--lexicon", "lexicon.txt", saying="letter case")
    Path("both.txt").write_text(Path("upper.txt").read_text() + "a b c d\n")
    run("lm", "both.txt", "lm.arpa", "--order", 1)
    run("lang", "lexicon.txt", "lang")
    fails("graph", "lang", "graph", "--lm", "lm.arpa", saying="letter case")


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ({}, [], ("none", 0)),
        ({"cmvn_opts": "", "delta_opts": ""}, [], ("none", 0)),
        ({"cmvn_opts": "--norm-vars=false\n", "delta_opts": "--delta-order=1\n"}, [], ("mean", 1)),
        ({"cmvn_opts": "--norm-means=true --norm-vars=true", "delta_opts": "--delta-window=2"}, [], ("mean-var", 2)),
        ({"cmvn_opts": "--norm-means=false"}, [], ("none", 0)),
        ({"norm_vars": "true", "delta_order": "2"}, [], ("mean-var", 2)),
        ({"cmvn_opts": "--norm-vars=true"}, ["--cmvn", "none"], ("none", 0)),
        ({"cmvn_opts": "--skip-dims=0"}, ["--cmvn", "mean"], ("mean", 0)),
        ({"cmvn_opts": "--skip-dims=0"}, [], "--skip-dims"),
        ({"delta_opts": "--delta-window=3"}, [], "window of 2"),
    ],
)
def test_an_nnet1_network_gets_the_features_that_it_was_trained_on(run, fails, here, files, flags, expected):
    Path("final.nnet").write_text("<Nnet> <AffineTransform> 2 6 [ 1 2 3 4 5 6\n6 5 4 3 2 1 ] [ 0 0 ] </Nnet>")
    for name, text in files.items():
        Path(name).write_text(text)
    if isinstance(expected, str):
        fails("import-nnet1", "final.nnet", "model", *flags, saying=expected)
        return
    run("import-nnet1", "final.nnet", "model", *flags)
    settings = load_model(Path("model")).front_end.settings
    assert (settings.cmvn, settings.deltas) == expected


def test_words_in_another_case_than_the_models_units_are_told_so(fails, here):
    Path("words.txt").write_text("AB\nCAB\n")
    fails("lang", "words.txt", "lang", "--model", STORED / "release-4ccdf13/finished/chars.model", saying="letter case")
