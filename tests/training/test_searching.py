"""Sequence training in one command, from every kind of model."""

import json
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from seqtrain.model.model_file import load_model
from seqtrain.training.metrics import read_metrics
from seqtrain.training.pictures import load_pictures
from tests.helpers.processes import start, succeed
from tests.helpers.runs import EXACT, assert_same_run, checkpoints, table, weights
from tests.helpers.synthetic import SMALL, write_lines

pytestmark = pytest.mark.usefixtures("corpus")

TRAIN = "--config", "small.toml", "--threads", 1, *EXACT


def first_model(run, kind, *options):
    """Train a model that still makes mistakes into `first`, and make its `graph`."""
    run("lm", "data", "lm.arpa", "--order", 1)
    brief = *TRAIN, "--epochs", 1, *options
    if kind == "ctc":
        run("train", "data", "first", *brief, "--criterion", "ctc", "--lexicon", "lexicon.txt")
        run("lang", "lexicon.txt", "lang", "--model", "first")
    elif kind == "ce":  # the corpus has no silence, whose tiny prior would then make it win every frame
        run("lang", "lexicon.txt", "lang", "--silence-probability", 0)
    else:
        run("lang", "lexicon.txt", "lang")
    run("graph", "lang", "graph", "--lm", "lm.arpa", "--data", "data")
    if kind == "lfmmi":
        run("train", "data", "first", *brief, "--criterion", "lfmmi", "--graph", "graph")
    if kind == "ce":
        run("train", "data", "aligner", *TRAIN, "--epochs", 6, "--criterion", "lfmmi", "--graph", "graph")
        run("align", "aligner", "data", "graph", "ali", "--frame-shift", 0.01)
        aligned = "--alignments", "ark:ali/ali.gz", "--transition-model", "graph/trans.mdl", "--subsampling", 3
        run("train", "data", "first", *brief, "--criterion", "ce", *aligned)


def second(criterion, folder="exp"):
    return "train", "data", folder, "--init", "first", *TRAIN, "--criterion", criterion


@pytest.mark.parametrize(
    ("kind", "criterion", "scorer"),
    [
        ("ce", "smbr", "dnn"),
        ("ce", "mmi,ce=0.1", "tdnn"),
        ("ctc", "mpfe", "tdnn"),
        ("ctc", "mwer,ctc=0.1", "blstm"),
        ("lfmmi", "smbr", "lstm"),
        ("lfmmi", "mwer,lfmmi=0.1", "tdnn"),
    ],
)
def test_it_lowers_the_expected_errors(run, kind, criterion, scorer):
    first_model(run, kind, "--scorer", scorer)
    lexicon = ["--lexicon", "lexicon.txt"] if "ctc" in criterion else []
    log = run(*second(criterion), *lexicon, "--graph", "graph", "--epochs", 4, "--valid", "data").err
    before, *_, after = (float(each) for each in re.findall(r"valid .*?expected \w+ errors ([0-9.]+)", log))
    assert after < 0.8 * before
    last = read_metrics(Path("exp"))[-1]
    for figures in last.train, last.valid:
        assert any(name.endswith("best path word errors") for name in figures)
        assert "mwer" in criterion or any(name.endswith("lattice depth") for name in figures)
    assert last.valid_error_unit == "word"
    assert load_model(Path("exp")).outputs.has_blank == (kind == "ctc")
    run("decode", "exp", "data", "exp/decode", "--graph", "graph")


def test_a_pytorch_scorer_is_trained_on_the_fly_too(run, torch):
    Path("small.toml").write_text("optimiser.learning_rate = 0.05\n")
    scorer = "--scorer", "tests.helpers.modules:normed"
    first_model(run, "lfmmi", *scorer)
    run(*second("smbr"), *scorer, "--graph", "graph", "--epochs", 6, "--valid", "data")
    first, *_, last = read_metrics(Path("exp"))
    assert last.valid["loss"] < first.valid["loss"]


def test_lfmmi_takes_from_the_folder_what_its_three_options_would_give(run):
    first_model(run, "lfmmi")
    graphs = "--den-graph", "graph/den.fst", "--num-graphs", "ark:graph/num.fsts"
    files = *graphs, "--transition-model", "graph/trans.mdl"
    run("train", "data", "exp", *TRAIN, "--epochs", 1, "--criterion", "lfmmi", *files)
    np.testing.assert_allclose(weights("exp"), weights("first"), atol=1e-4)


def test_mwer_needs_no_graph_for_ctc_and_counts_words(run):
    run("train", "data", "first", *TRAIN, "--epochs", 2, "--criterion", "ctc", "--units", "char", "--subsampling", 2)
    run(*second("mwer,ctc=0.1"), "--epochs", 1, "--valid", "data", "--nbest", 100, "--learning-rate", 1e-4)
    run("decode", "exp", "data", "out", "--beam-size", 100)
    wer = json.loads(run("score", "data", "out", "--json").out)["wer"]
    assert 0 < wer == pytest.approx(read_metrics(Path("exp"))[-1].valid_error_rate)


def test_a_model_that_knows_its_data_by_heart_is_told_of(run):
    first_model(run, "lfmmi")
    run("train", "data", "first", *TRAIN, "--restart", "--epochs", 30, "--criterion", "lfmmi", "--graph", "graph")
    log = run(*second("smbr"), "--graph", "graph", "--epochs", 1, "--lattice-beam", 0.1, "--learning-rate", 1e-9).err
    assert re.search(r"warning: \d+ of 23 utterances have no rival", log)


def test_the_pictures_have_phone_names(run):
    first_model(run, "lfmmi")
    run(*second("smbr"), "--graph", "graph", "--epochs", 1)
    caption, pictures = load_pictures(Path("exp"))
    assert sorted(caption.outputs) == [f"{phone} {n}" for phone in ("A", "B", "C", "D", "SIL") for n in (1, 2)]
    entered = [caption.outputs[column] for column in pictures["alignment"].argmax(1)]
    assert [name[0].lower() for name in entered if name[1:] == " 1"] == caption.text.split()


def test_a_killed_run_resumes_exactly_and_ranks_agree_with_it(run, fails, mpiexec):
    Path("small.toml").write_text(SMALL.replace("time_share = 0.0\nbands = 0", "") + "checkpoint_minutes = 0\n")
    first_model(run, "lfmmi")
    options = "--graph", "graph", "--learning-rate", 1e-3, "--epochs", 8
    run(*second("smbr", "alone"), *options)
    with start(*second("smbr"), *options) as process:
        while not any(path.name > "000002" for path in checkpoints()) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    fails(*second("smbr"), *options, "--beam", 9, saying="supervision.beam")
    text = table("data/text")
    write_lines("data/text", text | {"s0-u00": ["a"]})
    fails(*second("smbr"), *options, saying="transcripts was")
    write_lines("data/text", text)
    assert "resuming from" in run(*second("smbr"), *options).err
    assert_same_run("exp", "alone")

    brief = *options[:-1], 1
    run(*second("smbr", "one"), *brief)
    succeed(*second("smbr", "two"), *brief, **mpiexec(2))
    np.testing.assert_allclose(weights("two"), weights("one"), atol=2e-4)
    assert np.abs(weights("one") - weights("first")).max() > 1e-3


def test_a_search_is_refused_without_a_model_that_suits_it(run, fails):
    first_model(run, "lfmmi")
    fails("train", "data", "exp", "--criterion", "smbr", "--graph", "graph", saying="give --init")
    fails(*second("mwer"), saying="needs --graph, since the model first is not a CTC model")
    run("lang", "lexicon.txt", "other", "--topology", "hmm")
    fails(*second("smbr"), "--graph", "other", saying="is not in the phones of the model first")
    fails("decode", "first", "data", "out", "--graph", "graph", "--beam-size", 4, saying="--beam-size is for")
    assert not Path("exp/run.json").exists()
